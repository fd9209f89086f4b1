"""A weight in fewer bits. It stays on its tensor, and becomes ops only as the file is finished."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lce_convert.common.arrays import Array, pack_fields, unpack_fields


@dataclass(frozen=True, eq=False)
class Encoding:
    """`values[codes] * scale`. Without values the codes are the numbers themselves."""

    shape: tuple[int, ...]
    data: Array  # the codes; as indices they are packed, with the first in a byte's lowest bits
    scale: Array | None = None  # which broadcasts to the shape
    values: Array | None = None  # one row for all channels, or a row for each
    bits: int = 8  # of an index
    axis: int = 0  # of the channels

    @classmethod
    def of_indices(cls, codes: Array, values: Array, scale: Array | None, axis: int) -> "Encoding":
        bits = index_bits(values.shape[-1])
        packed = pack_fields(codes, bits).view(np.int8)
        return cls(codes.shape, packed, scale, np.atleast_2d(values), bits, axis)

    @cached_property
    def codes(self) -> Array:
        if self.values is None:
            return self.data
        return unpack_fields(self.data, self.bits, math.prod(self.shape)).reshape(self.shape)

    @property
    def name(self) -> str:
        return self.data.dtype.name if self.values is None else f"{self.bits}-bit palette"

    def goes_by(self, axis: int) -> bool:
        """Whether values and scales vary along this axis alone."""
        sizes = () if self.scale is None else self.scale.shape[::-1]
        varying = {len(self.shape) - 1 - i for i, size in enumerate(sizes) if size > 1}
        varying |= {self.axis} if self.values is not None and len(self.values) > 1 else set()
        return varying <= {axis} and (len(self.shape) > 1 or not varying)

    def along_channels(self, numbers: Array) -> Array:
        """One number for each channel, shaped to broadcast."""
        return numbers.reshape([-1 if i == self.axis else 1 for i in range(len(self.shape))])

    def real(self) -> Array:
        numbers = self.codes
        if self.values is not None:
            numbers = self.values[self.along_channels(np.arange(len(self.values))), numbers]
        return numbers if self.scale is None else np.asarray(numbers * self.scale, np.float32)


def index_bits(count: int) -> int:
    """Of an index into so many values. A byte holds a whole number of indices."""
    return next(bits for bits in (1, 2, 4, 8) if count <= 1 << bits)
