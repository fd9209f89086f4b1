"""The one type for a quantized weight, from the front end to the file."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lce_convert.common.arrays import Array, compact
from lce_convert.common.fields import (
    bits_for,
    bits_to_tell_apart,
    pack_fields,
    pack_rows,
    packed_size,
    spans_bytes,
    unpack_fields,
    unpack_rows,
)
from lce_convert.common.grids import FEW_STEPS, TOLERANCE

STRIP_HEIGHTS = 64, 16  # the rows whose bytes are interleaved, fastest to read in place first
_WIDEST_GAP = 255
_SHORTEST_BLOCK = 8


@dataclass(frozen=True, eq=False)
class Encoding:
    """A weight as `(values[codes] - zero) * scale`. Without values, codes stand for themselves."""

    shape: tuple[int, ...]
    data: Array  # the codes; as indices they are packed, with the first in a byte's lowest bits
    scale: Array | None = None  # which broadcasts to the shape, as does the zero
    values: Array | None = None  # one row for all channels, or a row for each
    bits: int = 8  # of an index
    axis: int = 0  # of the channels
    zero: Array | None = None
    gaps: Array | None = None  # from each code's place to the next one's, if zeros are left out
    strip_height: int = 0  # if the bytes of a matrix lie as [strip, byte, row of the strip]
    block: int = 0  # how many codes in a row share a scale and an int8 zero, which are columns

    @classmethod
    def of_indices(
        cls,
        codes: Array,
        values: Array,
        scale: Array | None = None,
        axis: int = 0,
        zero: Array | None = None,
    ) -> "Encoding":
        bits = bits_for(values.shape[-1])
        packed = pack_fields(codes, bits).view(np.int8)
        return cls(codes.shape, packed, scale, np.atleast_2d(values), bits, axis, zero)

    @classmethod
    def of_levels(cls, codes: Array, steps: int, step: Array, middle: Array) -> "Encoding":
        """A matrix of codes from 0 to `steps`, with a step and a middle for each row.

        The codes stay a byte each and the scales in float64, since lowering computes with them.
        """
        is_constant, centre = step == 0, (steps + 1) // 2
        if is_constant.any():
            codes = np.where(is_constant, np.uint8(centre), codes)
        scale = np.where(is_constant, np.abs(middle), step)
        zero = np.where(is_constant, centre, steps / 2) - middle / np.where(scale, scale, 1)
        values = np.arange(steps + 1, dtype=np.float32)[None]
        return cls(codes.shape, np.ravel(codes).view(np.int8), scale, values, zero=zero)

    @classmethod
    def of_numbers(cls, numbers: Array, scale: Array, zero: Array, bits: int) -> "Encoding":
        """A matrix of signed numbers of this width, with a scale and a zero point for each weight.

        It raises ValueError unless those are the same within each row or each block of a row.
        """
        scale, zero = (np.broadcast_to(part, numbers.shape) for part in (scale, zero))
        changes = ((scale[:, 1:] != scale[:, :-1]) | (zero[:, 1:] != zero[:, :-1])).any(axis=0)
        run = math.gcd(numbers.shape[1], *(np.flatnonzero(changes) + 1).tolist())
        block = 0 if run == numbers.shape[1] else run
        if 0 < block < _SHORTEST_BLOCK:
            raise ValueError("its scales do not go by rows or by blocks")
        scale, zero = (part[:, ::run].reshape(-1, 1).astype(np.float32) for part in (scale, zero))
        if not block and compact(scale).size == compact(zero).size == 1:
            scale = scale[:1]
        if bits == 8 and not block and not zero.any():
            return cls(numbers.shape, np.ascontiguousarray(numbers, np.int8), scale)
        values = np.arange(1 << bits, dtype=np.float32) - (1 << bits - 1)
        indices = (numbers.astype(np.int16) + (1 << bits - 1)).astype(np.uint8)
        if compact(zero).size == 1:
            return replace(cls.of_indices(indices, values - zero[0], scale), block=block)
        zero = zero.astype(np.int8) if block else zero
        return replace(cls.of_indices(indices, values, scale, zero=zero), block=block)

    @property
    def scales(self) -> Array:
        return np.ones((), np.float32) if self.scale is None else self.scale

    @property
    def zero_points(self) -> Array:
        return np.zeros((), np.float32) if self.zero is None else self.zero

    @property
    def steps(self) -> int:
        """How many steps lie between the lowest and the highest of its even levels."""
        return np.asarray(self.values).size - 1

    @property
    def middle(self) -> Array:
        """The number halfway between the lowest and the highest of its even levels."""
        return np.asarray((self.steps / 2 - self.zero_points) * self.scales)

    @cached_property
    def level_bits(self) -> int:
        """The width of a code for its even levels. With many, it is that of the widest channel."""
        if self.steps <= FEW_STEPS:
            return self.steps.bit_length()
        used = np.ptp(self.codes.reshape(self.shape[0], -1), axis=1).max()
        return max(int(used), FEW_STEPS + 1).bit_length()

    def signed(self) -> "Encoding":
        """Its even levels as signed numbers that are as wide as its codes.

        The zero points are all 0 if that can be had, and are whole or half where the levels meet 0.
        """
        centre = (self.steps + 1) // 2
        numbers, zero = self.codes - np.int16(centre), self.zero_points - centre
        halves = np.rint(2 * zero) / 2
        zero = np.where(np.abs(zero - halves) <= 2 * TOLERANCE * self.steps, halves, zero)
        axes, reach = tuple(range(1, numbers.ndim)), 1 << bits_for(self.steps + 1) - 1
        low, high = (ends(axis=axes, keepdims=True) - zero for ends in (numbers.min, numbers.max))
        if ((low >= -reach) & (high < reach) & (zero % 1 == 0)).all():
            numbers, zero = numbers - zero.astype(np.int16), np.zeros_like(zero)
        scale = np.where(self.scales, self.scales, 1)
        return Encoding(self.shape, numbers.astype(np.int8), scale, zero=zero)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def code_count(self) -> int:
        """How many codes are stored, which are fewer than its size if zeros are left out."""
        return self.size if self.gaps is None else self.gaps.size

    @property
    def parts(self) -> tuple[Array | None, ...]:
        return self.data, self.values, self.scale, self.zero, self.gaps

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts if part is not None)

    @property
    def stored_bytes(self) -> int:
        """Its parts, and the offsets that a file needs if each channel has a palette."""
        if self.values is None or len(self.values) == 1:
            return self.nbytes
        return self.nbytes + 4 * len(self.values)

    def bytes_for(self, rows: int) -> int:
        """What it would store if it were a matrix of so many rows."""
        shared = self.values.nbytes if self.values is not None and len(self.values) == 1 else 0
        others = self.stored_bytes - shared - self.data.nbytes + self.size * self.bits / 8
        return shared + int(others * rows / self.shape[0])

    @property
    def is_plain_int8(self) -> bool:
        """Whether LiteRT can decode it with one DEQUANTIZE."""
        return self.values is None and self.gaps is None and self.zero is None

    @property
    def true_bits(self) -> int | None:
        """The fewest bits that a code could have. None for floats."""
        if self.values is not None:
            return bits_for(self.values.shape[1])
        return bits_to_tell_apart(self.data) if self.data.dtype == np.int8 else None

    @property
    def spare_bytes(self) -> int:
        """What its indices take beyond their true width."""
        if self.values is None:
            return 0
        return self.data.nbytes - packed_size(self.code_count, bits_for(self.values.shape[1]))

    @property
    def is_whole(self) -> bool:
        """Whether there are as many codes as its shape needs."""
        if self.strip_height:
            return self.data.size == math.prod(self.strips_shape)
        is_inside = self.gaps is None or self.gaps.sum(dtype=np.int64) < self.size
        return is_inside and self.data.nbytes == packed_size(self.code_count, self.bits)

    @cached_property
    def codes(self) -> Array:
        if self.strip_height:
            strips = self.data.reshape(self.strips_shape).swapaxes(1, 2)
            rows = strips.reshape(-1, strips.shape[2])[: self.shape[0]]
            return unpack_rows(rows, self.bits, self.shape[1])
        entries = (
            self.data
            if self.values is None
            else unpack_fields(self.data, self.bits, self.code_count)
        )
        if self.gaps is None:
            return entries.reshape(self.shape)
        codes = np.full(self.size, self._code_of_zero, entries.dtype)
        codes[np.cumsum(self.gaps, dtype=np.int64)] = entries
        return codes.reshape(self.shape)

    @property
    def name(self) -> str:
        kind = self.data.dtype.name
        if self.values is not None:
            steps = np.diff(self.values[0].astype(np.float64))
            is_grid = len(self.values) == 1 and len(steps) > 3 and np.ptp(steps) < 1e-3 * steps[0]
            kind = f"{self.bits}-bit {'grid' if is_grid else 'palette'}"
        if self.block:
            kind = f"{self.bits}-bit blocks"
        return kind if self.gaps is None else f"pruned {kind}"

    @property
    def strips_shape(self) -> tuple[int, int, int]:
        """Strips, the bytes of a row, which are an even number, and the rows of a strip."""
        row_bytes = -(-self.shape[1] * self.bits // 16) * 2
        return -(-self.shape[0] // self.strip_height), row_bytes, self.strip_height

    def with_strips(self, height: int) -> "Encoding":
        strips, row_bytes, _ = replace(self, strip_height=height).strips_shape
        rows = pack_rows(self.codes, self.bits)
        rows = np.pad(rows, ((0, strips * height - len(rows)), (0, row_bytes - rows.shape[1])))
        data = rows.reshape(strips, height, row_bytes).swapaxes(1, 2).ravel()
        return replace(self, data=data, strip_height=height)

    def laid_out(self, shape: tuple[int, ...], axis: int) -> "Encoding":
        """A matrix with a row for each channel, as a tensor with its channels on this axis."""
        if self.block:
            return replace(self, shape=shape)
        shaped = replace(self, shape=shape, axis=axis)
        scale, zero = (
            x if x is None else shaped.along_channels(x) for x in (self.scale, self.zero)
        )
        if axis == 0 and self.values is not None:  # the packed codes are in order already
            return replace(shaped, scale=scale, zero=zero)
        channels_first = self.codes.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :])
        codes = np.moveaxis(channels_first, 0, axis)
        data = codes if self.values is None else pack_fields(codes, self.bits).view(np.int8)
        return replace(shaped, data=data, scale=scale, zero=zero)

    def within_bytes(self) -> "Encoding":
        """The same, with its codes widened to 4 or 8 bits if they span bytes."""
        if self.values is None or not spans_bytes(self.bits):
            return self
        bits = 4 if self.bits < 4 else 8
        return replace(self, data=pack_fields(self.codes, bits).view(np.int8), bits=bits)

    def with_blocks_as_rows(self) -> "Encoding":
        return replace(self, shape=(self.size // self.block, self.block), axis=0, block=0)

    def with_three_axes(self) -> "Encoding":
        """The same, with one axis before the channels and one after them."""
        before, after = self.shape[: self.axis], self.shape[self.axis + 1 :]
        shape = math.prod(before), self.shape[self.axis], math.prod(after)
        scale, zero = (None if x is None else x.reshape(-1, 1) for x in (self.scale, self.zero))
        return replace(self, shape=shape, scale=scale, zero=zero, axis=1)

    def without_zeros(self) -> "Encoding | None":
        """The same, pruned. A gap that is too wide for a byte is bridged by zeros that stay."""
        if self._code_of_zero is None or self.zero is not None:
            return None
        places = np.flatnonzero(self.codes != self._code_of_zero)
        if not 0 < places.size < self.size * 0.8:
            return None
        distances = np.diff(places, prepend=0)
        hops = np.maximum(1, -(-distances // _WIDEST_GAP))
        gaps = np.full(hops.sum(), _WIDEST_GAP, np.uint8)
        gaps[np.cumsum(hops) - 1] = distances - (hops - 1) * _WIDEST_GAP
        entries = self.codes.ravel()[np.cumsum(gaps, dtype=np.int64)]
        data = entries if self.values is None else pack_fields(entries, self.bits).view(np.int8)
        return replace(self, data=data, gaps=gaps)

    def with_zero_in_palettes(self) -> "Encoding":
        """The same, with a palette for each channel in place of its zero point."""
        if self.zero is None or self.values is None or self.block:
            return self
        return replace(self, values=self.values - self.zero.reshape(-1, 1), zero=None)

    def goes_by(self, axis: int) -> bool:
        """Whether values and scales vary along this axis alone."""
        sizes = () if self.scale is None else self.scale.shape[::-1]
        varying = {len(self.shape) - 1 - i for i, size in enumerate(sizes) if size > 1}
        varying |= {self.axis} if self.values is not None and len(self.values) > 1 else set()
        return not self.block and varying <= {axis} and (len(self.shape) > 1 or not varying)

    def along_channels(self, numbers: Array) -> Array:
        """The numbers, one for each channel, shaped to broadcast."""
        return numbers.reshape([-1 if i == self.axis else 1 for i in range(len(self.shape))])

    def numbers(self) -> Array:
        """What the codes stand for, before the zero point and the scale."""
        if self.values is None:
            return self.codes
        if len(self.values) == 1:
            return np.asarray(self.values[0][self.codes])
        return np.asarray(self.values[self.along_channels(np.arange(len(self.values))), self.codes])

    def real(self) -> Array:
        """The weight that it stands for."""
        if self.block:
            return self.with_blocks_as_rows().real().reshape(self.shape)
        numbers = self.numbers() if self.zero is None else self.numbers() - self.zero
        return numbers if self.scale is None else np.asarray(numbers * self.scale, np.float32)

    @property
    def _code_of_zero(self) -> int | None:
        if self.values is None:
            return 0
        places = np.flatnonzero(self.values == 0)
        return int(places[0]) if places.size and len(self.values) == 1 else None
