"""Find weights that lie on even steps."""

from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array, all_finite, compact, row_scales, two_levels
from lce_convert.common.fields import bits_for, signed_bits
from lce_convert.common.grids import FEW_STEPS, MOST_STEPS, TOLERANCE, steps_between
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.finder.faithful import GLANCE, exact_scale, is_faithful

_BLOCKS = 16, 32, 64, 128, 256, 512
_INT8_STEPS = 128


def levels(rows: Array, most_steps: int) -> Encoding | None:
    """Codes that count up from each channel's lowest level."""
    if found := two_levels(rows):
        return _of_two_levels(rows, *(level.astype(np.float64)[:, None] for level in found))
    if rows.shape[1] <= 2 or not all_finite(rows):
        return None
    # A channel need not use every level, so the whole kernel's range is tried, and its own.
    low, high = (ends.astype(np.float64)[:, None] for ends in (rows.min(axis=1), rows.max(axis=1)))
    reach = np.maximum(-low, high)
    whole = np.full_like(low, low.min()), np.full_like(high, high.max())
    fits = []
    for start, end in (whole, (-reach, reach), (low, high)):
        if (steps := steps_between(rows, start, end, most_steps)) is not None:
            fits.append((steps[:, None], start, end))
    if not fits:
        return None
    narrowest = min(fits, key=lambda fit: min(int(fit[0].max()), FEW_STEPS + 1).bit_length())
    return _of_more_levels(rows, *narrowest)


def symmetric(rows: Array, most_steps: int) -> Encoding | None:
    """The smallest int8 numbers that give the rows, with one scale if that is no wider."""
    most_steps = min(most_steps, _INT8_STEPS)
    found = _multiples(rows, most_steps)
    if found is None or signed_bits(found.data) > 8:
        return None
    if most_steps > FEW_STEPS and (shared := _multiples(rows.reshape(1, -1), most_steps)):
        if signed_bits(shared.data) <= signed_bits(found.data):
            found = shared
    return Encoding(rows.shape, found.data.reshape(rows.shape).astype(np.int8), found.scale)


def packed_levels(rows: Array) -> Encoding | None:
    """Even steps as packed indices, with no more scales and zero points than they need."""
    if (found := levels(rows, MOST_STEPS)) is None:
        return None
    signed = found.signed()
    numbers, zero = signed.data, signed.zero_points.astype(np.float32)
    scale = exact_scale(signed.scales, numbers - zero, rows)
    if not is_faithful((numbers - zero) * scale, rows):
        return None
    low = int(numbers.min())
    values = np.arange(low, int(numbers.max()) + 1, dtype=np.float32)
    indices = numbers.view(np.uint8) - np.uint8(low % 256)
    if compact(zero).size > 1:
        return Encoding.of_indices(indices, values, scale, zero=zero)
    if compact(scale).size > 1:
        return Encoding.of_indices(indices, values - zero[0], scale)
    return Encoding.of_indices(indices, (values - zero[0]) * scale[0])


def packed_multiples(rows: Array) -> Encoding | None:
    """Whole multiples of a scale for each row, which share their numbers if they can."""
    if (found := _multiples(rows, MOST_STEPS)) is None:
        return None
    # Signed codes reach further down than up, so a row that does not has a negative scale.
    is_mirrored = found.data.max(axis=1, keepdims=True) > -found.data.min(axis=1, keepdims=True)
    numbers = np.where(is_mirrored, -found.data, found.data)
    scale = np.where(is_mirrored, -found.scales, found.scales)
    lowest = numbers.min(axis=1, keepdims=True)
    bits = bits_for(int((numbers - lowest).max()) + 1)
    if bits > 8:
        return None
    if numbers.max() - lowest.min() < 1 << bits:
        values = np.arange(lowest.min(), numbers.max() + 1, dtype=np.float32)
        return Encoding.of_indices((numbers - lowest.min()).astype(np.uint8), values, scale)
    values = np.arange(1 << bits, dtype=np.float32) - (1 << bits - 1)
    indices = (numbers - lowest).astype(np.uint8)
    return Encoding.of_indices(indices, values, scale, zero=values[0] - lowest)


def in_blocks(rows: Array, most_bytes: int) -> Encoding | None:
    """Multiples of a scale for each block of a row. A few rows choose the length of the blocks."""
    sample = rows[:: -(-len(rows) // 4), :GLANCE]
    estimates = {}
    for length in (length for length in _BLOCKS if rows.shape[1] % length == 0):
        if found := _in_blocks_of(length, sample):
            estimates[length] = (found.nbytes - np.asarray(found.values).nbytes) / sample.size
    for length in sorted(estimates, key=estimates.__getitem__):
        if estimates[length] * rows.size < most_bytes and (found := _in_blocks_of(length, rows)):
            return found
    return None


def _in_blocks_of(length: int, rows: Array) -> Encoding | None:
    found = packed_multiples(rows.reshape(-1, length))
    if found is None or (found.zero is not None and found.zero.max() > 127):
        return None
    zero = None if found.zero is None else found.zero.astype(np.int8)
    return replace(found, shape=rows.shape, zero=zero, block=length)


def _multiples(rows: Array, most_steps: int) -> Encoding | None:
    """The smallest whole numbers, as int16, that give the rows with a scale for each."""
    if not all_finite(rows):
        return None
    reach = row_scales(rows, 1)
    steps = steps_between(np.abs(rows), 0, reach.astype(np.float64), most_steps)
    if steps is None:
        return None
    scale = np.where(rows.any(axis=1, keepdims=True), reach / steps[:, None].astype("f"), 1)
    numbers = np.rint(rows / scale).astype(np.int16)
    scale = exact_scale(scale, numbers, rows)
    return Encoding(rows.shape, numbers, scale) if is_faithful(numbers * scale, rows) else None


def _of_two_levels(rows: Array, low: Array, high: Array) -> Encoding:
    is_constant = low == high  # which is then taken for one of two signs
    low, high = np.where(is_constant, -abs(low), low), np.where(is_constant, abs(low), high)
    return Encoding.of_levels(rows >= high.astype(np.float32), 1, high - low, (high + low) / 2)


def _of_more_levels(rows: Array, steps: Array, low: Array, high: Array) -> Encoding:
    most = int(steps.max())
    step = (high - low) / np.where(most % steps, steps, most)  # which keeps a channel centred
    codes = np.rint((rows - low.astype("f")) / np.where(step, step, 1).astype("f"))
    middle = low + step * most / 2
    middle = np.where(np.abs(middle) > TOLERANCE * (high - low), middle, 0)
    return Encoding.of_levels(codes.astype(np.uint8), most, step, middle)
