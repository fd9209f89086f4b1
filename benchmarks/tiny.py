"""The four architectures of MLPerf Tiny, with random weights."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

layers = tf.keras.layers


def _normed(layer: Any, x: Any) -> Any:
    return layers.ReLU()(layers.BatchNormalization()(layer(x)))


def _separable(x: Any, width: int, stride: int = 1) -> Any:
    return _normed(layers.Conv2D(width, 1), _normed(layers.DepthwiseConv2D(3, stride, "same"), x))


def _classes(x: Any, count: int) -> Any:
    return layers.Dense(count, "softmax")(layers.Flatten()(layers.AvgPool2D(x.shape[1:3])(x)))


def keywords() -> Any:
    x = _normed(layers.Conv2D(64, (10, 4), 2, "same"), sound := layers.Input((49, 10, 1)))
    for _ in range(4):
        x = _separable(x, 64)
    return tf.keras.Model(sound, _classes(x, 12))


def images() -> Any:
    x = _normed(layers.Conv2D(16, 3, 1, "same"), image := layers.Input((32, 32, 3)))
    for width, stride in ((16, 1), (32, 2), (64, 2)):
        y = _normed(layers.Conv2D(width, 3, stride, "same"), x)
        y = layers.BatchNormalization()(layers.Conv2D(width, 3, 1, "same")(y))
        x = layers.ReLU()(y + (layers.Conv2D(width, 1, stride)(x) if stride > 1 else x))
    return tf.keras.Model(image, _classes(x, 10))


def wake_words() -> Any:
    x = _normed(layers.Conv2D(8, 3, 2, "same"), image := layers.Input((96, 96, 3)))
    for i, width in enumerate((16, 32, 32, 64, 64, *[128] * 6, 256, 256)):
        x = _separable(x, width, 2 if i and width > x.shape[-1] else 1)
    return tf.keras.Model(image, _classes(x, 2))


def anomalies() -> Any:
    x = sound = layers.Input((640,))
    for width in (*[128] * 4, 8, *[128] * 4):
        x = _normed(layers.Dense(width), x)
    return tf.keras.Model(sound, layers.Dense(640)(x))


BUILDERS: dict[str, Callable[[], Any]] = {
    "Keyword spotting": keywords,
    "Image classification": images,
    "Visual wake words": wake_words,
    "Anomaly detection": anomalies,
}
