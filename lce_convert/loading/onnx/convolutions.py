"""Conv, also in groups."""

from typing import Any

from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import (
    Builder,
    Ints,
    fixed,
    translates,
)
from lce_convert.loading.onnx.windows import AutoPad, Window, from_image, to_image


def kernel_of(b: Builder, w: Value) -> Value:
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
    image, kernel = to_image(b, x, 3 if group == 1 else 2), kernel_of(b, w)
    window = Window.of(b.shape(x), fixed(w.dims[2:]), strides, dilations, pads, auto_pad)
    y = convolved(b, image, kernel, window, group)
    return from_image(b, b.op("AddV2", y, bias) if bias else y, x)


def convolved(b: Builder, image: Value, kernel: Value, window: Window, groups: int) -> Value:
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
