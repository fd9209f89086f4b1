"""How closely an encoding must give back the floats in which it was found."""

import numpy as np

from lce_convert.common.arrays import Array

GLANCE = 2048  # weights of a row, which mostly show what all of them would
_LOOSEST = 1e-4  # of a weight, however small it is beside the others of its row


def is_faithful(found: Array, rows: Array) -> bool:
    return bool((np.abs(found - rows) <= np.float32(_LOOSEST) * np.abs(rows)).all())


def exact_scale(scale: Array, numbers: Array, rows: Array) -> Array:
    """The float32 scale that made the rows, of which a quotient may be only a neighbour."""
    found = scale.astype(np.float32)
    near = np.stack([found, np.nextafter(found, np.float32(0)), np.nextafter(found, 2 * found)])
    misses = (numbers[:, :GLANCE] * near != rows[:, :GLANCE]).any(axis=2, keepdims=True)
    return np.asarray(np.take_along_axis(near, misses.argmin(axis=0)[None], axis=0)[0])
