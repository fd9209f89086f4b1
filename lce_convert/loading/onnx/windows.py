"""Convolutions and pools. Each has its channels last, between transposes that later cancel."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.floats import LIMIT
from lce_convert.flatbuffer.lce import same_padding
from lce_convert.graph import Value, ops
from lce_convert.loading.onnx.builder import (
    Builder,
    Narrow,
    RefusedNodeError,
    fixed,
    translates,
    within_limits,
)

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Ints = Sequence[int] | None


@dataclass
class _Window:
    """A sliding window. If it has a single axis, it gets another of one element in front."""

    sizes: list[int]
    taps: list[int]
    strides: list[int]
    rates: list[int]
    pads: Array  # before and after, for each axis

    @classmethod
    def of(
        cls,
        x: Value,
        taps: Sequence[int],
        strides: Ints,
        rates: Ints,
        pads: Ints,
        auto_pad: AutoPad,
    ) -> "_Window":
        count, lead = len(x.dims) - 2, ([1] if len(x.dims) == 3 else [])
        sizes, taps, strides, rates = (
            [*lead, *(given or [1] * count)] for given in (fixed(x.dims[2:]), taps, strides, rates)
        )
        sides = np.reshape(pads or [0] * 2 * count, (2, count)).T
        window = cls(sizes, taps, strides, rates, np.pad(sides, ((len(lead), 0), (0, 0))))
        if auto_pad.startswith("SAME"):
            window.pads = window.same_pads[:, :: 1 if auto_pad == "SAME_UPPER" else -1]
        if min(*window.taps, *window.strides, *window.rates) < 1 or window.pads.min() < 0:
            raise ValueError("a size of its window is out of range")
        within_limits(
            [sum(each) for each in zip(sizes, window.pads.sum(axis=1).tolist(), strict=True)]
        )
        within_limits([*window.taps, *window.strides, *window.rates])
        return window

    @property
    def extents(self) -> Array:
        return np.asarray((np.array(self.taps) - 1) * self.rates + 1)

    @property
    def same_pads(self) -> Array:
        return np.array(list(map(same_padding, self.sizes, self.extents, self.strides)))

    def padded(self, b: Builder, x: Value, fill: float = 0.0) -> tuple[Value, str]:
        """The image and the padding that is left to the op."""
        if not self.pads.any() or np.array_equal(self.pads, self.same_pads):
            return x, "SAME" if self.pads.any() else "VALID"
        pads = np.pad(self.pads, ((1, 1), (0, 0))).astype(np.int32)
        return (b.op("PadV2", x, pads, fill) if fill else b.op("Pad", x, pads)), "VALID"


def to_image(b: Builder, x: Value, most_axes: int = 2) -> Value:
    if not 1 <= len(x.dims) - 2 <= most_axes:
        raise RefusedNodeError(f"over {len(x.dims) - 2} axes")
    x = b.move_axis(x, 1, -1)
    return b.reshape(x, (x.dims[0], 1, *x.dims[1:])) if len(x.dims) == 3 else x


def from_image(b: Builder, y: Value, like: Value) -> Value:
    return b.move_axis(b.reshape(y, (y.dims[0], *y.dims[2:])) if len(like.dims) == 3 else y, -1, 1)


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
    window = _Window.of(x, fixed(w.dims[2:]), strides, dilations, pads, auto_pad)
    image, padding = window.padded(b, image)
    attrs = {
        "strides": [1, *window.strides, 1],
        "dilations": [1, *window.rates, 1],
        "padding": padding,
    }
    is_even = len(set(window.strides)) == 1 == max(window.rates)
    if 1 < group == x.dims[1] and is_even:
        kernel = b.reshape(kernel, (*kernel.dims[:2], group, fixed(w.dims)[0] // group))
        y = b.op("DepthwiseConv2dNative", image, kernel, **attrs)
    else:
        y = b.op("Conv3D" if len(x.dims) == 5 else "Conv2D", image, kernel, **attrs)
    return from_image(b, b.op("AddV2", y, bias) if bias else y, x)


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
    window = _Window.of(x, fixed(w.dims[2:]), strides, dilations, pads, "NOTSET")
    if max(window.rates) > 1:
        spread = np.zeros((*window.extents, *fixed(kernel.dims[2:])), np.float32)
        spread[:: window.rates[0], :: window.rates[1]] = b.known(kernel, "a dilated kernel")
        kernel = b.constant(spread)
    whole = (np.array(window.sizes) - 1) * window.strides + window.extents
    extra, same = (
        np.array([0, 0, *(output_padding or ())][-2:]),
        np.multiply(window.sizes, window.strides),
    )
    before, sizes = window.pads[:, 0], whole + extra - window.pads.sum(axis=1)
    if auto_pad.startswith("SAME"):
        before, sizes = (whole + extra - same + (auto_pad == "SAME_LOWER")) // 2, same
    is_same = np.array_equal([before, sizes], [np.maximum(whole - same, 0) // 2, same])
    if (
        before.min() < 0
        or ((made := np.maximum(whole, before + sizes)) >= whole + window.strides).any()
    ):
        raise RefusedNodeError("with an output that is padded by a whole stride")
    parts, width = [], fixed(image.dims[3:])[0] // group
    for start in range(0, group * width, width):
        own, taps = (ops.part(b.graph, v, 3, start, start + width) for v in (image, kernel))
        parts.append(
            _spread(b, own, taps, window, same if is_same else made, "SAME" if is_same else "VALID")
        )
    y = ops.concat(b.graph, parts)
    for axis in () if is_same else (0, 1):
        y = ops.part(b.graph, y, 1 + axis, int(before[axis]), int(before[axis] + sizes[axis]))
    return from_image(b, b.op("AddV2", y, bias) if bias else y, x)


def _spread(
    b: Builder, x: Value, kernel: Value, window: _Window, sizes: Array, padding: str
) -> Value:
    rest = np.array([*sizes, kernel.dims[2]], np.int32)
    shape = b.constant([x.dims[0] or 0, *rest], "int32")
    if x.dims[0] is None:
        shape = b.op("ConcatV2", ops.part(b.graph, b.op("Shape", x), 0, 0, 1), rest, 0)
    y = b.op(
        "Conv2DBackpropInput", shape, kernel, x, strides=[1, *window.strides, 1], padding=padding
    )
    y.shape = (x.dims[0], *rest.tolist())
    return y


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
    image, window = to_image(b, x), _Window.of(x, kernel_shape, strides, dilations, pads, auto_pad)
    if max(window.rates) > 1:
        raise RefusedNodeError("with a dilation")
    given = window.pads.copy()
    if ceil_mode and auto_pad == "NOTSET":  # a last window counts if it starts before the padding
        span = np.add(window.sizes, given.sum(axis=1)) - window.taps
        last = -(-span // window.strides) * window.strides
        window.pads[:, 1] += (last - span) * (last < np.add(window.sizes, given[:, 0]))
    attrs = {"ksize": [1, *window.taps, 1], "strides": [1, *window.strides, 1]}
    if b.op_type == "MaxPool":
        image, padding = window.padded(b, image, -float(LIMIT))
        return from_image(b, b.op("MaxPool", image, padding=padding, **attrs), x)
    image, padding = window.padded(b, image)
    y = b.op("AvgPool", image, padding=padding, **attrs)
    averaged = _counts(window, window.pads * (padding == "VALID"))
    factor = averaged / np.maximum(1, _counts(window, given * bool(count_include_pad)))
    return from_image(b, y if (factor == 1).all() else b.op("Mul", y, factor.astype("f")), x)


def _counts(window: _Window, counted: Array) -> Array:
    """The number of elements in each window, with so much of the padding."""
    counts = []
    for size, taps, stride, pads, more in zip(
        window.sizes, window.taps, window.strides, window.pads, counted, strict=True
    ):
        starts = np.arange(-pads[0], size + pads[1] - taps + 1, stride)
        counts.append(np.minimum(starts + taps, size + more[1]) - np.maximum(starts, -more[0]))
    return np.asarray(np.outer(*counts)[..., None])
