"""MaxPool and AveragePool, and LRN, which pools over channels."""

from collections.abc import Sequence
from typing import Any

from lce_convert.common.arrays import Array
from lce_convert.common.floats import LIMIT
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import (
    Builder,
    Ints,
    Narrow,
    OpenSizeError,
    RefusedNodeError,
    translates,
)
from lce_convert.loading.onnx.sizes import Size, is_fixed
from lce_convert.loading.onnx.windows import AutoPad, Window, from_image, to_image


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
        Window.of(b.shape(x), kernel_shape, strides, dilations, pads, auto_pad),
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


def _correction(b: Builder, window: Window, axis: int, counted: Array, count: Size) -> Value:
    """A factor for each average along an axis, whose window counts only so much of the padding."""
    taps, before = float(window.taps[axis]), float(window.pads[axis, 0] - counted[0])
    end = b.number(window.sizes[axis] + int(counted.sum()), "float32")
    places = b.cast(b.places(count), "float32")
    starts = b.op("Sub", b.op("Mul", places, float(window.strides[axis])), before)
    stops = b.op("Minimum", b.op("AddV2", starts, taps), end)
    inside = b.op("Sub", stops, b.op("Maximum", starts, 0.0))
    return b.along(b.op("RealDiv", taps, b.op("Maximum", inside, 1.0)), 1 + axis, 4)


@translates("LRN")
def _normalize_locally(
    b: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if size % 2 == 0:
        raise RefusedNodeError("over an even number of channels")
    image, numbers = to_image(b, x), {"alpha": alpha / size, "beta": beta, "bias": bias}
    y = b.op("LRN", image, depth_radius=size // 2, shape=b.shape(image), **numbers)
    return from_image(b, y, x)
