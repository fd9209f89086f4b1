"""A kernel of few, evenly spaced values, and the filters that it can be spelled as."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lce_convert.common.arrays import Array, all_finite, pack_bits, two_levels
from lce_convert.graph.levels import TOLERANCE, has_few_values, steps_between
from lce_convert.targets.lowering import planes


@dataclass(frozen=True)
class Kernel:
    """`middle + (steps / 2 - codes) * step`, where `middle` and `step` go by the last axis.

    Codes count down from the highest level, so with two levels they are the bits of LCE's filter.
    """

    codes: Array
    steps: int
    step: Array
    middle: Array

    @classmethod
    def of(cls, array: Array) -> "Kernel | None":
        """Judged by its values, so it does not matter which quantizer made them."""
        rows = array.reshape(-1, array.shape[-1]).T
        if (found := two_levels(rows)) is None:
            return _with_more_levels(array, rows)
        low, high = (level.astype(np.float64) for level in found)
        low, high = np.where(low == high, -abs(low), low), np.where(low == high, abs(low), high)
        return cls(array < high.astype(np.float32), 1, high - low, (high + low) / 2)

    def as_planes(self) -> Iterator[tuple[Array, Array]]:
        """Packed filters and their scales, which add up to the kernel less its middle."""
        if self.steps == 1:
            yield pack_kernel(self.codes), self.step / 2
            return
        left = np.int8(self.steps) - self.codes
        for weight, least in planes.of(self.steps):
            negative = left < least
            left -= ~negative * np.int8(weight)
            yield pack_kernel(negative), self.step * weight / 2

    def as_integers(self) -> tuple[Array, Array]:
        """The same as one filter of the smallest whole numbers."""
        halves = 1 + self.steps % 2
        whole = (np.int8(self.steps) - 2 * self.codes) * halves // 2
        return np.ascontiguousarray(whole.transpose(3, 0, 1, 2), np.int8), self.step / halves


def pack_kernel(negative_hwio: Array) -> Array:
    return pack_bits(negative_hwio.transpose(3, 0, 1, 2))


def _with_more_levels(array: Array, rows: Array) -> Kernel | None:
    """A channel need not use every level, so the whole kernel's range is tried, and its own."""
    if rows.shape[1] <= 2 or not all_finite(array) or not has_few_values(rows[0]):
        return None
    low, high = rows.min(axis=1).astype(np.float64), rows.max(axis=1).astype(np.float64)
    reach = np.maximum(-low, high)
    ranges = [(low * 0 + low.min(), high * 0 + high.max()), (-reach, reach), (low, high)]
    fits = [(steps_between(rows, *ends), *ends) for ends in ranges]
    if not (fits := [fit for fit in fits if fit[0].all()]):
        return None
    steps, low, high = min(fits, key=lambda fit: int(fit[0].max()).bit_length())
    most = int(steps.max())
    step = (high - low) / np.where(most % steps, steps, most)  # which keeps a channel centred
    above = np.rint((array - low.astype("f")) / np.where(step, step, 1).astype("f")).astype(np.int8)
    middle = low + step * most / 2
    middle = np.where(np.abs(middle) > TOLERANCE * (high - low), middle, 0)
    return Kernel(np.int8(most) - above, most, step, middle)
