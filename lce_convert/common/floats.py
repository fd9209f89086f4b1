"""Number the float32 values in order, so that they can be bisected."""

import numpy as np

from lce_convert.common.arrays import Array

# Activations are taken to lie within this. It leaves room to add them without overflow.
LIMIT = np.float32(1e30)
_SMALLEST_NORMAL = 0x00800000


def rank_of(x: Array) -> Array:
    """Denormals are left out: TensorFlow flushes them to zero."""
    bits = np.abs(x).astype(np.float32).view(np.int32).astype(np.int64)
    return np.asarray(np.maximum(bits - _SMALLEST_NORMAL + 1, 0) * np.where(x < 0, -1, 1))


def float_at(rank: Array) -> Array:
    magnitude = np.asarray(np.abs(rank) + _SMALLEST_NORMAL - 1, np.int32).view(np.float32)
    return np.asarray(magnitude * np.sign(rank), np.float32)
