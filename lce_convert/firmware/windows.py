"""How a window slides over an image, as `kernels/firmware/window.h` has it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lce_convert.firmware.syntax import Initializer, braces
from lce_convert.flatbuffer import Operator, lce

PADDED_BY = "padding in front"  # among the extras of an op that has absorbed a PAD
_FEWEST_PIXELS, _NARROW, _MOST_CALLS = 8, 4, 64


class Axis(NamedTuple):
    """How a window slides along one axis, with `before` lines of padding in front."""

    input: int
    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    output: int = 1

    def under(self, first: int, count: int) -> tuple[int, int]:
        """The first input line under these lines of the whole batch, and the end."""
        image, row = divmod(first, self.output)
        start = row * self.stride - self.before
        end = start + (count - 1) * self.stride + (self.window - 1) * self.dilation + 1
        top, bottom = (image * self.input + min(max(y, 0), self.input) for y in (start, end))
        return top, bottom

    @property
    def shifted_lines(self) -> str:
        """The C for the input lines under a call's lines, if the window is a single line."""
        return f"lce_lines_under(lines, {self.before}, {self.input})"

    @property
    def is_plain(self) -> bool:
        """Whether the window never lies on padding, and has no holes."""
        end = (self.output - 1) * self.stride + self.window
        return not self.before and end <= self.input and self.dilation == 1


@dataclass(frozen=True)
class Window:
    images: int
    rows: Axis
    columns: Axis

    @classmethod
    def of(
        cls,
        op: Operator,
        taps: Sequence[int],
        strides: Sequence[int],
        rates: Sequence[int],
        padding: int,
    ) -> "Window":
        """The window of an op on images."""
        shape = op.input(0).shape
        found = []
        for i, (count, stride, rate) in enumerate(zip(taps, strides, rates, strict=True)):
            same = lce.same_padding(shape[i + 1], (count - 1) * rate + 1, stride)[0]
            before = same if padding == lce.SAME else op.extras.get(PADDED_BY, (0, 0))[i]
            found.append(Axis(shape[i + 1], count, stride, rate, before, op.output.shape[i + 1]))
        # An image of one row is taken as one column, so that it has lines to stream.
        is_a_row = found[0].is_plain and found[0].input == 1
        return cls(shape[0], *(found[::-1] if is_a_row else found))

    @classmethod
    def of_builtin(cls, op: Operator, taps: Sequence[int]) -> "Window":
        given = op.options
        rates = getattr(given, "dilationHFactor", 1), getattr(given, "dilationWFactor", 1)
        return cls.of(op, taps, (given.strideH, given.strideW), rates, given.padding)

    @classmethod
    def of_custom(cls, op: Operator, taps: Sequence[int]) -> "Window":
        given = lce.options(op)
        rates = [given.get(f"dilation_{side}_factor", 1) for side in lce.SIDES]
        strides = [given[f"stride_{side}"] for side in lce.SIDES]
        return cls.of(op, taps, strides, rates, given["padding"])

    @classmethod
    def of_rows(cls, count: int) -> "Window":
        """The window of a Dense layer."""
        return cls(1, Axis(count, output=count), Axis(1))

    @property
    def taps(self) -> int:
        return self.rows.window * self.columns.window

    @property
    def pixels(self) -> int:
        """The pixels of one image of the output."""
        return self.rows.output * self.columns.output

    @property
    def is_plain(self) -> bool:
        return self.rows.is_plain and self.columns.is_plain

    @property
    def is_one_run(self) -> bool:
        """Whether what it covers always lies in one piece, and so needs no copy."""
        return self.is_plain and (
            self.rows.window == 1 or self.columns.window == self.columns.input
        )

    @property
    def at_once(self) -> int:
        wanted = min(lines_at_once(self.rows.output, self.columns.output), self.rows.output)
        return 1 if self.images > 1 and self.rows.output % wanted else wanted

    def in_c(self, line_bytes: int) -> Initializer:
        pixel_bytes = line_bytes // self.columns.input
        return braces(braces(*self.rows), braces(*self.columns), pixel_bytes, self.is_plain)


def lines_at_once(lines: int, pixels: int) -> int:
    """How many lines of so many pixels a call computes."""
    # Narrow lines go together, so that the kernels have enough to do.
    if pixels >= _NARROW:
        return 1
    return _FEWEST_PIXELS * max(1, lines // (_FEWEST_PIXELS * _MOST_CALLS)) // pixels
