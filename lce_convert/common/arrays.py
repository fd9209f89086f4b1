"""NumPy helpers that the graph and the flatbuffer share."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int | None, ...]

LARGE_WEIGHT = 1 << 22  # elements, from which a copy is worth avoiding
WORD = 32


def words(channels: int) -> int:
    return -(-channels // WORD)


def element_count(shape: Shape) -> int | None:
    return None if None in shape else math.prod(filter(None, shape))


def pack_bits(negative: Array) -> Array:
    """Pack the last axis as LCE does: channel 0 in bit 0, 1 for -1, spare bits 0."""
    packed = np.zeros((*negative.shape[:-1], 4 * words(negative.shape[-1])), np.uint8)
    if negative.strides[-1] == 1:
        dense = np.packbits(negative, axis=-1, bitorder="little")
    else:
        # A transposed kernel is packed where it lies; transposing it first is many times slower.
        dense = negative[..., 0::8].astype(np.uint8, order="K")
        for bit in range(1, 8):
            plane = negative[..., bit::8].view(np.uint8)
            dense[..., : plane.shape[-1]] |= plane * np.uint8(1 << bit)
    packed[..., : dense.shape[-1]] = dense
    return packed.view("<i4")


def unpack_bits(packed: Array, channels: int) -> Array:
    as_bytes = np.ascontiguousarray(packed).view(np.uint8)
    return np.unpackbits(as_bytes, axis=-1, count=channels, bitorder="little").view(bool)


def as_signs(negative: Array) -> Array:
    signs = np.array(negative, np.float32)
    signs *= -2
    signs += 1
    return signs


def compact(array: Array) -> Array:
    """The smallest array that broadcasts to the same values."""
    for axis, length in enumerate(array.shape):
        if length > 1:
            first = array[(slice(None),) * axis + (slice(1),)]
            if array.strides[axis] == 0 or (array == first).all():
                array = first
    while array.ndim and array.shape[0] == 1:
        array = array.reshape(array.shape[1:])
    return array


def is_splat(array: Array) -> bool:
    """Whether the array is one value, broadcast."""
    axes = zip(array.strides, array.shape, strict=True)
    return array.size > 0 and all(stride == 0 or length == 1 for stride, length in axes)


def all_finite(array: Array) -> bool:
    # The extremes carry any NaN or infinity, without a temporary of the array's size.
    return not array.size or bool(np.isfinite(array.min()) and np.isfinite(array.max()))


def relative_error(approximation: Array, exact: Array) -> float:
    """The root of the squared error, over that of the exact values."""
    wanted = exact.astype(np.float64)
    return float(np.linalg.norm(approximation - wanted) / (np.linalg.norm(wanted) or 1))


def row_scales(rows: Array, largest_code: float) -> Array:
    """The float32 scale of each row, with which its largest value gets the largest code."""
    limits = np.finfo(np.float32)
    # With any coarser scale, the largest code would decode to infinity.
    coarsest = np.nextafter(limits.max / np.float32(largest_code), np.float32(0))
    reach = np.abs(rows).max(axis=tuple(range(1, rows.ndim)), keepdims=True)
    return np.asarray(np.clip(reach / np.float32(largest_code), limits.tiny, coarsest))


def two_levels(rows: Array) -> tuple[Array, Array] | None:
    """The lower and the higher value of each row, if none has a third, as in a binary kernel."""
    for part in (rows[:, :32], rows):  # the first gives a float kernel away
        low, high = part.min(axis=1, keepdims=True), part.max(axis=1, keepdims=True)
        if not (np.isfinite([low, high]).all() and ((part == low) | (part == high)).all()):
            return None
    if rows.shape[1] <= 2 and ((low != -high) & (low != high)).any():
        return None  # any two numbers would pass
    return low[:, 0], high[:, 0]
