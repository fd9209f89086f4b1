"""The models that users reported, and others whose size can be turned up."""

from collections.abc import Callable, Sequence
from typing import Any

import larq
import numpy as np
import tensorflow as tf

layers = tf.keras.layers
Conv, Dense = larq.layers.QuantConv2D, larq.layers.QuantDense
FIRST = {"kernel_quantizer": "ste_sign", "use_bias": False}
BINARY = {"input_quantizer": "ste_sign", **FIRST}


def as_if_trained(model: Any, rng: np.random.Generator) -> Any:
    """Spread the batch norms' scales, and fit their statistics to noise."""
    for norm in model.submodules:
        if isinstance(norm, layers.BatchNormalization):
            norm.momentum = 0.0
            for weight in norm.trainable_weights:
                weight.assign_add(rng.normal(0, 0.3, weight.shape))
    model(rng.normal(size=(8, *model.input_shape[1:])).astype("f"), training=True)
    return model


def summary_bytes(model: Any) -> int:
    """The size that `larq.models.summary` promises."""
    return int(larq.models.ModelProfile(model).memory // 8)


def stack(shape: Sequence[int], *groups: Sequence[Any]) -> Any:
    return tf.keras.Sequential([layers.Input(shape), *(x for group in groups for x in group)])


def normed(layer: Any, *, pool: bool = False) -> list[Any]:
    return [layer, *[layers.MaxPool2D()] * pool, layers.BatchNormalization(scale=False)]


def mnist() -> Any:
    """Larq's first tutorial."""
    return stack(
        (28, 28, 1),
        normed(Conv(32, 3, **FIRST), pool=True),
        normed(Conv(64, 3, **BINARY), pool=True),
        [*normed(Conv(64, 3, **BINARY)), layers.Flatten()],
        *(normed(Dense(units, **BINARY)) for units in (64, 10)),
        [layers.Softmax()],
    )


def binary_net() -> Any:
    """Larq's CIFAR-10 tutorial."""
    plan = (128, True), (256, False), (256, True), (512, False), (512, True)
    return stack(
        (32, 32, 3),
        normed(Conv(128, 3, **FIRST)),
        *(normed(Conv(width, 3, padding="same", **BINARY), pool=pool) for width, pool in plan),
        [layers.Flatten()],
        *(normed(Dense(units, **BINARY)) for units in (1024, 1024, 10)),
        [layers.Softmax()],
    )


def mlp(width: int = 1024, depth: int = 3, inputs: int = 784) -> Any:
    hidden = ([Dense(width, **BINARY), layers.BatchNormalization()] for _ in range(depth))
    return stack((inputs,), *hidden, [Dense(10, **BINARY)])


def conv1d() -> Any:
    blocks = (
        [larq.layers.QuantConv1D(128, 5, **BINARY), layers.MaxPool1D(), layers.BatchNormalization()]
        for _ in range(3)
    )
    return stack((256, 32), *blocks, [layers.GlobalAvgPool1D()])


def quicknet_like(blocks: int, width: int) -> Any:
    """QuickNet's residual block. Sixteen of width 288 have its 12 million binary weights."""
    x = image = layers.Input((14, 14, width))
    for _ in range(blocks):
        conv = Conv(width, 3, padding="same", pad_values=1.0, activation="relu", **BINARY)
        x = x + layers.BatchNormalization()(conv(x))
    return tf.keras.Model(image, x)


def low_bit(input_bits: int, kernel_bits: int) -> Any:
    inputs, kernel = (
        larq.quantizers.DoReFa(input_bits),
        larq.quantizers.DoReFa(kernel_bits, "weights"),
    )
    return stack((16, 16, 128), [Conv(128, 3, input_quantizer=inputs, kernel_quantizer=kernel)])


def fashion() -> Any:
    """Two float convolutions, a binary one, and three float Dense layers."""
    return stack(
        (28, 28, 1),
        [*normed(layers.Conv2D(32, 3, 2, "same", use_bias=False)), layers.ReLU()],
        normed(layers.Conv2D(64, 3, use_bias=False), pool=True),
        [*normed(Conv(64, 3, kernel_constraint="weight_clip", **BINARY)), layers.ReLU()],
        [layers.Flatten(), layers.Dense(96, "relu"), layers.Dense(96, "relu")],
        [layers.Dense(10, "softmax")],
    )


def embedding(rows: int) -> Any:
    table = layers.Embedding(rows, 64)
    return tf.keras.Sequential(
        [layers.Input((20,), dtype="int32"), table, layers.GlobalAvgPool1D()]
    )


BUILDERS: dict[str, Callable[[], Any]] = {
    "Fashion": fashion,
    "MNIST": lambda: as_if_trained(mnist(), np.random.default_rng(0)),
    "BinaryNet": lambda: as_if_trained(binary_net(), np.random.default_rng(0)),
    "MLP": lambda: as_if_trained(mlp(), np.random.default_rng(0)),
    "Conv1D": lambda: as_if_trained(conv1d(), np.random.default_rng(0)),
    "binary rate": lambda: stack((18, 18, 256), [Conv(256, 3, **BINARY)]),
    "float rate": lambda: stack(
        (14, 14, 256), *([layers.Conv2D(256, 1, activation="relu")] for _ in range(3))
    ),
    "16 blocks": lambda: quicknet_like(16, 288),
    "160 blocks": lambda: quicknet_like(160, 288),
    "16 blocks, 10 times the weights": lambda: quicknet_like(16, 912),
    "2.4 GB of float weights": lambda: mlp(8192, 9, 8192),
    "10 million float weights": lambda: stack((4000,), [layers.Dense(2500)]),
    "1,000,000 rows": lambda: embedding(1_000_000),
}
