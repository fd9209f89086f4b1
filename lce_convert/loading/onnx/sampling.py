"""GridSample, as gathers of the neighbouring pixels."""

import itertools
from typing import Literal

from lce_convert.graph import Value, ops
from lce_convert.loading.onnx.builder import Builder, RefusedNodeError, translates
from lce_convert.loading.onnx.sizes import Size
from lce_convert.loading.onnx.slices import picked
from lce_convert.loading.onnx.windows import from_image, to_image

Padding = Literal["zeros", "border", "reflection"]
Tap = tuple[Value, Value]  # the place of a neighbour along one axis, and its weight


@translates("GridSample")
def _sample(
    b: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest"] = "linear",
    padding_mode: Padding = "zeros",
) -> Value:
    if len(x.dims) != 4:
        raise RefusedNodeError(f"over {len(x.dims) - 2} axes")
    batch, height, width, channels = b.shape(image := to_image(b, x))
    pixels, taps = b.reshape(image, (None, channels)), []
    for index, size in ((1, height), (0, width)):
        place = _place(b, picked(b, grid, 3, index), size, padding_mode, bool(align_corners))
        taps.append(_taps(b, place, size, is_nearest=mode == "nearest"))
    first_rows = b.op("Mul", b.reshape(b.places(batch), (None, 1, 1)), b.number(height))
    terms = []
    for (row, down), (column, across) in itertools.product(*taps):
        start = b.op("Mul", b.op("AddV2", first_rows, row), b.number(width))
        neighbours = b.op("GatherV2", pixels, b.op("AddV2", start, column), 0)
        weight = b.op("Mul", down, across)
        terms.append(b.op("Mul", neighbours, b.reshape(weight, (*b.shape(weight), 1))))
    return from_image(b, ops.total(b.graph, terms), x)


def _place(b: Builder, given: Value, size: Size, padding: Padding, on_corners: bool) -> Value:
    """A coordinate from -1 to 1, in pixels."""
    span, margin = b.number(size - int(on_corners), "float32"), 0.0 if on_corners else 0.5
    place = b.op("Mul", b.op("Mul", b.op("AddV2", given, 1.0), span), 0.5)
    if padding == "reflection":
        period = b.op("Maximum", b.op("Mul", span, 2.0), 1.0)
        place = b.op("Sub", span, b.op("Abs", b.op("Sub", b.op("FloorMod", place, period), span)))
    place = b.op("Sub", place, margin)
    return place if padding == "zeros" else _inside(b, place, size)


def _taps(b: Builder, place: Value, size: Size, *, is_nearest: bool) -> list[Tap]:
    if is_nearest:
        neighbours = [(b.op("Round", place), b.constant(1, "float32"))]
    else:
        share = b.op("Sub", place, first := b.op("Floor", place))
        neighbours = [(first, b.op("Sub", 1.0, share)), (b.op("AddV2", first, 1.0), share)]
    taps = []
    for wanted, weight in neighbours:
        nearest = _inside(b, wanted, size)
        is_inside = b.op("Equal", nearest, wanted)
        taps.append((b.cast(nearest, "int32"), b.op("SelectV2", is_inside, weight, 0.0)))
    return taps


def _inside(b: Builder, place: Value, size: Size) -> Value:
    return b.op("Minimum", b.op("Maximum", place, 0.0), b.number(size - 1, "float32"))
