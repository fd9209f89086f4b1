"""A layer whose input and kernel have few levels, from its discovery until a target emits it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import lce, table
from lce_convert.flatbuffer.encoding import Encoding

Pair = tuple[int, int]
NO_PADS = ((0, 0), (0, 0))
SIGNS = (-1.0, 1.0)


@dataclass(frozen=True, eq=False)
class LowBit:
    """A convolution with a multiplier, a bias and an activation. A Dense layer is one of 1 x 1.

    On signs the activation comes first, as in LCE. On codes it comes last.
    """

    levels: tuple[float, ...]  # of the input, evenly spaced
    kernel: Encoding  # as OHWI
    widths: Pair = (1, 1)  # the bits of the source's input and kernel, of which this may be a plane
    groups: int = 1
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    pads: tuple[Pair, Pair] = NO_PADS
    is_same_at_any_size: bool = False  # whether its padding follows an input that is resized
    pad_value: float = 1  # on the scale of the levels
    activation: int = lce.NO_ACTIVATION
    multiplier: Any = 1.0
    bias: Any = 0.0
    reads_codes: bool = False  # which number the levels; or else it reads the levels themselves
    is_threshold: bool = False  # whether only its sign is read, which no rounding can change

    @property
    def units(self) -> int:
        return self.kernel.shape[0]

    @property
    def window(self) -> tuple[int, ...]:
        return self.kernel.shape[1:3]

    @property
    def channels(self) -> int:
        """The input channels of one group."""
        return self.kernel.shape[3]

    @property
    def depth(self) -> int:
        """How many products each sum has."""
        return self.kernel.size // self.units

    @property
    def extents(self) -> list[int]:
        """The height and the width that its dilated window spans."""
        pairs = zip(self.window, self.dilations, strict=True)
        return [(taps - 1) * rate + 1 for taps, rate in pairs]

    @property
    def is_binary(self) -> bool:
        """Whether its sums are those of products of signs, once it has been split into planes."""
        return not self.reads_codes and self.kernel.bits == 1

    def by_unit(self, numbers: Any) -> Array:
        """A multiplier or a bias, with a number for each unit."""
        return np.asarray(np.zeros(self.units) + numbers)

    def same_pads(self, image: tuple[int | None, ...]) -> tuple[Pair, ...]:
        """What SAME padding would be for an input of this shape."""
        sizes = [size or 0 for size in image[1:3]]
        return tuple(map(lce.same_padding, sizes, self.extents, self.strides))

    def conv_options(self, padding: int) -> Any:
        """The options of a CONV_2D with its window."""
        (down, across), (rows_apart, columns_apart) = self.strides, self.dilations
        return table(
            "Conv2DOptions",
            padding=padding,
            strideH=down,
            strideW=across,
            dilationHFactor=rows_apart,
            dilationWFactor=columns_apart,
            fusedActivationFunction=self.activation,
        )


def whole_kernel(numbers: Array, bits: int) -> Encoding:
    """A kernel of int8 numbers with no scale, which so many bits tell apart."""
    return Encoding(numbers.shape, np.ascontiguousarray(numbers, np.int8), bits=bits)


def signs_kernel(is_negative: Array) -> Encoding:
    return whole_kernel(1 - 2 * is_negative.view(np.int8), 1)
