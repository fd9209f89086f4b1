"""ConvTranspose, also in groups."""

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import (
    Builder,
    Ints,
    OpenSizeError,
    RefusedNodeError,
    fixed,
    translates,
)
from lce_convert.loading.onnx.convolutions import convolved, kernel_of
from lce_convert.loading.onnx.sizes import product
from lce_convert.loading.onnx.slices import END, sliced
from lce_convert.loading.onnx.windows import AutoPad, Window, from_image, to_image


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
    image, kernel = to_image(b, x), kernel_of(b, w)
    window = Window.of(b.shape(x), fixed(w.dims[2:]), strides, dilations, pads, "NOTSET")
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
        y = b.op("AddV2", y, bias) if bias else y
    else:
        parts, (units, width) = [], fixed(kernel.dims[2:])
        for i in range(group):
            channels = i * width // group, (i + 1) * width // group
            own, taps = (_part(b, v, {3: channels}) for v in (image, kernel))
            shift = bias and _part(b, bias, {0: (i * units, (i + 1) * units)})
            parts.append(_spread(b, own, taps, shift, window, before, growth))
        y = b.concat(parts, 3)
    return from_image(b, y, x)


def _spread(
    b: Builder,
    x: Value,
    kernel: Value,
    bias: Value | None,
    window: Window,
    before: Array,
    growth: Array,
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
    y = b.op("AddV2", y, bias) if bias else y  # before any cut, so that the op takes it in
    return y if is_same else _trimmed(b, y, before, made - before - growth)


def _spread_each_channel(
    b: Builder, x: Value, kernel: Value, window: Window, before: Array, growth: Array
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
    plain = Window(b.shape(x)[1:3], [height, width], [1, 1], [1, 1], np.maximum(pads, 0))
    return convolved(
        b, x, b.reshape(mirrored, (height, width, 1, channels * units)), plain, channels
    )


def _trimmed(b: Builder, image: Value, before: Array, after: Array) -> Value:
    pairs = enumerate(zip(before.tolist(), after.tolist(), strict=True), 1)
    return _part(b, image, {axis: (start, -cut or END) for axis, (start, cut) in pairs})


def _part(b: Builder, x: Value, bounds: dict[int, tuple[int, int]]) -> Value:
    return sliced(b, x, {axis: slice(*pair) for axis, pair in bounds.items()})
