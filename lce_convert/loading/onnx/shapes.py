"""Ops that read a shape, make a tensor of one, or only change one."""

import math
from collections.abc import Sequence

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.graph import Value, ops
from lce_convert.loading.onnx import sizes
from lce_convert.loading.onnx.builder import (
    Builder,
    Ints,
    Narrow,
    RefusedNodeError,
    axis_of,
    fixed,
    translates,
    within_limits,
)
from lce_convert.loading.onnx.sizes import Size, is_fixed, product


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
    return ops.cast(b.graph, b.sizes.vector(b.shape(x)[start:end]), "int64")


@translates("Size", narrow=Narrow.MOVES)
def _size(b: Builder, x: Value) -> Value:
    return b.number(product(b.shape(x)), "int64")


@translates("ConstantOfShape")
def _fill(b: Builder, shape: Value, *, value: Array | None = None) -> Value:
    number = np.zeros((), np.float32) if value is None else value.reshape(())
    wanted = b.shape_in(shape, "a shape")
    within_limits([*filter(is_fixed, wanted)])
    return b.filled(wanted, number, number.dtype.name)


@translates("Range")
def _range(b: Builder, *ends: Value) -> Value:
    if all(end.is_constant for end in ends):
        start, limit, delta = (b.known(end, "").reshape(()) for end in ends)
        count = max(0, math.ceil((float(limit) - float(start)) / float(delta)))
        within_limits([count])
        return b.constant(start + np.arange(count, dtype=start.dtype) * delta)
    if (dtype := ends[0].dtype) == "float32":
        return b.op("Range", *(b.reshape(end, ()) for end in ends))
    first, last, step = (b.shape_in(end, "ends")[0] for end in ends)
    length = sizes.larger(0, -sizes.quotient(first - last, step))
    if step == 1:
        places = b.op("AddV2", b.places(length), b.number(first)) if first else b.places(length)
    else:
        places = b.op("AddV2", b.op("Mul", b.places(length), b.number(step)), b.number(first))
    return b.cast(places, dtype)


@translates("Expand", narrow=Narrow.MOVES)
def _expand(b: Builder, x: Value, shape: Value) -> Value:
    given = b.shape_in(shape, "a shape")
    np.broadcast_shapes(*([n if is_fixed(n) else 1 for n in each] for each in (given, b.shape(x))))
    return expanded(b, x, sizes.broadcast(b.shape(x), given))


def expanded(b: Builder, x: Value, shape: list[Size]) -> Value:
    """The value, broadcast to a shape."""
    own = [*[1] * (len(shape) - len(x.dims)), *b.shape(x)]
    within_limits([*filter(is_fixed, shape)])
    if own == shape:
        return b.reshape(x, own)
    if x.is_constant and all(map(is_fixed, shape)):
        return b.constant(np.broadcast_to(b.known(x, ""), shape))
    counts = [1 if a == c else sizes.quotient(c, a) for a, c in zip(own, shape, strict=True)]
    return b.op("Tile", b.reshape(x, own), b.sizes.vector(counts), shape=shape)


@translates("Tile", narrow=Narrow.MOVES)
def _tile(b: Builder, x: Value, repeats: Value) -> Value:
    counts = b.shape_in(repeats, "repeats")
    within_limits([*x.dims, *filter(is_fixed, counts)])
    shape = [size * count for size, count in zip(b.shape(x), counts, strict=True)]
    return b.op("Tile", x, b.sizes.vector(counts), shape=shape)


@translates("Reshape", narrow=Narrow.MOVES)
def _reshape(b: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    given, own = b.shape_in(shape, "a shape"), b.shape(x)
    wanted = [own[i] if size == 0 and not allowzero else size for i, size in enumerate(given)]
    if None not in x.dims and all(map(is_fixed, wanted)):
        return b.reshape(x, np.broadcast_to(False, own).reshape(wanted).shape)
    if any(size < 1 and size != -1 for size in filter(is_fixed, wanted)) or wanted.count(-1) > 1:
        raise ValueError("a size is out of range")
    if sum(not is_fixed(size) or size == -1 for size in wanted) == 1:
        return b.reshape(x, [size if sizes.is_at_least(size, 0) else None for size in wanted])
    if all(size == -1 or sizes.is_at_least(size, 0) for size in wanted):
        return b.reshape(x, [None if size == -1 else size for size in wanted])
    return _reshaped_while_running(b, x, wanted, copies_for_zero=not allowzero)


def _reshaped_while_running(
    b: Builder, x: Value, wanted: list[Size], *, copies_for_zero: bool
) -> Value:
    """A reshape whose sizes may turn out to be 0 or -1, which have a meaning of their own."""
    target = b.sizes.vector(wanted)
    if copies_for_zero:
        own = [*b.shape(x), *[0] * len(wanted)][: len(wanted)]
        target = b.op("SelectV2", b.op("Equal", target, 0.0), b.sizes.vector(own), target)
    shape = [size if sizes.is_at_least(size, 0) else None for size in wanted]
    return b.op("Reshape", x, target, shape=shape)


@translates("Flatten", narrow=Narrow.MOVES)
def _flatten(b: Builder, x: Value, *, axis: int = 1) -> Value:
    if abs(axis) > len(x.dims):
        raise ValueError(f"it has no axis {axis}")
    return b.reshape(x, (product(b.shape(x)[:axis]), product(b.shape(x)[axis:])))


@translates("Squeeze", narrow=Narrow.MOVES)
def _squeeze(b: Builder, x: Value, given: Value | None = None, *, axes: Ints = None) -> Value:
    listed = b.ints(given or axes, "axes") or [i for i, n in enumerate(fixed(x.dims)) if n == 1]
    dropped = {axis_of(x, axis) for axis in listed}
    if any(x.dims[axis] not in (1, None) for axis in dropped):
        raise RefusedNodeError("along an axis of more than one element")
    return b.reshape(x, [size for axis, size in enumerate(b.shape(x)) if axis not in dropped])


@translates("Unsqueeze", narrow=Narrow.MOVES)
def _unsqueeze(b: Builder, x: Value, given: Value | None = None, *, axes: Ints = None) -> Value:
    listed, shape = b.ints(given or axes, "axes") or [], b.shape(x)
    rank = len(x.dims) + len(listed)
    added = {axis % rank for axis in listed if -rank <= axis < rank}
    if len(added) != len(listed):
        raise ValueError("an axis is out of range, or given twice")
    for axis in sorted(added):
        shape.insert(axis, 1)
    return b.reshape(x, shape)
