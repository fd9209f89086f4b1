"""Ops that only move elements, and those that compute shapes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from lce_convert.common.arrays import Array, element_count
from lce_convert.graph import Value, ops
from lce_convert.loading.onnx.builder import Builder, RefusedError, axis_of, fixed, translates
from lce_convert.loading.onnx.windows import Ints, from_image, to_image


@translates("Constant")
def _constant(
    b: Builder,
    *,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints = None,
) -> Value:
    given = {"float32": (value_float, value_floats), "int64": (value_int, value_ints)}
    return next(
        b.constant(x, dtype) for dtype, both in given.items() for x in both if x is not None
    )


@translates("Shape", moves=True)
def _shape(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    axes = range(len(x.dims))[start:end]
    if None not in x.dims[start:end]:
        return b.constant(x.dims[start:end], "int64")
    return ops.part(b.graph, b.op("Shape", x, out_type="int64"), 0, axes.start, axes.stop)


@translates("Size", moves=True)
def _size(b: Builder, x: Value) -> Value:
    return b.constant(math.prod(fixed(x.dims)), "int64")


@translates("ConstantOfShape")
def _fill(b: Builder, shape: Value, *, value: Array | None = None) -> Value:
    return _expand(b, b.constant(np.float32(0) if value is None else value.reshape(())), shape)


@translates("Range")
def _range(b: Builder, *ends: Value) -> Value:
    start, limit, delta = (b.known(end, "ends").reshape(()) for end in ends)
    count = max(0, math.ceil((float(limit) - float(start)) / float(delta)))
    return b.constant(start + np.arange(count, dtype=start.dtype) * delta)


@translates("Expand", moves=True)
def _expand(b: Builder, x: Value, shape: Value) -> Value:
    sizes = b.open_shape or np.broadcast_shapes(
        tuple(fixed(x.dims)), tuple(b.ints(shape, "a shape") or ())
    )
    x = b.reshape(x, (*[1] * (len(sizes) - len(x.dims)), *x.dims))
    repeats = [1 if own == size else size for own, size in zip(x.dims, sizes, strict=True)]
    if set(repeats) <= {1}:
        return x
    if x.is_constant and None not in sizes:
        return b.constant(np.broadcast_to(b.known(x, ""), fixed(sizes)))
    counts = b.constant([count or 0 for count in repeats], "int32")
    if None in repeats:
        given = ops.concat(b.graph, [b.constant([1] * len(sizes), "int32"), b.cast(shape, "int32")])
        given = _sliced(b, given, {0: slice(-len(sizes), 1 << 31)})
        counts = b.op("SelectV2", np.array([count is None for count in repeats]), given, counts)
    y = b.op("Tile", x, counts)
    y.shape = sizes
    return y


@translates("Tile", moves=True)
def _tile(b: Builder, x: Value, repeats: Value) -> Value:
    return b.op("Tile", x, b.known(repeats, "repeats").astype(np.int32))


@translates("Reshape", moves=True)
def _reshape(b: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    if b.open_shape:
        return b.reshape(x, b.open_shape)
    given, own = b.ints(shape, "a shape") or [], fixed(x.dims)
    sizes = [own[i] if n == 0 and not allowzero else n for i, n in enumerate(given)]
    return b.reshape(x, np.broadcast_to(False, own).reshape(sizes).shape)


@translates("Flatten", moves=True)
def _flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    return b.reshape(x, (element_count(x.dims[:axis]), element_count(x.dims[axis:])))


@translates("Squeeze", moves=True)
def _squeeze(b: Builder, x: Value, given: Value | None = None, *, axes: Ints = None) -> Value:
    listed = b.ints(given or axes, "axes") or [i for i, n in enumerate(fixed(x.dims)) if n == 1]
    dropped = {axis_of(x, axis) for axis in listed}
    if any(x.dims[axis] != 1 for axis in dropped):
        raise RefusedError("along an axis of open size, or of more than one element")
    return b.reshape(x, [size for axis, size in enumerate(x.dims) if axis not in dropped])


@translates("Unsqueeze", moves=True)
def _unsqueeze(b: Builder, x: Value, given: Value | None = None, *, axes: Ints = None) -> Value:
    listed, sizes = b.ints(given or axes, "axes") or [], list(x.dims)
    for axis in sorted(axis % (len(x.dims) + len(listed)) for axis in listed):
        sizes.insert(axis, 1)
    return b.reshape(x, sizes)


@translates("Transpose", moves=True)
def _transpose(b: Builder, x: Value, *, perm: Ints = None) -> Value:
    order = perm or range(len(x.dims))[::-1]
    if sorted(order) != list(range(len(x.dims))):
        raise ValueError("its order is no permutation of the axes")
    return b.transpose(x, order)


@translates("Concat", moves=True)
def _concatenate(b: Builder, *parts: Value, axis: int) -> Value:
    filled = [part for part in parts if 0 not in part.dims] or parts[:1]
    return b.op("ConcatV2", *filled, axis_of(parts[0], axis)) if filled[1:] else filled[0]


@translates("Split", moves=True)
def _split(
    b: Builder,
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
    split: Ints = None,
) -> tuple[Value, ...]:
    axis = axis_of(x, axis)
    (size,) = fixed(x.dims[axis : axis + 1])
    lengths = b.ints(given or split, "sizes") or [-(-size // b.output_count)] * b.output_count
    ends = np.minimum(np.cumsum([0, *lengths]), size).tolist()
    return tuple(_sliced(b, x, {axis: slice(*pair)}) for pair in itertools.pairwise(ends))


@translates("Slice", moves=True)
def _slice(
    b: Builder, x: Value, *given: Any, starts: Ints = None, ends: Ints = None, axes: Ints = None
) -> Value:
    first, last, along, steps = [*(given or (starts, ends, axes)), None, None][:4]
    first, last = (b.ints(bound, "bounds") or [] for bound in (first, last))
    along, steps = (
        b.ints(along, "axes") or range(len(first)),
        b.ints(steps, "steps") or [1] * len(first),
    )
    listed = zip(along, first, last, steps, strict=True)
    return _sliced(b, x, {axis_of(x, axis): slice(*bounds) for axis, *bounds in listed})


def _sliced(b: Builder, x: Value, parts: dict[int, slice]) -> Value:
    bounds = np.array([[0, 0, 1]] * len(x.dims), np.int32)
    masks = {"begin_mask": (1 << len(x.dims)) - 1, "end_mask": (1 << len(x.dims)) - 1}
    for axis, part in parts.items():
        if (
            x.dims[axis] is None
            and part.start == 0
            and part.stop >= (1 << 31) - 1
            and part.step in (1, None)
        ):
            continue
        (size,) = fixed(x.dims[axis : axis + 1])
        start = max(part.start, -size) if (part.step or 1) < 0 else part.start
        bounds[axis] = start, stop, _ = slice(start, part.stop, part.step).indices(size)
        if range(*bounds[axis]) != range(size):
            masks["begin_mask"] &= ~(1 << axis)
            masks["end_mask"] &= ~((stop >= 0) << axis)
    if masks["begin_mask"] == (1 << len(x.dims)) - 1:
        return x
    return b.op("StridedSlice", x, *np.ascontiguousarray(bounds.T), **masks)


@translates("Gather", moves=True)
def _gather(b: Builder, x: Value, ids: Value, *, axis: int = 0) -> Value:
    axis = axis_of(x, axis)
    if ids.is_constant and not ids.dims:
        start = int(b.known(ids, "")) % fixed(x.dims[axis : axis + 1])[0]
        return b.reshape(
            _sliced(b, x, {axis: slice(start, start + 1)}), (*x.dims[:axis], *x.dims[axis + 1 :])
        )
    wrapped = b.op("AddV2", ids, float(fixed(x.dims[axis : axis + 1])[0]))
    return ops.gather(b.graph, x, b.op("SelectV2", b.op("Less", ids, 0.0), wrapped, ids), axis)


@translates("Pad", moves=True)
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
    sides = np.zeros((len(x.dims), 2), np.int32)
    sides[b.ints(axes, "axes") or slice(None)] = np.reshape(
        b.ints(given or pads, "pads") or [], (2, -1)
    ).T
    cuts = {axis: -np.minimum(both, 0) for axis, both in enumerate(sides) if both.min() < 0}
    x = _sliced(b, x, {axis: slice(int(c[0]), -int(c[1]) or (1 << 31)) for axis, c in cuts.items()})
    if 0 in x.dims:
        raise RefusedError("that cuts off a whole axis")
    sides = np.maximum(sides, 0)
    if not sides.any():
        return x
    if mode == "constant":
        number = b.known(fill, "a value").item() if fill else value
        return b.op("PadV2", x, sides, float(number)) if number else b.op("Pad", x, sides)
    if mode == "reflect" and all(
        both.max() < (n or 1) for both, n in zip(sides, x.dims, strict=True)
    ):
        return b.op("MirrorPad", x, sides, mode="REFLECT")
    for axis in np.flatnonzero(sides.any(axis=1)).tolist():
        places = np.arange(fixed(x.dims[axis : axis + 1])[0], dtype=np.int32)
        x = ops.gather(b.graph, x, np.pad(places, sides[axis], mode), axis)
    return x


@translates("DepthToSpace", "SpaceToDepth", moves=True)
def _shuffle(b: Builder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
    """TensorFlow's channels are in the order DCR."""

    def reordered(image: Value, *groups: int) -> Value:
        pixels = b.reshape(image, (element_count(image.dims[:3]), *groups))
        return (
            image
            if mode == "DCR" or 1 in groups
            else b.reshape(b.transpose(pixels, [0, 2, 1]), image.dims)
        )

    image, places = to_image(b, x), blocksize**2
    (channels,) = fixed(x.dims[1:2])
    if b.op_type == "DepthToSpace":
        image = reordered(image, channels // places, places)
    y = b.op(b.op_type, image, block_size=blocksize) if blocksize > 1 else image
    return from_image(b, reordered(y, places, channels) if b.op_type == "SpaceToDepth" else y, x)


@translates("Trilu", moves=True)
def _triangle(b: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal, ones = b.known(k, "a diagonal").item() if k else 0, np.ones(fixed(x.dims[-2:]), bool)
    return b.op(
        "SelectV2", (np.triu if upper else np.tril)(ones, diagonal), x, b.constant(0, x.dtype)
    )
