"""How far an output lies from what it should be.

Nothing is compared where that is not finite, or so large that only some kernels overflow.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.floats import LIMIT

Pairs = Sequence[tuple[Array, Array]]  # what one output is and what it should be, in each call

_NOTICEABLE = 0.01  # of the largest value
_FAINTEST = 1e-4  # of the largest value: a channel below it is judged on that scale
_ZERO = 1e-30  # an output below it is judged on a scale of 1


class _Channels(NamedTuple):
    """What an output has shown along one axis."""

    peaks: Array
    counts: Array  # of the values that were not zero

    @classmethod
    def of(cls, sizes: Array, axis: int) -> "_Channels":
        others = tuple(other for other in range(sizes.ndim) if other != axis)
        counts = np.count_nonzero(sizes, others, keepdims=True)
        return cls(sizes.max(others, initial=0, keepdims=True), np.asarray(counts))

    def scales(self) -> Array:
        """The peak of each channel, once it has shown enough values for a low one to count.

        Each value halves the least scale, from that of the whole output.
        """
        least = np.maximum(0.5**self.counts, _FAINTEST) * self.peaks.max(initial=0)
        return np.maximum(self.peaks, least)


class Scale:
    """The size against which one output's errors are measured, learned from ordinary calls."""

    def __init__(self, outputs: Sequence[Array]) -> None:
        sizes = [magnitudes(y) for y in outputs]
        self.typical = statistics.median([float(x.max(initial=0)) for x in sizes] or [0])
        self.channels: dict[int, _Channels] = {}
        if len({y.ndim for y in outputs}) == 1:
            for axis in _channel_axes(outputs[0]):
                if len({y.shape[axis] for y in outputs}) == 1:
                    peaks, counts = zip(*(_Channels.of(x, axis) for x in sizes), strict=True)
                    self.channels[axis] = _Channels(np.max(peaks, axis=0), np.sum(counts, axis=0))

    def of_whole(self, want: Array) -> float:
        """The output's largest value, in this call or in a typical one."""
        largest = max(float(magnitudes(want).max(initial=0)), self.typical)
        return largest if largest > _ZERO else 1

    def of_channels(self, want: Array) -> Array:
        """The largest value of each element's channel. The channels may come first or last."""
        sizes = magnitudes(want)
        scales = np.asarray(np.inf)
        for axis in _channel_axes(want):
            own = _Channels.of(sizes, axis)
            seen = self.channels.get(axis)
            if seen and seen.peaks.shape == own.peaks.shape:
                both = _Channels(*map(np.maximum, own, seen))
                scales = np.minimum(scales, both.scales())
        return np.where((scales > _ZERO) & (scales < np.inf), scales, self.of_whole(want))

    def of(self, want: Array) -> Array:
        """The smaller of the channel's scale and the whole output's, for each element."""
        return np.minimum(self.of_channels(want), self.of_whole(want)).astype(np.float32)


def differences(got: Array, want: Array) -> Array:
    """The difference at each element. Integers, strings and the shape are right or wrong."""
    if got.shape != want.shape:
        return np.full(want.shape if want.size else (1,) * want.ndim, np.inf, np.float32)
    if want.dtype.kind not in "fc":
        return np.asarray(got.astype(want.dtype) != want, np.float32)
    with np.errstate(all="ignore"):
        found = np.abs(got - want)
    return np.where(np.abs(want) <= LIMIT, np.where(np.isnan(found), np.inf, found), 0)


def padded_alike(got: Array, want: Array) -> tuple[Array, Array]:
    """Two lists of findings at one length, with zeros for those that either lacks."""
    if got.ndim != want.ndim or got.shape == want.shape:
        return got, want
    shape = np.maximum(got.shape, want.shape)
    own, wanted = (np.pad(y, [(0, lack) for lack in shape - y.shape]) for y in (got, want))
    return own, wanted


def magnitudes(want: Array) -> Array:
    if want.dtype.kind not in "fc":
        return np.ones(want.shape, np.float32)
    return np.where(np.abs(want) <= LIMIT, np.abs(want), 0)


def varies(outputs: Sequence[Array]) -> bool:
    """Whether one output, over several calls, moves by well more than a tolerance would allow."""
    if len({y.shape for y in outputs}) > 1 or outputs[0].dtype.kind != "f":
        return any(not np.array_equal(y, outputs[0]) for y in outputs)
    stack = np.nan_to_num(np.stack(outputs).astype(np.float64), posinf=0, neginf=0)
    return bool(np.ptp(stack, axis=0).max(initial=0) > _NOTICEABLE * np.abs(stack).max(initial=0))


def _channel_axes(y: Array) -> set[int]:
    return {1 % y.ndim, y.ndim - 1} if y.ndim and y.size else set()
