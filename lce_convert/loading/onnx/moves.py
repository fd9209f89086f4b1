"""Ops that only move elements."""

from typing import Any, Literal

import numpy as np

from lce_convert.graph import Value
from lce_convert.loading.onnx import sizes
from lce_convert.loading.onnx.builder import (
    Builder,
    Ints,
    Narrow,
    OpenSizeError,
    RefusedNodeError,
    axis_of,
    fixed,
    translates,
    within_limits,
)
from lce_convert.loading.onnx.sizes import Size, is_fixed, product
from lce_convert.loading.onnx.slices import END, sliced
from lce_convert.loading.onnx.windows import from_image, to_image


@translates("Transpose", narrow=Narrow.MOVES)
def _transpose(b: Builder, x: Value, *, perm: Ints = None) -> Value:
    order = perm or range(len(x.dims))[::-1]
    if sorted(order) != list(range(len(x.dims))):
        raise ValueError("its order is no permutation of the axes")
    return b.transpose(x, order)


@translates("Concat", narrow=Narrow.MOVES)
def _concatenate(b: Builder, *parts: Value, axis: int) -> Value:
    filled = [part for part in parts if 0 not in part.dims] or parts[:1]
    return b.concat(filled, axis_of(parts[0], axis))


@translates("Pad", narrow=Narrow.MOVES)
def _pad(
    b: Builder,
    x: Value,
    given: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: Ints = None,
    value: float = 0.0,
) -> Value:
    sides, listed = np.zeros((len(x.dims), 2), object), b.shape_in(given or pads or (), "pads")
    along = [axis_of(x, axis) for axis in b.ints(axes, "axes") or range(len(x.dims))]
    sides[along] = np.array(listed, object).reshape(2, len(along)).T
    number = b.known(fill, "a value").item() if fill and mode == "constant" else value
    if not all(map(is_fixed, listed)):
        return _padded_by_open_sizes(b, x, sides.tolist(), mode, number)
    within_limits([sum(map(abs, listed))])
    sides = sides.astype(np.int32)
    cuts = {axis: -np.minimum(both, 0) for axis, both in enumerate(sides) if both.min() < 0}
    x = sliced(b, x, {axis: slice(int(c[0]), -int(c[1]) or END) for axis, c in cuts.items()})
    if 0 in x.dims:
        raise RefusedNodeError("that cuts off a whole axis")
    sides = np.maximum(sides, 0)
    within_limits([(size or 1) + int(both.sum()) for size, both in zip(x.dims, sides, strict=True)])
    if not sides.any():
        return x
    if mode == "constant":
        return b.op("PadV2", x, sides, float(number)) if number else b.op("Pad", x, sides)
    if mode == "reflect" and all(
        both.max() < (n or END) for both, n in zip(sides, x.dims, strict=True)
    ):
        return b.op("MirrorPad", x, sides, mode="REFLECT")
    for axis in np.flatnonzero(sides.any(axis=1)).tolist():
        x = b.op("GatherV2", x, _places_with_padding(b, x, axis, sides[axis].tolist(), mode), axis)
    return x


def _places_with_padding(b: Builder, x: Value, axis: int, both: list[int], mode: Any) -> Value:
    if is_fixed(size := b.shape(x)[axis]) or mode not in ("edge", "wrap"):
        places = np.arange(fixed(x.dims[axis : axis + 1])[0], dtype=np.int32)
        return b.constant(np.pad(places, both, mode))
    moved = b.op("Sub", b.places(size + sum(both)), float(both[0]))
    if mode == "wrap":
        return b.op("FloorMod", moved, b.number(size))
    return b.op("Minimum", b.op("Maximum", moved, 0.0), b.number(size - 1))


def _padded_by_open_sizes(
    b: Builder, x: Value, sides: list[list[Size]], mode: str, number: float
) -> Value:
    if mode not in ("constant", "reflect"):
        raise OpenSizeError(f"in the mode {mode} by an open size")
    shape = [size + sum(both) for size, both in zip(b.shape(x), sides, strict=True)]
    added = [[sizes.larger(side, 0) for side in both] for both in sides]
    pads = b.reshape(b.sizes.vector([side for both in added for side in both]), (len(sides), 2))
    grown = [size + sum(both) for size, both in zip(b.shape(x), added, strict=True)]
    if mode == "reflect":
        y = b.op("MirrorPad", x, pads, mode="REFLECT", shape=grown)
    else:
        y = b.op("PadV2", x, pads, float(number), shape=grown)
    starts = {i: added[i][0] - sides[i][0] for i in range(len(sides)) if added[i] != sides[i]}
    return sliced(b, y, {i: slice(start, start + shape[i]) for i, start in starts.items()})


@translates("DepthToSpace", "SpaceToDepth", narrow=Narrow.MOVES)
def _shuffle(b: Builder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    """TensorFlow's channels are in the order DCR."""

    def reordered(image: Value, *groups: int) -> Value:
        pixels = b.reshape(image, (product(b.shape(image)[:3]), *groups))
        return (
            image
            if mode == "DCR" or 1 in groups
            else b.reshape(b.transpose(pixels, [0, 2, 1]), b.shape(image))
        )

    image, places = to_image(b, x), blocksize**2
    (channels,) = fixed(x.dims[1:2])
    if b.op_type == "DepthToSpace":
        image = reordered(image, channels // places, places)
    batch, *spread, _ = b.shape(image)
    grows = b.op_type == "DepthToSpace"
    spread = [size * blocksize if grows else sizes.quotient(size, blocksize) for size in spread]
    y = image
    if blocksize > 1:
        y = b.op(b.op_type, image, block_size=blocksize, shape=[batch, *spread, None])
    return from_image(b, reordered(y, places, channels) if b.op_type == "SpaceToDepth" else y, x)


@translates("Trilu", narrow=Narrow.MOVES)
def _triangle(b: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = (b.places(size) for size in b.shape(x)[-2:])
    diagonal = b.shape_in(k, "a diagonal")[0] if k else 0
    edge = b.op("AddV2", b.reshape(rows, (None, 1)), b.number(diagonal))
    is_kept = b.op("GreaterEqual" if upper else "LessEqual", columns, edge)
    return b.op("SelectV2", is_kept, x, b.constant(0, x.dtype))


@translates("OneHot")
def _one_hot(b: Builder, x: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count, place = int(b.known(depth, "a depth").item()), axis % (len(x.dims) + 1)
    shape = b.shape(x)
    ids = b.cast(b.reshape(x, (*shape[:place], 1, *shape[place:])), "int32")
    ids = b.op("SelectV2", b.op("Less", ids, 0), b.op("AddV2", ids, count), ids)
    classes = b.reshape(b.places(count), (count, *[1] * (len(shape) - place)))
    off, on = (b.op("GatherV2", values, index, 0) for index in (0, 1))
    return b.op("SelectV2", b.op("Equal", ids, classes), on, off)
