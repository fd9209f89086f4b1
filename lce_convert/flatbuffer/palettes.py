"""Find the encodings of a matrix with a row a channel, to the rounding of floats."""

from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array, all_finite, compact
from lce_convert.common.fields import bits_for
from lce_convert.common.grids import MOST_STEPS, Grid, whole_multiples
from lce_convert.flatbuffer.encoding import Encoding

MOST_VALUES = 256
_BLOCKS = 16, 32, 64, 128, 256, 512
_GLANCE = 2048
_ROUNDING = 5e-7  # of a weight: what a scale that was folded in, and is taken out, may do to it
_LOOSEST = 1e-4  # of a weight, however small it is beside the others of its row


def find_encodings(rows: Array, *, allow_blocks: bool = True) -> list[Encoding]:
    """The smallest first. A later one may still win once its zeros are left out."""
    shared = find_shared_palette(rows)
    if shared and shared.bits == 1:
        return [shared]
    is_float = rows.dtype.kind == "f" and all_finite(rows)
    grid = _on_a_grid(rows) if is_float else None
    found = [shared, grid]
    if grid and grid.bits > 1:
        found.append(_in_multiples(rows))
    if not grid or grid.bits > 4:
        found += [_scaled(rows) if is_float else None, _per_channel(rows)]
        if is_float and allow_blocks:
            least = min((each.stored_bytes for each in found if each), default=rows.nbytes)
            found.append(_in_blocks(rows, least))
    return sorted(filter(None, found), key=lambda each: each.stored_bytes)


def find_shared_palette(rows: Array) -> Encoding | None:
    """An encoding with one list of values for all channels, and no scales."""
    if not _has_few_values(rows):
        return None
    values = np.unique(rows.flat[:_GLANCE])
    while len(values) <= MOST_VALUES and not np.isnan(values).any():
        indices = np.minimum(np.searchsorted(values, rows), len(values) - 1).astype(np.uint8)
        missing = rows[values[indices] != rows]
        if not missing.size:
            return Encoding.of_indices(indices, values)
        values = np.union1d(values, missing[:: 1 + missing.size // _GLANCE])
    return None


def find_int8(rows: Array) -> Encoding | None:
    """Whole numbers with positive scales, as DEQUANTIZE takes them."""
    grid = Grid.of(rows.T, MOST_STEPS) if all_finite(rows) else None
    if grid is None:
        return None
    numbers, zero, scale = (part.reshape(-1, len(rows)).T for part in grid.signed())
    halves = np.where(zero % 1, 2, 1)
    whole = (numbers - zero.astype(np.float32)) * halves.astype(np.float32)
    if (zero * halves % 1).any() or whole.min() < -128 or whole.max() > 127:
        return None
    scale = _exactly(scale / halves, whole, rows)
    if not _is_faithful(whole * scale, rows):
        return None
    return Encoding(rows.shape, whole.astype(np.int8), scale[:1] if _is_uniform(scale) else scale)


def _is_uniform(numbers: Array) -> bool:
    return compact(numbers).size == 1


def _has_few_values(rows: Array) -> bool:
    """Whether a palette could hold a row's values, judged by two rows."""
    samples = (rows[i, :_GLANCE] for i in (0, len(rows) // 2))
    return all(len(np.unique(sample)) <= MOST_VALUES for sample in samples)


def _is_faithful(found: Array, rows: Array) -> bool:
    return bool((np.abs(found - rows) <= np.float32(_LOOSEST) * np.abs(rows)).all())


def _exactly(scale: Array, numbers: Array, rows: Array) -> Array:
    """A scale that was found by a division may be a neighbour of the one that made the rows."""
    found = scale.astype(np.float32)
    near = np.stack([found, np.nextafter(found, np.float32(0)), np.nextafter(found, 2 * found)])
    misses = (numbers[:, :_GLANCE] * near != rows[:, :_GLANCE]).any(axis=2, keepdims=True)
    return np.asarray(np.take_along_axis(near, misses.argmin(axis=0)[None], axis=0)[0])


def _on_a_grid(rows: Array) -> Encoding | None:
    if (grid := Grid.of(rows.T, MOST_STEPS)) is None:
        return None
    numbers, zero, scale = (part.reshape(-1, len(rows)).T for part in grid.signed())
    zero, low = zero.astype(np.float32), int(numbers.min())
    scale = _exactly(scale, numbers - zero, rows)
    if not _is_faithful((numbers - zero) * scale, rows):
        return None
    values = np.arange(low, int(numbers.max()) + 1, dtype=np.float32)
    indices = numbers.view(np.uint8) - np.uint8(low % 256)
    if not _is_uniform(zero):
        return Encoding.of_indices(indices, values, scale, zero=zero)
    if not _is_uniform(scale):
        return Encoding.of_indices(indices, values - zero[0], scale)
    return Encoding.of_indices(indices, (values - zero[0]) * scale[0])


def _in_multiples(rows: Array) -> Encoding | None:
    """Whole multiples of a scale for each row. The rows share their numbers if they can."""
    if (found := whole_multiples(rows, MOST_STEPS)) is None:
        return None
    numbers, scale = found[0], _exactly(found[1], found[0], rows)
    if not _is_faithful(numbers * scale, rows):
        return None
    # Signed codes reach further down than up, so a row that does not has a negative scale.
    is_mirrored = numbers.max(axis=1, keepdims=True) > -numbers.min(axis=1, keepdims=True)
    numbers, scale = np.where(is_mirrored, -numbers, numbers), np.where(is_mirrored, -scale, scale)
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


def _in_blocks(rows: Array, most_bytes: int) -> Encoding | None:
    """Multiples of a scale for each block of a row. A few rows choose the length of the blocks."""
    sample = rows[:: -(-len(rows) // 4), :_GLANCE]
    estimates = {}
    for length in _BLOCKS:
        if found := _in_blocks_of(length, sample) if rows.shape[1] % length == 0 else None:
            estimates[length] = (found.nbytes - np.asarray(found.values).nbytes) / sample.size
    for length in sorted(estimates, key=estimates.__getitem__):
        if estimates[length] * rows.size < most_bytes and (found := _in_blocks_of(length, rows)):
            return found
    return None


def _in_blocks_of(length: int, rows: Array) -> Encoding | None:
    found = _in_multiples(rows.reshape(-1, length))
    if found is None or (found.zero is not None and found.zero.max() > 127):
        return None
    zero = None if found.zero is None else found.zero.astype(np.int8)
    return replace(found, shape=rows.shape, zero=zero, block=length)


def _scaled(rows: Array) -> Encoding | None:
    """What a batch norm makes of a clustered kernel. A row need not have every value.

    Each row's extreme is taken for the value with which most of the others are known ones.
    """
    if not _has_few_values(rows):
        return None
    values, scale = np.zeros(0), np.ones((len(rows), 1))
    for number in np.argsort(-_ranks(rows[:, :_GLANCE])[1][:, -1], kind="stable"):
        own = np.unique(rows[number]).astype(np.float64)
        if values.any() and own.any():
            guesses = own[np.abs(own).argmax()] / values[values != 0]
            sample = own[:: -(-len(own) // 16)]
            hits = _are_among(sample / guesses[:, None], values).sum(axis=1)
            scale[number] = guesses[hits.argmax()]
        own /= scale[number]
        new = np.sort(own[~_are_among(own, values)] if values.size else own)
        is_apart = np.diff(new, prepend=-np.inf) > _ROUNDING * np.abs(new)
        values = np.union1d(values, new[is_apart])
        if len(values) > min(MOST_VALUES, 2 * rows.shape[1]):
            return None
    indices = _nearest(rows / scale, values).astype(np.uint8)
    found = Encoding.of_indices(indices, values.astype(np.float32), scale.astype(np.float32))
    return found if _is_faithful(found.real(), rows) else None


def _nearest(x: Array, values: Array) -> Array:
    return np.searchsorted((values[1:] + values[:-1]) / 2, x)


def _are_among(x: Array, values: Array) -> Array:
    return np.asarray(np.abs(values[_nearest(x, values)] - x) <= _ROUNDING * np.abs(x))


def _ranks(rows: Array) -> tuple[Array, Array]:
    """The sorted rows, and how many of a row's distinct values come before each element."""
    ordered = np.sort(rows, axis=1)
    return ordered, np.cumsum(np.diff(ordered, axis=1, prepend=ordered[:, :1]) != 0, axis=1)


def _per_channel(rows: Array) -> Encoding | None:
    if not _has_few_values(rows) or len(np.unique(rows[0])) > 0.75 * rows.shape[1]:
        return None  # the palettes would be as large as the weights
    ordered, ranks = _ranks(rows)
    if ranks.max() >= MOST_VALUES or not np.isfinite(ordered[:, [0, -1]]).all():
        return None
    indices = np.empty(rows.shape, np.uint8)
    values = np.zeros((len(rows), ranks.max() + 1), rows.dtype)
    np.put_along_axis(indices, np.argsort(rows, axis=1), ranks, axis=1)
    np.put_along_axis(values, ranks, ordered, axis=1)
    return Encoding.of_indices(indices, values)
