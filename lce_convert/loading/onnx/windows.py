"""What convolutions and pools share. Their channels are last, between transposes that cancel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer.lce import same_padding
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import (
    Builder,
    Ints,
    OpenSizeError,
    RefusedNodeError,
    within_limits,
)
from lce_convert.loading.onnx.sizes import Size, is_fixed, quotient

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


@dataclass
class Window:
    """A sliding window. If it has a single axis, it gets another of one element in front."""

    sizes: list[Size]
    taps: list[int]
    strides: list[int]
    rates: list[int]
    pads: Array  # before and after, for each axis
    is_same: bool = False  # whether it pads as SAME does, by amounts that depend on open sizes

    @classmethod
    def of(
        cls,
        shape: list[Size],
        taps: Sequence[int],
        strides: Ints,
        rates: Ints,
        pads: Ints,
        auto_pad: AutoPad,
    ) -> "Window":
        count, lead = len(shape) - 2, ([1] if len(shape) == 3 else [])
        sizes, taps, strides, rates = (
            [*lead, *(given or [1] * count)] for given in (shape[2:], taps, strides, rates)
        )
        sides = np.reshape(pads or [0] * 2 * count, (2, count)).T
        window = cls(sizes, taps, strides, rates, np.pad(sides, ((len(lead), 0), (0, 0))))
        if min(*window.taps, *window.strides, *window.rates) < 1 or window.pads.min() < 0:
            raise ValueError("a size of its window is out of range")
        if auto_pad.startswith("SAME") and (same := window.same_pads) is not None:
            window.pads = same[:, :: 1 if auto_pad == "SAME_UPPER" else -1]
        elif auto_pad == "SAME_LOWER":
            raise OpenSizeError("with a stride and SAME_LOWER, along an axis of open size")
        else:
            window.is_same = auto_pad == "SAME_UPPER"
        within_limits([*filter(is_fixed, window.padded_sizes)])
        within_limits([*window.taps, *window.strides, *window.rates])
        return window

    @property
    def extents(self) -> Array:
        return np.asarray((np.array(self.taps) - 1) * self.rates + 1)

    @property
    def is_open(self) -> bool:
        return not all(map(is_fixed, self.sizes))

    @property
    def padded_sizes(self) -> list[Size]:
        return [size + int(both.sum()) for size, both in zip(self.sizes, self.pads, strict=True)]

    @property
    def same_pads(self) -> Array | None:
        """What SAME would pad, or None if that depends on an open size."""
        if any(
            n > 1 and not is_fixed(size) for size, n in zip(self.sizes, self.strides, strict=True)
        ):
            return None
        sizes = [size if is_fixed(size) else 1 for size in self.sizes]
        return np.array(list(map(same_padding, sizes, self.extents, self.strides)))

    def padded(self, b: Builder, x: Value, fill: float = 0.0) -> tuple[Value, str]:
        """The image and the padding that is left to the op."""
        if self.is_same or (self.pads.any() and np.array_equal(self.pads, self.same_pads)):  # type: ignore[arg-type]
            return x, "SAME"
        return self.explicitly_padded(b, x, fill), "VALID"

    def explicitly_padded(self, b: Builder, x: Value, fill: float = 0.0) -> Value:
        if not self.pads.any():
            return x
        pads = np.pad(self.pads, ((1, 1), (0, 0))).astype(np.int32)
        return b.op("PadV2", x, pads, fill) if fill else b.op("Pad", x, pads)

    def result_shape(self, b: Builder, image: Value) -> list[Size | None]:
        """The shape of the op's result, but for its channels."""
        extents = [1] * len(self.taps) if self.is_same else self.extents.tolist()
        listed = zip(self.padded_sizes, extents, self.strides, strict=True)
        counts = (quotient(size - extent, stride) + 1 for size, extent, stride in listed)
        return [b.shape(image)[0], *(b.sizes.length(count, 1) for count in counts), None]


def to_image(b: Builder, x: Value, most_axes: int = 2) -> Value:
    if not 1 <= len(x.dims) - 2 <= most_axes:
        raise RefusedNodeError(f"over {len(x.dims) - 2} axes")
    x = b.move_axis(x, 1, -1)
    return b.reshape(x, (b.shape(x)[0], 1, *b.shape(x)[1:])) if len(x.dims) == 3 else x


def from_image(b: Builder, y: Value, like: Value) -> Value:
    batch, _, *rest = b.shape(y)
    return b.move_axis(b.reshape(y, (batch, *rest)) if len(like.dims) == 3 else y, -1, 1)
