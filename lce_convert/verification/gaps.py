"""How far an output lies from what it should be.

Nothing is compared where that is not finite, or so large that only some kernels overflow.
"""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.floats import LIMIT

Pairs = Sequence[tuple[Array, Array]]  # what one output is and what it should be, in each call

_NOTICEABLE = 0.01  # of the largest value
_RESIDUE = 0.01  # an output that never moves and is smaller may be what rounding left of a zero
_FAINTEST = 1e-4  # of the largest value: a channel below it is judged on that scale


class Gap(NamedTuple):
    """In one call: the largest difference, and the largest value that was wanted."""

    difference: float
    magnitude: float

    def error(self, typical: float = 0) -> float:
        """A call whose output happens to be near zero is judged on the scale of a typical call."""
        scale = max(self.magnitude, typical)
        return self.difference / (scale if scale > 1e-30 else 1)


def differences(got: Array, want: Array) -> Array:
    """Integers and strings are right or wrong."""
    if want.dtype.kind not in "fc":
        return np.asarray(got.astype(want.dtype) != want, np.float32)
    with np.errstate(all="ignore"):
        found = np.abs(got - want)
    return np.where(np.abs(want) <= LIMIT, np.where(np.isnan(found), np.inf, found), 0)


def magnitudes(want: Array) -> Array:
    if want.dtype.kind not in "fc":
        return np.ones(want.shape, np.float32)
    return np.where(np.abs(want) <= LIMIT, np.abs(want), 0)


def gap(got: Array, want: Array) -> Gap:
    if got.shape != want.shape:
        return Gap(np.inf, 1)
    return Gap(float(differences(got, want).max(initial=0)), float(magnitudes(want).max(initial=0)))


def typical_of(gaps: Sequence[Gap]) -> float:
    typical = statistics.median(each.magnitude for each in gaps) if gaps else 0
    is_still = len(gaps) > 2 and len({each.magnitude for each in gaps}) == 1
    return max(typical, _RESIDUE * is_still)


def channel_scales(outputs: Sequence[Array], axis: int) -> Array:
    """The largest value of each channel, if it has shown enough values for that to be no chance.

    Each value that is not zero halves the least scale, from that of the whole output.
    """
    rows = np.concatenate([_by_channel(magnitudes(y), axis) for y in outputs])
    least = np.maximum(0.5 ** np.count_nonzero(rows, axis=0), _FAINTEST) * rows.max(initial=0)
    scales = np.maximum(rows.max(axis=0, initial=0), least)
    return np.where(scales > 1e-30, scales, 1)


def errors_by_channel(pairs: Pairs) -> list[Array]:
    """Of each element, as a share of its channel. The channels may come first or last."""
    wanted, errors = [want for _, want in pairs], [differences(*pair) for pair in pairs]
    whole = max(float(magnitudes(want).max(initial=0)) for want in wanted) or 1
    shares = [error / whole for error in errors]
    for axis in {1 % rank, rank - 1} if (rank := wanted[0].ndim) else ():
        if len({want.shape[axis] for want in wanted}) == 1 and wanted[0].shape[axis]:
            scales = channel_scales(wanted, axis).reshape(-1, *[1] * (rank - 1 - axis))
            shares = [np.maximum(s, e / scales) for s, e in zip(shares, errors, strict=True)]
    return shares


def _by_channel(y: Array, axis: int) -> Array:
    return np.moveaxis(y, axis, -1).reshape(-1, y.shape[axis])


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
