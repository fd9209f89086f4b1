"""Read the attributes of the stock converter. Each is honoured or refused, never ignored."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from lce_convert.bridge import private
from lce_convert.errors import UsageError

_OPS = tf.lite.OpsSet
_DEFAULT = {
    tf.lite.Optimize.DEFAULT,
    tf.lite.Optimize.OPTIMIZE_FOR_SIZE,
    tf.lite.Optimize.OPTIMIZE_FOR_LATENCY,
}


@dataclass(frozen=True)
class StockSettings:
    quantize: bool
    float16: bool
    int8_only: bool
    select_tf_ops: bool
    input_type: str
    output_type: str
    flags: dict[str, Any]

    def mlir_flags(self, *, fake_quantized: bool) -> dict[str, Any]:
        flags = self.flags
        if fake_quantized:
            return {**flags, "inference_type": tf.int8, "inference_input_type": tf.float32}
        if self.float16:
            return {
                **flags,
                "post_training_quantize": True,
                "quantize_to_float16": True,
                "enable_mlir_dynamic_range_quantizer": True,
            }
        return flags


def read(converter: tf.lite.TFLiteConverter) -> StockSettings:
    optimizations, spec = (
        {tf.lite.Optimize(o) for o in converter.optimizations or ()},
        converter.target_spec,
    )
    ops, types = set(spec.supported_ops), {tf.as_dtype(kind).name for kind in spec.supported_types}
    unsupported = [
        *(optimizations - _DEFAULT),
        *(ops - {_OPS.TFLITE_BUILTINS, _OPS.SELECT_TF_OPS, _OPS.TFLITE_BUILTINS_INT8}),
        *(types - {"float32", "float16", "int8"}),
    ]
    if unsupported:
        raise UsageError(
            f"{unsupported[0]} is not supported beside binary ops. "
            "Leave it out, or use the stock converter."
        )
    int8_only = (
        _OPS.TFLITE_BUILTINS_INT8 in ops and _OPS.TFLITE_BUILTINS not in ops
    ) or "int8" in types
    float16 = bool(optimizations) and "float16" in types
    select_tf_ops = _OPS.SELECT_TF_OPS in ops
    flags = private.converter_flags(converter)
    flags["target_ops"] = {_OPS.TFLITE_BUILTINS, *([_OPS.SELECT_TF_OPS] if select_tf_ops else [])}
    ends = [_end_type(converter, f"inference_{end}_type") for end in ("input", "output")]
    quantize = (bool(optimizations) and not float16) or int8_only
    return StockSettings(quantize, float16, int8_only, select_tf_ops, ends[0], ends[1], flags)


def _end_type(converter: tf.lite.TFLiteConverter, attribute: str) -> str:
    given = getattr(converter, attribute)
    try:
        name = str(tf.as_dtype(given or tf.float32).name)
    except TypeError:
        name = repr(given)
    if name not in ("float32", "int8", "uint8"):
        raise UsageError(f"{attribute} is {name}. Choose from: float32, int8, uint8.")
    return name
