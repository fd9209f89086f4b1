"""A random network for each seed, whose numbers are all multiples of a power of two.

Its arithmetic is exact in any order, and with no batch norm its sums often lie on a threshold.
"""

import random

import numpy as np
import tensorflow as tf

from lce_convert.testing import trace


def ternary(x):
    return tf.cast(x > 0.5, "float32") - tf.cast(x < -0.5, "float32")


QUANTIZERS = (
    lambda x: tf.where(x >= 0, 1.0, -1.0),
    lambda x: tf.where(x > 0, 0.5, -0.5),
    lambda x: tf.sign(tf.sign(x) + 0.125),
    lambda x: tf.cast(x > 1, "float32"),
    lambda x: tf.where(x <= 0.5, 2.0, -1.0),
    tf.sign,
    ternary,
    lambda x: tf.floor(tf.clip_by_value(x, -2, 1)),
    lambda x: tf.round(tf.clip_by_value(x, 0, 1.5) * 2) / 2,
)
KERNEL_LEVELS = ([-1, 1],) * 4 + ([0, 1], [-1, 0, 1], [-1.5, -0.5, 0.5, 1.5])
WIDTHS = (32, 64, 8, 31, 33)


class DyadicNetwork:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.sizes = (self.pick(1, 1, 3), *(self.random.randint(4, 9) for _ in "hw"))
        self.sizes += (self.pick(4, *WIDTHS),)
        self.open_axes = self.pick((), (), (0,), (0,), (1,), (1, 2))
        self.integers = self.pick(None, None, None, None, "weights", "activations")
        shape = [None if axis in self.open_axes else n for axis, n in enumerate(self.sizes)]
        self.function = trace(self.call, shape)

    def pick(self, *choices):
        return self.random.choice(choices)

    def sample(self, rng, *, resized=True):
        grown = (rng.integers(4) * resized * (axis in self.open_axes) for axis in range(4))
        return (rng.integers(-8, 9, np.add(self.sizes, list(grown))) / 4).astype("f")

    def call(self, x):
        self.rng, outputs = np.random.default_rng(self.seed), []
        for _ in range(self.random.randint(1, 3)):
            for _ in range(self.pick(0, 1, 1, 2)):
                x = self.pick(self.affine, self.pool, self.float_layer, self.join, tf.nn.relu)(x)
            y = self.pick(*QUANTIZERS[:3], *QUANTIZERS)(x)
            y = self.pick(self.pool, self.pad, *[lambda y: y] * 4)(y)
            x = self.pick(self.convolution, self.convolution, self.dense, self.transposed)(y)
            outputs += [x] * self.pick(0, 0, 1)
        return [self.affine(x), *outputs]

    def numbers(self, *shape):
        return (self.rng.integers(-8, 9, shape) / 4).astype("f")

    def kernel(self, *shape):
        scale = self.pick(1, 1, 0.25, self.rng.choice([-0.5, 0.5, 1, 2], shape[-1]))
        return (self.rng.choice(self.pick(*KERNEL_LEVELS), shape) * scale).astype("f")

    def affine(self, x):
        scale = self.rng.choice(np.float32([-1, -0.25, 0.5, 1]), self.pick(x.shape[-1], None))
        return x * scale + self.numbers(x.shape[-1]) * self.pick(0, 1)

    def pool(self, x):
        return tf.nn.max_pool2d(x, self.pick(2, 3), self.pick(1, 2), "SAME")

    def pad(self, x):
        pads = [(0, 0), *((self.pick(0, 1), self.pick(0, 2)) for _ in "hw"), (0, 0)]
        return tf.pad(x, pads, constant_values=self.pick(0.0, 1.0, -1.0, 0.5))

    def join(self, x):
        return self.pick(tf.concat([x, self.affine(x)], 3), x - self.affine(x))

    def float_layer(self, x):
        kernel = self.numbers(self.pick(1, 3), self.pick(1, 2), x.shape[-1], self.pick(*WIDTHS))
        y = tf.nn.conv2d(tf.clip_by_value(x, -4, 4), kernel, self.pick(1, 2, 3), "SAME")
        return y / 8

    def convolution(self, x):
        window, rate = [self.random.randint(1, 4) for _ in "hw"], self.pick(1, 1, 1, 2)
        fits = all((k - 1) * rate < (n or 0) for k, n in zip(window, x.shape[1:3], strict=True))
        kernel = self.kernel(*window, x.shape[-1], self.pick(*WIDTHS))
        stride = 1 if rate > 1 else self.pick(1, 1, 2, 3)
        padding = self.pick("SAME", *["VALID"] * fits)
        y = tf.nn.conv2d(x, kernel, stride, padding, dilations=rate)
        return y + self.numbers(y.shape[-1]) if self.pick(True, False) else y

    def dense(self, x):
        if None in x.shape[1:]:
            return self.convolution(x)
        units, depth = self.pick(*WIDTHS), self.pick(x.shape[-1], int(np.prod(x.shape[1:])))
        y = tf.reshape(x, (-1, depth)) @ self.kernel(depth, units)
        return tf.reshape(y, (-1, *(x.shape[1:3] if depth == x.shape[-1] else (1, 1)), units))

    def transposed(self, x):
        if None in x.shape or max(x.shape[1:3]) > 9:
            return self.convolution(x)
        units, stride = self.pick(*WIDTHS), self.pick(2, 3)
        kernel = self.kernel(self.pick(2, 3, 4), self.pick(1, 2, 3), x.shape[-1], units)
        shape = (x.shape[0], x.shape[1] * stride, x.shape[2] * stride, units)
        return tf.nn.conv2d_transpose(x, kernel.swapaxes(2, 3), shape, stride)
