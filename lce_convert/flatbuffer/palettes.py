"""Find the smallest exact palette for a matrix with a row a channel."""

from dataclasses import dataclass

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer.encoding import index_bits

MOST_VALUES = 256
_GLANCE = 2048


@dataclass(frozen=True)
class Palette:
    """`values[indices] * scale`. There is one row of values, or one for each channel."""

    indices: Array
    values: Array
    scale: Array | None = None

    @property
    def bits(self) -> int:
        return index_bits(self.values.shape[-1])

    @property
    def nbytes(self) -> int:
        extra = self.values.nbytes + (0 if self.scale is None else self.scale.nbytes)
        starts = 4 * len(self.values) * (self.values.ndim > 1)
        return -(-self.indices.size * self.bits // 8) + extra + starts


def find_palette(rows: Array, scale: Array | None = None) -> Palette | None:
    """Of `rows`, times `scale` if there is one."""
    if len(np.unique(rows[0, :_GLANCE])) > MOST_VALUES:
        return None
    best = _shared(rows)
    if scale is not None:
        return best and Palette(best.indices, best.values, scale)
    if best is None or best.bits > 1:
        found = [palette for palette in (best, _scaled(rows), _per_channel(rows)) if palette]
        best = min(found, key=lambda palette: palette.nbytes, default=None)
    return best


def _shared(rows: Array) -> Palette | None:
    values = np.unique(rows.flat[:_GLANCE])
    while len(values) <= MOST_VALUES and not np.isnan(values).any():
        indices = np.minimum(np.searchsorted(values, rows), len(values) - 1).astype(np.uint8)
        missing = rows[values[indices] != rows]
        if not missing.size:
            return Palette(indices, values)
        values = np.union1d(values, missing[:: 1 + missing.size // _GLANCE])
    return None


def _scaled(rows: Array) -> Palette | None:
    """What a batch norm, or a scale a channel, makes of a binary or ternary kernel."""
    if rows.dtype.kind != "f" or len(np.unique(np.abs(rows[0, :_GLANCE]))) > 16:
        return None
    scale = np.abs(rows).max(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        palette = _shared(np.where(scale > 0, rows / scale, np.float32(1)))
    if palette is None or (palette.values[palette.indices] * scale != rows).any():
        return None
    return Palette(palette.indices, palette.values, scale)


def _per_channel(rows: Array) -> Palette | None:
    if 2 * len(np.unique(rows[0])) > rows.shape[1] * 1.5:
        return None  # the palettes would be as large as the weights
    order = np.argsort(rows, axis=1)
    ordered = np.take_along_axis(rows, order, axis=1)
    ranks = np.cumsum(np.diff(ordered, axis=1, prepend=ordered[:, :1]) != 0, axis=1)
    if ranks.max() >= MOST_VALUES or not np.isfinite(ordered[:, [0, -1]]).all():
        return None
    indices = np.empty(rows.shape, np.uint8)
    values = np.zeros((len(rows), ranks.max() + 1), rows.dtype)
    np.put_along_axis(indices, order, ranks, axis=1)
    np.put_along_axis(values, ranks, ordered, axis=1)
    return Palette(indices, values)
