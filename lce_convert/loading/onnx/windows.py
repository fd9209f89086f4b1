"""Convolutions and pools. Each has its channels last, between transposes that later cancel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.floats import LIMIT
from lce_convert.flatbuffer.lce import same_padding
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import (
    Builder,
    Ints,
    Narrow,
    OpenSizeError,
    RefusedNodeError,
    fixed,
    translates,
    within_limits,
)
from lce_convert.loading.onnx.sizes import Size, is_fixed, product, quotient
from lce_convert.loading.onnx.slices import END, sliced

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


@dataclass
class _Window:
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
    ) -> "_Window":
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


def _kernel(b: Builder, w: Value) -> Value:
    """A kernel with its window first, and then its two axes of channels, swapped."""
    w = b.reshape(w, (*w.dims[:2], 1, w.dims[2])) if len(w.dims) == 3 else w
    return b.transpose(w, [*range(2, len(w.dims)), 1, 0])


@translates("Conv")
def _convolve(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    image, kernel = to_image(b, x, 3 if group == 1 else 2), _kernel(b, w)
    window = _Window.of(b.shape(x), fixed(w.dims[2:]), strides, dilations, pads, auto_pad)
    y = _convolved(b, image, kernel, window, group)
    return from_image(b, b.op("AddV2", y, bias) if bias else y, x)


def _convolved(b: Builder, image: Value, kernel: Value, window: _Window, groups: int) -> Value:
    if image.dims[-1] is None:  # which the kernel settles
        image = b.reshape(image, (*b.shape(image)[:-1], fixed(kernel.dims)[-2] * groups))
    image, padding = window.padded(b, image)
    attrs: dict[str, Any] = {
        "strides": [1, *window.strides, 1],
        "dilations": [1, *window.rates, 1],
        "padding": padding,
        "shape": window.result_shape(b, image),
    }
    is_even = len(set(window.strides)) == 1 == max(window.rates)
    if 1 < groups == image.dims[-1] and is_even:
        kernel = b.reshape(kernel, (*kernel.dims[:2], groups, fixed(kernel.dims)[-1] // groups))
        return b.op("DepthwiseConv2dNative", image, kernel, **attrs)
    return b.op("Conv3D" if len(image.dims) == 5 else "Conv2D", image, kernel, **attrs)


@translates("ConvTranspose")
def _convolve_transposed(
    b: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: None = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    image, kernel = to_image(b, x), _kernel(b, w)
    window = _Window.of(b.shape(x), fixed(w.dims[2:]), strides, dilations, pads, "NOTSET")
    if max(window.rates) > 1:
        spread = np.zeros((*window.extents, *fixed(kernel.dims[2:])), np.float32)
        spread[:: window.rates[0], :: window.rates[1]] = b.known(kernel, "a dilated kernel")
        kernel = b.constant(spread)
    # Each of these is measured from the size times the stride, so it is known at any size.
    overhang, extra = (
        window.extents - window.strides,
        np.array([0, 0, *(output_padding or ())][-2:]),
    )
    before, growth = window.pads[:, 0], overhang + extra - window.pads.sum(axis=1)
    if auto_pad.startswith("SAME"):
        before, growth = (overhang + extra + (auto_pad == "SAME_LOWER")) // 2, 0 * growth
    if before.min() < 0 or (before + growth >= overhang + window.strides).any():
        raise RefusedNodeError("with an output that is padded by a whole stride")
    if 1 < group == x.dims[1]:
        y = _spread_each_channel(b, image, kernel, window, before, growth)
    else:
        parts, width = [], fixed(kernel.dims[3:])[0] // group
        for start in range(0, group * width, width):
            own, taps = (_part(b, v, {3: (start, start + width)}) for v in (image, kernel))
            parts.append(_spread(b, own, taps, window, before, growth))
        y = b.concat(parts, 3)
    return from_image(b, b.op("AddV2", y, bias) if bias else y, x)


def _spread(
    b: Builder, x: Value, kernel: Value, window: _Window, before: Array, growth: Array
) -> Value:
    overhang = window.extents - window.strides
    is_same = not growth.any() and np.array_equal(before, np.maximum(overhang, 0) // 2)
    made = growth if is_same else np.maximum(overhang, before + growth)
    listed = zip(window.sizes, window.strides, made.tolist(), strict=True)
    shape = [
        b.shape(x)[0],
        *(size * stride + more for size, stride, more in listed),
        kernel.dims[2],
    ]
    attrs = {"strides": [1, *window.strides, 1], "padding": "SAME" if is_same else "VALID"}
    y = b.op("Conv2DBackpropInput", b.sizes.vector(shape), kernel, x, shape=shape, **attrs)
    return y if is_same else _trimmed(b, y, before, made - before - growth)


def _spread_each_channel(
    b: Builder, x: Value, kernel: Value, window: _Window, before: Array, growth: Array
) -> Value:
    """A depthwise transposed convolution, as a plain one over an image with zeros put in."""
    for axis, stride in enumerate(window.strides, 1):
        if stride > 1:
            shape = b.shape(x)
            lines = b.reshape(x, (None, product(shape[axis + 1 :])))
            if lines.dims[1] is None:
                raise OpenSizeError("with a group for each channel, along an axis of open size")
            wide = b.op(
                "Pad", lines, np.array([[0, 0], [0, (stride - 1) * lines.dims[1]]], np.int32)
            )
            x = b.reshape(wide, (*shape[:axis], shape[axis] * stride, *shape[axis + 1 :]))
    pads = np.stack([window.extents - 1 - before, growth + before], axis=1)
    x = _trimmed(b, x, *np.maximum(-pads, 0).T)
    height, width, units, channels = fixed(kernel.dims)
    mirrored = b.transpose(b.op("ReverseV2", kernel, [0, 1]), [0, 1, 3, 2])
    plain = _Window(b.shape(x)[1:3], [height, width], [1, 1], [1, 1], np.maximum(pads, 0))
    return _convolved(
        b, x, b.reshape(mirrored, (height, width, 1, channels * units)), plain, channels
    )


def _trimmed(b: Builder, image: Value, before: Array, after: Array) -> Value:
    pairs = enumerate(zip(before.tolist(), after.tolist(), strict=True), 1)
    return _part(b, image, {axis: (start, -cut or END) for axis, (start, cut) in pairs})


def _part(b: Builder, x: Value, bounds: dict[int, tuple[int, int]]) -> Value:
    return sliced(b, x, {axis: slice(*pair) for axis, pair in bounds.items()})


@translates("MaxPool", narrow=Narrow.MOVES)
@translates("AveragePool")
def _pool(
    b: Builder,
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
) -> Value:
    image, window = (
        to_image(b, x),
        _Window.of(b.shape(x), kernel_shape, strides, dilations, pads, auto_pad),
    )
    if max(window.rates) > 1:
        raise RefusedNodeError("with a dilation")
    given = window.pads.copy()
    if ceil_mode and auto_pad == "NOTSET":
        window.pads[:, 1] += list(
            map(_for_a_last_window, window.sizes, window.taps, window.strides, given)
        )
    attrs: dict[str, Any] = {"ksize": [1, *window.taps, 1], "strides": [1, *window.strides, 1]}
    attrs["shape"] = [*window.result_shape(b, image)[:-1], b.shape(image)[-1]]
    if b.op_type == "MaxPool":
        image, padding = window.padded(b, image, -float(LIMIT))
        return from_image(b, b.op("MaxPool", image, padding=padding, **attrs), x)
    if count_include_pad and window.is_same:
        raise OpenSizeError("that counts its SAME padding, along an axis of open size")
    padded, padding = window.padded(b, image)
    if count_include_pad:
        padded, padding = window.explicitly_padded(b, image), "VALID"
    y = b.op("AvgPool", padded, padding=padding, **attrs)
    counted = given if count_include_pad else 0 * given
    for axis in (0, 1) if padding == "VALID" else ():
        if (window.pads[axis] != counted[axis]).any():
            y = b.op("Mul", y, _correction(b, window, axis, counted[axis], b.shape(y)[1 + axis]))
    return from_image(b, y, x)


def _for_a_last_window(size: Size, taps: int, stride: int, pads: Array) -> int:
    """The padding that completes one more window, which counts if it starts before the padding."""
    if not is_fixed(size):
        return int(max(0, min(stride - 1, taps - 1 - pads[1])))
    span = size + pads.sum() - taps
    last = -(-span // stride) * stride
    return int((last - span) * (last < size + pads[0]))


def _correction(b: Builder, window: _Window, axis: int, counted: Array, count: Size) -> Value:
    """A factor for each average along an axis, whose window counts only so much of the padding."""
    taps, before = float(window.taps[axis]), float(window.pads[axis, 0] - counted[0])
    end = b.number(window.sizes[axis] + int(counted.sum()), "float32")
    places = b.cast(b.places(count), "float32")
    starts = b.op("Sub", b.op("Mul", places, float(window.strides[axis])), before)
    stops = b.op("Minimum", b.op("AddV2", starts, taps), end)
    inside = b.op("Sub", stops, b.op("Maximum", starts, 0.0))
    return b.along(b.op("RealDiv", taps, b.op("Maximum", inside, 1.0)), 1 + axis, 4)
