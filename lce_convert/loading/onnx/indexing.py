"""Ops that read or write at indices. Each becomes a gather of rows."""

import itertools
from typing import Literal

import numpy as np

from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import Builder, Narrow, axis_of, translates
from lce_convert.loading.onnx.sizes import Size, is_fixed, product
from lce_convert.loading.onnx.slices import picked, sliced

Reduction = Literal["none", "add", "mul", "max", "min"]
_MOST_RUNS = 8  # of rows, up to which slices are smaller and faster than a gather
_REDUCTIONS = {
    "add": ("Sum", "AddV2"),
    "mul": ("Prod", "Mul"),
    "max": ("Max", "Maximum"),
    "min": ("Min", "Minimum"),
}


@translates("Gather", narrow=Narrow.MOVES)
def _gather(b: Builder, x: Value, ids: Value, *, axis: int = 0) -> Value:
    axis = axis_of(x, axis)
    wrapped = _from_the_front(b, ids, b.shape(x)[axis])
    if ids.is_constant and not ids.dims:
        return picked(b, x, axis, int(b.known(ids, "")))
    return b.op("GatherV2", x, wrapped, axis)


@translates("GatherElements", narrow=Narrow.MOVES)
def _gather_elements(b: Builder, x: Value, ids: Value, *, axis: int = 0) -> Value:
    rows = _element_rows(b, x, ids, axis_of(x, axis))
    return b.reshape(b.op("GatherV2", b.reshape(x, [None]), rows, 0), b.shape(ids))


@translates("GatherND", narrow=Narrow.MOVES)
def _gather_slices(b: Builder, x: Value, ids: Value, *, batch_dims: int = 0) -> Value:
    rows, rest = _slice_rows(b, x, ids, batch_dims)
    y = b.op("GatherV2", b.reshape(x, (None, product(rest))), rows, 0)
    return b.reshape(y, (*b.shape(ids)[:-1], *rest))


@translates("ScatterElements", "Scatter", narrow=Narrow.MOVES)
def _scatter_elements(
    b: Builder, x: Value, ids: Value, new: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return _scattered(b, x, _element_rows(b, x, ids, axis_of(x, axis)), new, 1, reduction)


@translates("ScatterND", narrow=Narrow.MOVES)
def _scatter_slices(
    b: Builder, x: Value, ids: Value, new: Value, *, reduction: Reduction = "none"
) -> Value:
    rows, rest = _slice_rows(b, x, ids, 0)
    return _scattered(b, x, rows, new, product(rest), reduction)


@translates("NonZero", narrow=Narrow.MOVES)
def _find_nonzero(b: Builder, x: Value) -> Value:
    is_set = x if x.dtype == "bool" else b.op("NotEqual", x, 0.0)
    is_set = is_set if x.dims else b.reshape(is_set, [1])
    if x.is_constant:
        return b.constant(np.nonzero(b.known(is_set, "")), "int64")
    return b.transpose(b.op("Where", is_set), [1, 0])


def _from_the_front(b: Builder, ids: Value, size: Size) -> Value:
    """Indices of which none is negative."""
    if ids.is_constant:
        known = b.known(ids, "")
        if is_fixed(size) and ((known < -size) | (known >= size)).any():
            raise ValueError(f"an index is out of range for an axis of {size}")
        if (known >= 0).all():
            return ids
    wrapped = b.op("AddV2", ids, b.number(size, ids.dtype))
    return b.op("SelectV2", b.op("Less", ids, 0.0), wrapped, ids)


def _row_numbers(b: Builder, indices: list[Value], shape: list[Size]) -> Value:
    """One number for the indices into some axes, as a vector. The indices broadcast."""
    total = indices[0]
    for index, size in zip(indices[1:], shape[1:], strict=True):
        total = b.op("AddV2", b.op("Mul", total, b.number(size)), index)
    return b.reshape(total, [None])


def _element_rows(b: Builder, x: Value, ids: Value, axis: int) -> Value:
    rank = len(ids.dims)
    indices = [b.along(b.places(size), i, rank) for i, size in enumerate(b.shape(ids))]
    indices[axis] = _from_the_front(b, b.cast(ids, "int32"), b.shape(x)[axis])
    return _row_numbers(b, indices, b.shape(x))


def _slice_rows(b: Builder, x: Value, ids: Value, batch_axes: int) -> tuple[Value, list[Size]]:
    """The row of each tuple of indices, and the shape of a row."""
    shape, (*outer, depth) = b.shape(x), b.shape(ids)
    tuples = b.reshape(b.cast(ids, "int32"), (product(outer[:batch_axes]), None, depth))
    sizes = shape[batch_axes:][:depth]
    indices = [_from_the_front(b, picked(b, tuples, 2, k), size) for k, size in enumerate(sizes)]
    if batch_axes:
        count = b.shape(tuples)[0]
        indices, sizes = [b.reshape(b.places(count), (None, 1)), *indices], [count, *sizes]
    return _row_numbers(b, indices, sizes), shape[batch_axes + depth :]


def _scattered(
    b: Builder, x: Value, rows: Value, new: Value, width: Size, reduction: Reduction
) -> Value:
    """The value with some of its rows of this width replaced. The last write to a row wins."""
    old, new = b.reshape(x, (None, width)), b.reshape(new, (*b.shape(rows), width))
    count = b.shape(old)[0]
    if reduction != "none":
        segments, combine = _REDUCTIONS[reduction]
        totals = b.op(f"UnsortedSegment{segments}", new, rows, b.number(count), shape=b.shape(old))
        return b.reshape(b.op(combine, old, totals), b.shape(x))
    if rows.is_constant and is_fixed(count):
        return b.reshape(_with_known_rows(b, old, rows, new), b.shape(x))
    writes = b.places(b.shape(rows)[0])
    last = b.op("UnsortedSegmentMax", writes, rows, b.number(count), shape=[count])
    is_kept = b.op("Less", last, 0.0)
    sources = b.op("SelectV2", is_kept, b.places(count), b.op("AddV2", last, b.number(count)))
    return b.reshape(b.op("GatherV2", b.concat([old, new], 0), sources, 0), b.shape(x))


def _with_known_rows(b: Builder, old: Value, rows: Value, new: Value) -> Value:
    count, written = b.shape(old)[0], b.known(rows, "")
    sources = np.arange(count, dtype=np.int32)
    sources[written] = count + np.arange(len(written))
    ends = np.flatnonzero((np.diff(sources) != 1) | (sources[1:] == count)) + 1
    if len(ends) >= _MOST_RUNS:
        return b.op("GatherV2", b.concat([old, new], 0), sources, 0)
    parts = []
    for start, stop in itertools.pairwise([0, *ends.tolist(), count]):
        first = int(sources[start])
        whole, first = (old, first) if first < count else (new, first - count)
        parts.append(sliced(b, whole, {0: slice(first, first + stop - start)}))
    return b.concat(parts, 0)
