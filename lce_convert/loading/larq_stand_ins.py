"""Larq's layers and quantizers for inference only, so that its files load where it is missing."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import tensorflow as tf
import tf_keras

from lce_convert.flatbuffer.lce import same_padding

_LAYERS = """
    Dense Conv1D Conv2D Conv3D DepthwiseConv2D SeparableConv1D SeparableConv2D Conv2DTranspose
    Conv3DTranspose LocallyConnected1D LocallyConnected2D
"""
_QUANTIZED = {
    "input_quantizer": "input",
    "kernel_quantizer": "kernel",
    "depthwise_quantizer": "depthwise_kernel",
    "pointwise_quantizer": "pointwise_kernel",
}
_OF_ANY_LAYER = ("name", "dtype", "trainable", "batch_input_shape")


def _sign(x: Any, **training: Any) -> Any:
    return tf.sign(tf.sign(x) + 0.5)


def _heaviside(x: Any, **training: Any) -> Any:
    return tf.cast(x > 0, x.dtype)


def _scaled_sign(x: Any, **training: Any) -> Any:
    return tf.reduce_mean(tf.abs(x), list(range(x.shape.rank - 1))) * _sign(x)


def _ternary(
    x: Any, threshold_value: float = 0.05, ternary_weight_networks: bool = False, **training: Any
) -> Any:
    edge = threshold_value
    if ternary_weight_networks:
        edge = 0.7 * tf.reduce_sum(tf.abs(x)) / tf.cast(tf.size(x), x.dtype)
    return tf.sign(tf.sign(x + edge) + tf.sign(x - edge))


def _dorefa(x: Any, k_bit: int = 2, mode: str = "activations", **training: Any) -> Any:
    steps = 2**k_bit - 1
    if mode == "activations":
        return tf.round(tf.clip_by_value(x, 0.0, 1.0) * steps) / steps
    shares = tf.math.divide_no_nan(tf.tanh(x), 2.0 * tf.reduce_max(tf.abs(tf.tanh(x)))) + 0.5
    return 2.0 * (tf.round(shares * steps) / steps) - 1.0


def _hard_tanh(x: Any) -> Any:
    return tf.clip_by_value(x, -1, 1)


def _leaky_tanh(x: Any, alpha: float = 0.2) -> Any:
    above, below = tf.maximum(x, 1) - 1, tf.minimum(x, -1) + 1
    return _hard_tanh(x) + above * alpha + below * alpha


class _Quantizer(tf_keras.layers.Layer):
    function: Callable[..., Any]

    def __init__(self, **settings: Any) -> None:
        super().__init__(**{key: settings.pop(key) for key in _OF_ANY_LAYER if key in settings})
        self.__dict__["settings"] = settings  # unseen by Keras, which would track it

    def call(self, x: Any) -> Any:
        return type(self).function(x, **self.settings)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape


class _Quantized(tf_keras.layers.Layer):
    """A mixin that quantizes the input and the kernels of the Keras layer that follows it."""

    def __init__(self, *arguments: Any, pad_values: float = 0.0, **settings: Any) -> None:
        given = {what: settings.pop(key, None) for key, what in _QUANTIZED.items()}
        super().__init__(*arguments, **settings)
        quantizers = {what: _revived(saved) for what, saved in given.items() if saved}
        self.__dict__.update(quantizers=quantizers, pad_values=pad_values)

    def call(self, x: Any) -> Any:
        now = {
            what: quantize(x if what == "input" else tf.convert_to_tensor(getattr(self, what)))
            for what, quantize in self.quantizers.items()
        }
        x = now.pop("input", x)
        if self.pad_values and self.padding == "same":
            x = self._padded(x)
            now["padding"] = "valid"
        with mock.patch.dict(vars(self), now):
            return super().call(x)

    def _padded(self, x: Any) -> Any:
        first = 1 if self.data_format == "channels_last" else 2
        pads = [(0, 0)] * x.shape.rank
        for axis, taps in enumerate(self.kernel_size):
            window = (taps - 1) * self.dilation_rate[axis] + 1
            length = x.shape[first + axis] or 1  # open only on loading, where no result is used
            pads[first + axis] = same_padding(length, window, self.strides[axis])
        return tf.pad(x, pads, constant_values=self.pad_values)


def _revived(saved: Any) -> Any:
    if callable(saved):
        return saved
    config = {"class_name": saved, "config": {}} if isinstance(saved, str) else saved
    if "module" in config:
        return tf_keras.utils.deserialize_keras_object(config)
    return tf_keras.utils.legacy.deserialize_keras_object(config)


def _quantizers(function: Callable[..., Any], *names: str) -> dict[str, Any]:
    return dict.fromkeys(names, type(names[0], (_Quantizer,), {"function": function}))


OBJECTS: dict[str, Any] = {
    **{
        f"Quant{name}": type(f"Quant{name}", (_Quantized, getattr(tf_keras.layers, name)), {})
        for name in _LAYERS.split()
    },
    **_quantizers(_sign, "SteSign", "ste_sign"),
    **_quantizers(_sign, "ApproxSign", "approx_sign"),
    **_quantizers(_sign, "SwishSign", "swish_sign"),
    **_quantizers(_heaviside, "SteHeaviside", "ste_heaviside"),
    **_quantizers(_scaled_sign, "MagnitudeAwareSign", "magnitude_aware_sign"),
    **_quantizers(_ternary, "SteTern", "ste_tern"),
    **_quantizers(_dorefa, "DoReFa", "DoReFaQuantizer", "dorefa_quantizer"),
    **_quantizers(lambda x, **training: x, "NoOp", "NoOpQuantizer"),
    "hard_tanh": _hard_tanh,
    "leaky_tanh": _leaky_tanh,
}
