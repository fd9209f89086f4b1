"""A kernel of few, evenly spaced values, and the filters that it can be split into."""

from collections.abc import Iterator

import numpy as np

from lce_convert.common.arrays import Array, pack_bits
from lce_convert.common.grids import Grid
from lce_convert.targets.lowering import planes


class Kernel(Grid):
    def as_planes(self) -> Iterator[tuple[Array, Array]]:
        """Packed filters and their scales, which add up to the kernel less its middle."""
        if self.steps == 1:
            yield pack_kernel(self.codes), self.step / 2
            return
        left = np.uint8(self.steps) - self.codes
        for weight, least in planes.of(self.steps):
            negative = left < least
            left -= ~negative * np.uint8(weight)
            yield pack_kernel(negative), self.step * weight / 2

    def as_integers(self) -> tuple[Array, Array]:
        """The same as one filter of the smallest whole numbers."""
        halves = 1 + self.steps % 2
        whole = (np.int8(self.steps) - 2 * self.codes.astype(np.int8)) * halves // 2
        return np.ascontiguousarray(whole.transpose(3, 0, 1, 2), np.int8), self.step / halves


def pack_kernel(negative_hwio: Array) -> Array:
    return pack_bits(negative_hwio.transpose(3, 0, 1, 2))
