"""Round a matrix, which has a row for each channel, to an encoding."""

import zlib
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array, row_scales
from lce_convert.common.fields import pack_fields
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.statistics import InputStatistics

_CLIPS = np.linspace(1, 0.25, 16, dtype=np.float32)  # of a row's largest weight
_WEIGHTS_AT_ONCE = 1 << 16
_COLUMNS_AT_ONCE = 64
_FINEST_HALF, _COARSEST_HALF = np.finfo(np.float16).tiny, np.finfo(np.float16).max


def to_int8(rows: Array, *, one_scale: bool = False) -> Encoding:
    """The nearest int8 numbers. A row that holds only zero and its extremes stays exact."""
    spans = rows.reshape(1, -1) if one_scale else rows
    magnitude = np.abs(spans)
    is_extreme = magnitude == magnitude.max(axis=1, keepdims=True)
    is_ternary = (is_extreme | (spans == 0)).all(axis=1, keepdims=True)
    scale = np.where(is_ternary, row_scales(spans, 1), row_scales(spans, 127))
    return Encoding(rows.shape, np.rint(rows / scale).astype(np.int8), scale)


def to_levels(rows: Array, bits: int, block: int = 0) -> Encoding:
    """The nearest signed numbers of this width, with the scales that lose least."""
    spans, half = rows.reshape(-1, block) if block else rows, 1 << bits - 1
    step = max(1, _WEIGHTS_AT_ONCE // spans.shape[1])
    parts = (spans[start : start + step] for start in range(0, len(spans), step))
    scale = np.concatenate([_best_scales(part, half) for part in parts])
    if block and scale.max() < _COARSEST_HALF and np.median(scale) > _FINEST_HALF:
        # LiteRT's own blocks have scales of float16.
        scale = np.maximum(scale, _FINEST_HALF).astype(np.float16).astype(np.float32)
    indices = np.clip(np.rint(spans / scale), -half, half - 1) + half
    values = np.arange(-half, half, dtype=np.float32)
    found = Encoding.of_indices(indices.astype(np.uint8).reshape(rows.shape), values, scale)
    return replace(found, block=block)


def by_the_samples(nearest: Encoding, rows: Array, inputs: InputStatistics) -> Encoding:
    """The encoding with codes that make up for each other's errors, if that measures better.

    The mean error is left to the layer's bias.
    """
    key = tuple(zlib.crc32(np.ascontiguousarray(x).data) for x in nearest.parts if x is not None)
    if key not in inputs.rounded:
        try:
            candidates = [nearest, _with_codes(nearest, _compensating_codes(nearest, rows, inputs))]
        except np.linalg.LinAlgError:  # the moments have overflowed, or lost their digits
            candidates = [nearest]
        best = min(candidates, key=lambda each: inputs.variance_of(each.real() - rows))
        inputs.rounded[key] = best.data
    return replace(nearest, data=inputs.rounded[key])


def share_left(nearest: Encoding, rows: Array, inputs: InputStatistics) -> float:
    """The share of the nearest rounding's squared error that `by_the_samples` leaves."""
    before = inputs.variance_of(nearest.real() - rows)
    after = inputs.variance_of(by_the_samples(nearest, rows, inputs).real() - rows)
    return after / before if before else 1.0


def _best_scales(rows: Array, half: int) -> Array:
    """Each row's scale. Clipping its largest weights makes the steps finer for the others."""
    whole = row_scales(rows, half - 0.5)
    candidates = whole * _CLIPS[: max(2, len(_CLIPS) * 4 // max(4, half))]
    errors = np.empty_like(candidates)
    for column, scale in enumerate(candidates.T):
        places = rows / scale[:, None]
        places -= np.clip(np.rint(places), -half, half - 1)
        errors[:, column] = np.einsum("ij,ij->i", places, places) * _CLIPS[column] ** 2
    return np.take_along_axis(candidates, errors.argmin(axis=1)[:, None], axis=1)


def _compensating_codes(like: Encoding, rows: Array, inputs: InputStatistics) -> Array:
    """Round a column at a time, each after taking on the errors of those before it (GPTQ)."""
    order, feedback = inputs.feedback
    scales = np.where(like.scales, like.scales, np.float32(1))
    if like.block:
        scales = np.ascontiguousarray(scales.reshape(len(rows), -1).T)[order // like.block]
    else:
        scales = np.broadcast_to(scales.ravel(), rows.shape[::-1])
    columns, levels = rows.T[order], _Levels(like)
    errors, codes = np.empty_like(columns), np.empty(columns.shape, like.codes.dtype)
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        some = slice(start, start + _COLUMNS_AT_ONCE)
        targets = columns[some] + feedback[some, :start] @ errors[:start]
        for k, target in enumerate(targets, start):
            target += feedback[k, start:k] @ errors[start:k]
            codes[k], numbers = levels.nearest(target / scales[k])
            errors[k] = columns[k] - numbers * scales[k]
    return np.ascontiguousarray(codes[np.argsort(order)].T)


class _Levels:
    """The numbers that an encoding's codes stand for."""

    def __init__(self, encoding: Encoding) -> None:
        self.values = encoding.values
        if self.values is not None:
            self.midpoints = (self.values[0, 1:] + self.values[0, :-1]) / 2

    def nearest(self, column: Array) -> tuple[Array, Array]:
        """The nearest code for a weight of each channel, and the number that it stands for."""
        if self.values is None:
            numbers = np.rint(column).clip(-127, 127)
            return numbers, numbers
        if len(self.values) == 1:
            codes = np.searchsorted(self.midpoints, column)
            return codes, self.values[0][codes]
        codes = np.abs(self.values - column[:, None]).argmin(axis=1)
        return codes, self.values[np.arange(len(codes)), codes]


def _with_codes(like: Encoding, codes: Array) -> Encoding:
    data = codes if like.values is None else pack_fields(codes, like.bits).view(np.int8)
    return replace(like, data=data)
