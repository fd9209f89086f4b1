"""How far an output lies from what it should be."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array

_NOTICEABLE = 0.01  # of the largest value
_RESIDUE = 0.01  # an output that never moves and is smaller may be what rounding left of a zero


class Gap(NamedTuple):
    """In one call: the largest difference, and the largest value that was wanted."""

    difference: float
    magnitude: float


def gap(got: Array, want: Array) -> Gap:
    """Integers and strings are right or wrong."""
    if got.shape != want.shape:
        return Gap(np.inf, 1)
    if want.dtype.kind not in "fc":
        return Gap(float(not np.array_equal(got.astype(want.dtype), want)), 1)
    finite = np.isfinite(want)
    agree = np.array_equal(got[~finite], want[~finite], equal_nan=True)
    if not agree or not np.isfinite(got[finite]).all():
        return Gap(np.inf, 1)
    difference = np.abs(got[finite] - want[finite]).max(initial=0)
    return Gap(float(difference), float(np.abs(want[finite]).max(initial=0)))


def largest_error(gaps: Sequence[Gap]) -> float:
    """A call whose output happens to be near zero is judged on the scale of a typical call."""
    typical = statistics.median(each.magnitude for each in gaps)
    if len(gaps) > 2 and len({each.magnitude for each in gaps}) == 1:
        typical = max(typical, _RESIDUE)
    scales = (max(each.magnitude, typical) for each in gaps)
    pairs = zip(gaps, scales, strict=True)
    return max(each.difference / (scale if scale > 1e-30 else 1) for each, scale in pairs)


def varies(outputs: Sequence[Array]) -> bool:
    """Whether one output, over several calls, moves by well more than a tolerance would allow."""
    if len({y.shape for y in outputs}) > 1 or outputs[0].dtype.kind != "f":
        return any(not np.array_equal(y, outputs[0]) for y in outputs)
    stack = np.nan_to_num(np.stack(outputs).astype(np.float64), posinf=0, neginf=0)
    return bool(np.ptp(stack, axis=0).max(initial=0) > _NOTICEABLE * np.abs(stack).max(initial=0))


def same_tops(pairs: Iterable[tuple[Array, Array]]) -> float | None:
    """How often the largest score of a row is one that should be the largest."""
    hits = [
        np.take_along_axis(want, got.argmax(axis=-1)[..., None], axis=-1)[..., 0]
        == want.max(axis=-1)
        for got, want in pairs
        if got.dtype.kind == "f" and got.size and got.shape[-1:] > (1,)
    ]
    return float(np.concatenate([np.ravel(each) for each in hits]).mean()) if hits else None
