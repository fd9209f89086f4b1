"""How the values of one activation are spread, over all samples."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lce_convert.common.arrays import Array, all_finite

CHANNEL_AXES = (-1, 1)
_ENOUGH = 8  # values of a channel, for their size to be no chance
_FEWEST_TO_CLIP = 1 << 16  # values, below which the largest are no outliers yet
_DROPPED_BITS = 19  # of a float32, whose other bits number its bin: 16 bins to an octave
_BINS = 1 << 32 - _DROPPED_BITS
_CLIPS = np.geomspace(1, 1 / 16, 33)
_HARM_OF_CLIPPING = 4  # over that of noise of the same size


@dataclass
class Channels:
    """What a tensor has shown along one axis."""

    rows: int = 0  # how many values each channel has shown
    largest: Array = field(default_factory=lambda: np.zeros(1))  # magnitude of each channel
    nonzero: Array = field(default_factory=lambda: np.zeros(1))

    def add(self, sizes: Array, axis: int) -> None:
        others = tuple(other for other in range(sizes.ndim) if other != axis % sizes.ndim)
        self.rows += sizes.size // sizes.shape[axis]
        self.largest = np.maximum(self.largest, sizes.max(others))
        self.nonzero = self.nonzero + np.count_nonzero(sizes, others)

    @property
    def steady(self) -> Array:
        """The reach of each channel but those that are mostly zero, which show little of theirs."""
        return np.asarray(self.largest[self.nonzero >= max(_ENOUGH, self.rows / 2)])


@dataclass
class Spread:
    low: float = 0.0
    high: float = 0.0
    typical: float = 0.0  # the largest median magnitude of any call
    channels: dict[int, Channels] = field(default_factory=lambda: defaultdict(Channels))  # by axis
    histogram: Array = field(default_factory=lambda: np.zeros(_BINS, np.int64))

    def add(self, values: Array, dims: Sequence[int | None]) -> None:
        """Take in the values of one call. An axis that is open in `dims` holds no channels."""
        if not all_finite(values):
            self.high = np.inf  # such a tensor stays float
        elif values.size:
            self.low = min(self.low, float(values.min()))
            self.high = max(self.high, float(values.max()))
            self.typical = max(self.typical, float(np.median(np.abs(values.flat[:4096]))))
            bins = values.ravel().view(np.uint32) >> _DROPPED_BITS
            self.histogram += np.bincount(bins, minlength=_BINS)
            sizes = np.abs(values)
            for axis in CHANNEL_AXES if values.ndim > 2 else (-1,):
                if len(dims) == values.ndim > 0 and dims[axis] == values.shape[axis]:
                    self.channels[axis].add(sizes, axis)

    @property
    def reach(self) -> float:
        return max(-self.low, self.high)

    @property
    def clipped(self) -> tuple[float, float]:
        """The range with the least error in int8. Cutting off outliers makes the steps finer."""
        bins = np.flatnonzero(self.histogram)
        centres = (bins.astype(np.uint32) << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).view("f")
        is_nonzero = np.abs(centres) > np.finfo(np.float32).tiny
        values = np.clip(centres[is_nonzero].astype(np.float64), self.low, self.high)
        counts = self.histogram[bins[is_nonzero]]
        if counts.sum() < _FEWEST_TO_CLIP:
            return self.low, self.high
        lows, highs = self.low * _CLIPS, self.high * _CLIPS
        below = np.square(np.maximum(lows[:, None] - values, 0)) @ counts
        above = np.square(np.maximum(values - highs[:, None], 0)) @ counts
        rounding = np.square((highs - lows[:, None]) / 255) / 12 * counts.sum()
        errors = rounding + _HARM_OF_CLIPPING * (below[:, None] + above)
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return float(lows[row]), float(highs[column])
