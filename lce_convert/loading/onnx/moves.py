"""Ops that only move elements, and those that compute shapes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from lce_convert.common.arrays import Array, element_count
from lce_convert.graph import Value, ops
from lce_convert.loading.onnx.builder import (
    UNPROVEN,
    Builder,
    Narrow,
    RefusedNodeError,
    axis_of,
    fixed,
    translates,
    within_limits,
)
from lce_convert.loading.onnx.open_sizes import Size, product, quotient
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


@translates("Shape", narrow=Narrow.MOVES)
def _shape(b: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    axes = range(len(x.dims))[start:end]
    if None not in x.dims[start:end]:
        return b.constant(x.dims[start:end], "int64")
    return ops.part(b.graph, b.op("Shape", x, out_type="int64"), 0, axes.start, axes.stop)


@translates("Size", narrow=Narrow.MOVES)
def _size(b: Builder, x: Value) -> Value:
    return b.constant(math.prod(fixed(x.dims)), "int64")


@translates("ConstantOfShape")
def _fill(b: Builder, shape: Value, *, value: Array | None = None) -> Value:
    return _expand(b, b.constant(np.float32(0) if value is None else value.reshape(())), shape)


@translates("Range")
def _range(b: Builder, *ends: Value) -> Value:
    start, limit, delta = (b.known(end, "ends").reshape(()) for end in ends)
    count = max(0, math.ceil((float(limit) - float(start)) / float(delta)))
    within_limits([count])
    return b.constant(start + np.arange(count, dtype=start.dtype) * delta)


@translates("Expand", narrow=Narrow.MOVES)
def _expand(b: Builder, x: Value, shape: Value) -> Value:
    given, own = b.shape_in(shape, "a shape"), b.sizes.shape_of(x)
    rank = max(len(given), len(own))
    given, own = [*[1] * (rank - len(given)), *given], [*[1] * (rank - len(own)), *own]
    repeats = list(map(_repeats, own, given))
    x = b.reshape(x, (*[1] * (rank - len(x.dims)), *x.dims))
    if set(repeats) <= {1}:
        return x
    is_open = [not isinstance(count, int) for count in repeats]
    counts = [count if isinstance(count, int) else 0 for count in repeats]
    within_limits([*x.dims, *counts])
    if not any(is_open) and x.is_constant:
        sizes = np.multiply(fixed(x.dims), counts).tolist()
        return b.constant(np.broadcast_to(b.known(x, ""), sizes))
    if not any(is_open):
        return b.op("Tile", x, np.array(counts, np.int32))
    padded = ops.concat(b.graph, [b.constant([1] * rank, "int32"), b.cast(shape, "int32")])
    computed = _sliced(b, padded, {0: slice(-rank, 1 << 31)})
    y = b.op("Tile", x, b.op("SelectV2", np.array(is_open), computed, np.array(counts, np.int32)))
    y.shape = tuple(
        n * count if n and count else None for n, count in zip(x.dims, counts, strict=True)
    )
    b.sizes.declare(y, repeats[is_open.index(True)])
    return y


def _repeats(own: Size, wanted: Size) -> Size:
    """How often an axis is repeated to broadcast it with another."""
    if own == 1:
        return wanted
    if wanted in (1, own) or (isinstance(own, int) and not isinstance(wanted, int)):
        return 1
    if isinstance(own, int):
        raise ValueError(f"an axis of {own} cannot become one of {wanted}")
    raise RefusedNodeError(UNPROVEN)


@translates("Tile", narrow=Narrow.MOVES)
def _tile(b: Builder, x: Value, repeats: Value) -> Value:
    counts = b.known(repeats, "repeats")
    within_limits([*x.dims, *counts.tolist()])
    return b.op("Tile", x, counts.astype(np.int32))


@translates("Reshape", narrow=Narrow.MOVES)
def _reshape(b: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    given, own = b.shape_in(shape, "a shape"), b.sizes.shape_of(x)
    sizes = [own[i] if size == 0 and not allowzero else size for i, size in enumerate(given)]
    if None not in x.dims and all(isinstance(size, int) for size in sizes):
        return b.reshape(x, np.broadcast_to(False, fixed(x.dims)).reshape(sizes).shape)  # type: ignore[arg-type]
    if -1 in sizes:
        rest = sizes.index(-1)
        sizes[rest] = quotient(product(own), product(sizes[:rest] + sizes[rest + 1 :]))
    dims = [size if isinstance(size, int) else None for size in sizes]
    if dims.count(None) != 1 or None not in x.dims:
        raise RefusedNodeError(UNPROVEN)
    if min(size for size in [1, *dims] if size is not None) < 1:
        raise ValueError("a size is out of range")
    return b.reshape(x, dims)


@translates("Flatten", narrow=Narrow.MOVES)
def _flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    if abs(axis) > len(x.dims):
        raise ValueError(f"it has no axis {axis}")
    return b.reshape(x, (element_count(x.dims[:axis]), element_count(x.dims[axis:])))


@translates("Squeeze", narrow=Narrow.MOVES)
def _squeeze(b: Builder, x: Value, given: Value | None = None, *, axes: Ints = None) -> Value:
    listed = b.ints(given or axes, "axes") or [i for i, n in enumerate(fixed(x.dims)) if n == 1]
    dropped = {axis_of(x, axis) for axis in listed}
    if any(x.dims[axis] != 1 for axis in dropped):
        raise RefusedNodeError("along an axis of open size, or of more than one element")
    return b.reshape(x, [size for axis, size in enumerate(x.dims) if axis not in dropped])


@translates("Unsqueeze", narrow=Narrow.MOVES)
def _unsqueeze(b: Builder, x: Value, given: Value | None = None, *, axes: Ints = None) -> Value:
    listed, sizes = b.ints(given or axes, "axes") or [], list(x.dims)
    rank = len(x.dims) + len(listed)
    added = {axis % rank for axis in listed if -rank <= axis < rank}
    if len(added) != len(listed):
        raise ValueError("an axis is out of range, or given twice")
    for axis in sorted(added):
        sizes.insert(axis, 1)
    return b.reshape(x, sizes)


@translates("Transpose", narrow=Narrow.MOVES)
def _transpose(b: Builder, x: Value, *, perm: Ints = None) -> Value:
    order = perm or range(len(x.dims))[::-1]
    if sorted(order) != list(range(len(x.dims))):
        raise ValueError("its order is no permutation of the axes")
    return b.transpose(x, order)


@translates("Concat", narrow=Narrow.MOVES)
def _concatenate(b: Builder, *parts: Value, axis: int) -> Value:
    filled = [part for part in parts if 0 not in part.dims] or parts[:1]
    return b.op("ConcatV2", *filled, axis_of(parts[0], axis)) if filled[1:] else filled[0]


@translates("Split", narrow=Narrow.MOVES)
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
    lengths = b.ints(given or split, "sizes")
    if lengths and (sum(lengths) != size or len(lengths) != b.output_count or min(lengths) < 0):
        raise ValueError(f"the sizes {lengths} do not split {size} into {b.output_count} parts")
    lengths = lengths or [-(-size // b.output_count)] * b.output_count
    ends = np.minimum(np.cumsum([0, *lengths]), size).tolist()
    return tuple(_sliced(b, x, {axis: slice(*pair)}) for pair in itertools.pairwise(ends))


@translates("Slice", narrow=Narrow.MOVES)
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


@translates("Gather", narrow=Narrow.MOVES)
def _gather(b: Builder, x: Value, ids: Value, *, axis: int = 0) -> Value:
    axis = axis_of(x, axis)
    (size,) = fixed(x.dims[axis : axis + 1])
    if ids.is_constant and (((known := b.known(ids, "")) < -size) | (known >= size)).any():
        raise ValueError(f"an index is out of range for an axis of {size}")
    if ids.is_constant and not ids.dims:
        start = int(b.known(ids, "")) % size
        return b.reshape(
            _sliced(b, x, {axis: slice(start, start + 1)}), (*x.dims[:axis], *x.dims[axis + 1 :])
        )
    wrapped = b.op("AddV2", ids, float(size))
    return ops.gather(b.graph, x, b.op("SelectV2", b.op("Less", ids, 0.0), wrapped, ids), axis)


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
    sides = np.zeros((len(x.dims), 2), np.int32)
    listed = b.ints(given or pads, "pads") or []
    along = [axis_of(x, axis) for axis in b.ints(axes, "axes") or range(len(x.dims))]
    within_limits([sum(map(abs, listed))])
    sides[along] = np.reshape(listed, (2, len(along))).T
    cuts = {axis: -np.minimum(both, 0) for axis, both in enumerate(sides) if both.min() < 0}
    x = _sliced(b, x, {axis: slice(int(c[0]), -int(c[1]) or (1 << 31)) for axis, c in cuts.items()})
    if 0 in x.dims:
        raise RefusedNodeError("that cuts off a whole axis")
    sides = np.maximum(sides, 0)
    within_limits([(size or 1) + int(both.sum()) for size, both in zip(x.dims, sides, strict=True)])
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


@translates("DepthToSpace", "SpaceToDepth", narrow=Narrow.MOVES)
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


@translates("Trilu", narrow=Narrow.MOVES)
def _triangle(b: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal, ones = b.known(k, "a diagonal").item() if k else 0, np.ones(fixed(x.dims[-2:]), bool)
    return b.op(
        "SelectV2", (np.triu if upper else np.tril)(ones, diagonal), x, b.constant(0, x.dtype)
    )
