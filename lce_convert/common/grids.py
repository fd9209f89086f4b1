"""Find the even steps on which an array's values lie."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from lce_convert.common.arrays import Array, all_finite, row_scales, two_levels
from lce_convert.common.fields import bits_for

FEW_STEPS, MOST_STEPS = 15, 255
TOLERANCE = 2e-6  # of the range: what float rounding may do to a level
_PROBED_ROWS, _SAMPLED, _ROWS_AT_ONCE = 4, 8, 1024

AnyGrid = TypeVar("AnyGrid", bound="Grid")


@dataclass(frozen=True)
class Grid:
    """`middle + (steps / 2 - codes) * step`, where `middle` and `step` go by the last axis.

    Codes count down from the highest level, so with two levels they are the bits of LCE's filter.
    """

    codes: Array
    steps: int
    step: Array
    middle: Array

    @classmethod
    def of(cls: type[AnyGrid], array: Array, most_steps: int = FEW_STEPS) -> AnyGrid | None:
        """Judged by its values, so it does not matter which quantizer made them."""
        rows = array.reshape(-1, array.shape[-1]).T
        if (found := two_levels(rows)) is None:
            fields = _with_more_levels(array, rows, most_steps)
            return cls(*fields) if fields else None
        low, high = (level.astype(np.float64) for level in found)
        low, high = np.where(low == high, -abs(low), low), np.where(low == high, abs(low), high)
        return cls(array < high.astype(np.float32), 1, high - low, (high + low) / 2)

    @cached_property
    def bits(self) -> int:
        """The width of a code. With many steps, it is that of the widest channel."""
        if self.steps <= FEW_STEPS:
            return self.steps.bit_length()
        used = np.ptp(self.codes.reshape(-1, self.codes.shape[-1]), axis=0).max()
        return max(int(used), FEW_STEPS + 1).bit_length()

    def signed(self) -> tuple[Array, Array, Array]:
        """The same as `(numbers - zero) * scale`, with signed numbers as wide as the codes.

        The zeros are all 0 if that can be had, and are whole or half where the levels meet 0.
        """
        scale = np.where(self.step, self.step, np.where(self.middle, np.abs(self.middle), 1))
        numbers = (np.int16(self.steps // 2) - self.codes) * (self.step != 0)
        zero = -self.middle / scale - self.steps % 2 / 2 * (self.step != 0)
        halves = np.rint(2 * zero) / 2
        zero = np.where(np.abs(zero - halves) <= 2 * TOLERANCE * self.steps, halves, zero)
        rows, reach = numbers.reshape(-1, len(zero)), 1 << bits_for(self.steps + 1) - 1
        fits = (rows.min(axis=0) - zero >= -reach) & (rows.max(axis=0) - zero < reach)
        if (fits & (zero % 1 == 0)).all():
            numbers, zero = numbers - zero.astype(np.int16), np.zeros_like(zero)
        return numbers.astype(np.int8), zero, scale


def whole_multiples(rows: Array, most: int = FEW_STEPS) -> tuple[Array, Array] | None:
    """The smallest whole numbers, up to `most`, that give the rows with a scale for each."""
    if not all_finite(rows):
        return None
    reach = row_scales(rows, 1)
    if (steps := steps_between(np.abs(rows), 0, reach.astype(np.float64), most)) is None:
        return None
    largest = steps[:, None].astype(np.float32)
    scale = np.where(rows.any(axis=1, keepdims=True), reach / largest, np.float32(1))
    return np.rint(rows / scale).astype(np.int16), scale


def steps_between(rows: Array, low: Any, high: Any, most: int = FEW_STEPS) -> Array | None:
    """The fewest even steps from low to high that meet all the values of each row."""
    low, width = (np.resize(x, (len(rows), 1)) for x in (low, np.where(high > low, high - low, 1)))
    steps = np.zeros(len(rows), int)
    probed = slice(None, None, -(-len(rows) // _PROBED_ROWS))  # which give a float kernel away
    blocks = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE))
    for some in (probed, *blocks):
        shares = ((rows[some] - low[some]) / width[some]).astype(np.float32)
        found = _fewest_steps(shares, np.arange(1, min(most, FEW_STEPS) + 1))
        if most > FEW_STEPS:
            found[found == 0] = _fewest_steps(shares[found == 0], np.arange(FEW_STEPS, most) + 1)
        if not found.all():
            return None
        steps[some] = found
    return steps


def _fewest_steps(shares: Array, counts: Array) -> Array:
    """The lowest count that fits each row, or 0. A few values rule most counts out."""

    def misses(values: Array, by: Array) -> Array:
        places = values * by.astype(np.float32)
        return np.asarray(np.abs(places - np.rint(places)) > np.float32(TOLERANCE) * by)

    steps, pending = np.zeros(len(shares), int), np.arange(len(shares))
    is_possible = ~misses(shares[:, :_SAMPLED, None], counts).any(axis=1)
    while (pending := pending[is_possible[pending].any(axis=1)]).size:
        tried = counts[is_possible[pending].argmax(axis=1)]
        missed = misses(shares[pending], tried[:, None])
        has_failed = missed.any(axis=1)
        steps[pending] = tried * ~has_failed
        pending = pending[has_failed]
        is_possible[pending] &= ~misses(
            shares[pending, missed[has_failed].argmax(axis=1), None], counts
        )
    return steps


def _with_more_levels(array: Array, rows: Array, most_steps: int) -> tuple[Any, ...] | None:
    """A channel need not use every level, so the whole kernel's range is tried, and its own."""
    if rows.shape[1] <= 2 or not all_finite(array):
        return None
    low, high = rows.min(axis=1).astype(np.float64), rows.max(axis=1).astype(np.float64)
    reach = np.maximum(-low, high)
    ranges = [(low * 0 + low.min(), high * 0 + high.max()), (-reach, reach), (low, high)]
    tried = ((steps_between(rows, *ends, most_steps), *ends) for ends in ranges)
    if not (fits := [(steps, *ends) for steps, *ends in tried if steps is not None]):
        return None
    steps, low, high = min(fits, key=lambda fit: min(int(fit[0].max()), FEW_STEPS + 1).bit_length())
    most = int(steps.max())
    step = (high - low) / np.where(most % steps, steps, most)  # which keeps a channel centred
    above = np.rint((array - low.astype("f")) / np.where(step, step, 1).astype("f")).astype(
        np.int16
    )
    middle = low + step * most / 2
    middle = np.where(np.abs(middle) > TOLERANCE * (high - low), middle, 0)
    return (most - above).astype(np.uint8), most, step, middle
