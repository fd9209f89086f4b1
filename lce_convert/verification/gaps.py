"""How far an output lies from what it should be."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array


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
    scales = (max(each.magnitude, typical) for each in gaps)
    pairs = zip(gaps, scales, strict=True)
    return max(each.difference / (scale if scale > 1e-30 else 1) for each, scale in pairs)
