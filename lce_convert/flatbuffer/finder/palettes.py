"""Find weights that take few values, however those are spaced."""

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.finder.faithful import GLANCE, is_faithful

MOST_VALUES = 256
_ROUNDING = 5e-7  # of a weight: what a scale that was folded in, and is taken out, may do to it


def shared(rows: Array) -> Encoding | None:
    """An encoding with one list of values for all channels, and no scales."""
    if not _has_few_values(rows):
        return None
    values = np.unique(rows.flat[:GLANCE])
    while len(values) <= MOST_VALUES and not np.isnan(values).any():
        indices = np.minimum(np.searchsorted(values, rows), len(values) - 1).astype(np.uint8)
        missing = rows[values[indices] != rows]
        if not missing.size:
            return Encoding.of_indices(indices, values)
        values = np.union1d(values, missing[:: 1 + missing.size // GLANCE])
    return None


def scaled(rows: Array) -> Encoding | None:
    """One list of values and a scale for each channel, as a batch norm leaves a clustered kernel.

    Each row's extreme is taken for the value with which most of the others are known ones.
    """
    if not _has_few_values(rows):
        return None
    values, scale = np.zeros(0), np.ones((len(rows), 1))
    for number in np.argsort(-_ranks(rows[:, :GLANCE])[1][:, -1], kind="stable"):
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
    with np.errstate(over="ignore", invalid="ignore"):  # what float32 cannot hold is not faithful
        found = Encoding.of_indices(indices, values.astype(np.float32), scale.astype(np.float32))
        return found if is_faithful(found.real(), rows) else None


def by_channel(rows: Array) -> Encoding | None:
    """An encoding with a list of values for each channel."""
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


def _has_few_values(rows: Array) -> bool:
    """Whether a palette could hold a row's values, judged by two rows."""
    samples = (rows[i, :GLANCE] for i in (0, len(rows) // 2))
    return all(len(np.unique(sample)) <= MOST_VALUES for sample in samples)


def _nearest(x: Array, values: Array) -> Array:
    return np.searchsorted((values[1:] + values[:-1]) / 2, x)


def _are_among(x: Array, values: Array) -> Array:
    return np.asarray(np.abs(values[_nearest(x, values)] - x) <= _ROUNDING * np.abs(x))


def _ranks(rows: Array) -> tuple[Array, Array]:
    """The sorted rows, and how many of a row's distinct values come before each element."""
    ordered = np.sort(rows, axis=1)
    return ordered, np.cumsum(np.diff(ordered, axis=1, prepend=ordered[:, :1]) != 0, axis=1)
