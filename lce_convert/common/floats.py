"""The float32 values: their order, by which they can be bisected, and their spacing."""

import numpy as np

from lce_convert.common.arrays import Array

# Activations are taken to lie within this. It leaves room to add them without overflow.
LIMIT = np.float32(1e30)
UNIT = 2.0**-24  # of a number: the most that one rounding moves it
_SMALLEST_NORMAL = 0x00800000


def rank_of(x: Array) -> Array:
    """Each number's place among the float32 values. TensorFlow flushes denormals, so they are 0."""
    bits = np.abs(x).astype(np.float32).view(np.int32).astype(np.int64)
    return np.asarray(np.maximum(bits - _SMALLEST_NORMAL + 1, 0) * np.where(x < 0, -1, 1))


def float_at(rank: Array) -> Array:
    """The float32 number at each rank, which is the inverse of `rank_of`."""
    magnitude = np.asarray(np.abs(rank) + _SMALLEST_NORMAL - 1, np.int32).view(np.float32)
    return np.asarray(magnitude * np.sign(rank), np.float32)


def grid_of(x: Array) -> Array:
    """The largest power of two that divides each number. Zero has no largest."""
    fraction, exponent = np.frexp(np.nan_to_num(np.asarray(x, np.float32)))
    whole = (fraction * np.float32(1 << 24)).astype(np.int32)
    return np.where(whole, np.ldexp((whole & -whole).astype(np.float64), exponent - 24), np.inf)


def is_short(x: Array | float) -> Array:
    """Whether each number has so few bits that its products with sums of signs stay exact."""
    single = np.asarray(x, np.float32)
    return np.asarray(np.abs(single) <= 256 * grid_of(single))
