"""Find the smallest palette that gives a matrix with a row a channel, to the rounding of floats."""

from dataclasses import dataclass, replace

import numpy as np

from lce_convert.common.arrays import Array, all_finite, compact
from lce_convert.common.grids import MOST_STEPS, Grid, field_bits

MOST_VALUES = 256
_GLANCE = 2048
_ROUNDING = 5e-7  # of a weight: what a scale that was folded in, and is taken out, may do to it
_LOOSEST = 1e-4  # of a weight, however small it is beside the others of its row


@dataclass(frozen=True)
class Palette:
    """`(values[indices] - zero) * scale`. There is one row of values, or one for each channel."""

    indices: Array
    values: Array
    scale: Array | None = None
    zero: Array | None = None

    @property
    def bits(self) -> int:
        return field_bits(self.values.shape[-1])

    @property
    def nbytes(self) -> int:
        extra = sum(x.nbytes for x in (self.values, self.scale, self.zero) if x is not None)
        starts = 4 * len(self.values) * (self.values.ndim > 1)
        return -(-self.indices.size * self.bits // 8) + extra + starts


def find_palette(rows: Array, scale: Array | None = None) -> Palette | None:
    """Of `rows`, times `scale` if there is one."""
    best = _shared(rows) if _has_few_values(rows) else None
    if scale is not None:
        return best and replace(best, scale=scale)
    if best and best.bits == 1:
        return best
    is_float = rows.dtype.kind == "f" and all_finite(rows)
    found = [best, _on_a_grid(rows) if is_float else None]
    if not found[-1] or found[-1].bits == 8:
        found += [_scaled(rows) if is_float else None, _per_channel(rows)]
    return min(filter(None, found), key=lambda palette: palette.nbytes, default=None)


def find_int8(rows: Array) -> tuple[Array, Array] | None:
    """Whole numbers, and a scale for each row."""
    grid = Grid.of(rows.T, MOST_STEPS) if all_finite(rows) else None
    if grid is None:
        return None
    numbers, zero, scale = (part.reshape(-1, len(rows)).T for part in grid.signed())
    halves = np.where(zero % 1, 2, 1)
    whole = (numbers - zero.astype(np.float32)) * halves.astype(np.float32)
    if (zero * halves % 1).any() or whole.min() < -128 or whole.max() > 127:
        return None
    scale = _exactly(scale / halves, whole, rows)
    return (whole.astype(np.int8), scale) if _is_faithful(whole * scale, rows) else None


def _has_few_values(rows: Array) -> bool:
    """In two rows that stand for all."""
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


def _shared(rows: Array) -> Palette | None:
    values = np.unique(rows.flat[:_GLANCE])
    while len(values) <= MOST_VALUES and not np.isnan(values).any():
        indices = np.minimum(np.searchsorted(values, rows), len(values) - 1).astype(np.uint8)
        missing = rows[values[indices] != rows]
        if not missing.size:
            return Palette(indices, values)
        values = np.union1d(values, missing[:: 1 + missing.size // _GLANCE])
    return None


def _on_a_grid(rows: Array) -> Palette | None:
    if (grid := Grid.of(rows.T, MOST_STEPS)) is None:
        return None
    numbers, zero, scale = (part.reshape(-1, len(rows)).T for part in grid.signed())
    zero, low = zero.astype(np.float32), int(numbers.min())
    scale = _exactly(scale, numbers - zero, rows)
    if not _is_faithful((numbers - zero) * scale, rows):
        return None
    values = np.arange(low, int(numbers.max()) + 1, dtype=np.float32)
    palette = Palette(numbers.view(np.uint8) - np.uint8(low % 256), values, scale, zero)
    if compact(zero).size == 1:
        palette = replace(palette, values=values - zero[0], zero=None)
    if compact(scale).size == 1 and palette.zero is None:
        palette = replace(palette, values=palette.values * scale[0], scale=None)
    return palette


def _scaled(rows: Array) -> Palette | None:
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
    palette = Palette(indices, values.astype(np.float32), scale.astype(np.float32))
    return palette if _is_faithful(palette.values[indices] * palette.scale, rows) else None


def _nearest(x: Array, values: Array) -> Array:
    return np.searchsorted((values[1:] + values[:-1]) / 2, x)


def _are_among(x: Array, values: Array) -> Array:
    return np.asarray(np.abs(values[_nearest(x, values)] - x) <= _ROUNDING * np.abs(x))


def _ranks(rows: Array) -> tuple[Array, Array]:
    """Each row in order, and how many of its distinct values come before each."""
    ordered = np.sort(rows, axis=1)
    return ordered, np.cumsum(np.diff(ordered, axis=1, prepend=ordered[:, :1]) != 0, axis=1)


def _per_channel(rows: Array) -> Palette | None:
    if not _has_few_values(rows) or len(np.unique(rows[0])) > 0.75 * rows.shape[1]:
        return None  # the palettes would be as large as the weights
    ordered, ranks = _ranks(rows)
    if ranks.max() >= MOST_VALUES or not np.isfinite(ordered[:, [0, -1]]).all():
        return None
    indices = np.empty(rows.shape, np.uint8)
    values = np.zeros((len(rows), ranks.max() + 1), rows.dtype)
    np.put_along_axis(indices, np.argsort(rows, axis=1), ranks, axis=1)
    np.put_along_axis(values, ranks, ordered, axis=1)
    return Palette(indices, values)
