"""Parts of a tensor, whose bounds may be open sizes."""

import itertools
from typing import Any

from lce_convert.graph import Value
from lce_convert.loading.onnx import sizes
from lce_convert.loading.onnx.builder import (
    Builder,
    Ints,
    Narrow,
    OpenSizeError,
    axis_of,
    translates,
)
from lce_convert.loading.onnx.sizes import Size, is_fixed

END = (1 << 31) - 1  # of any axis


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
    axis, count = axis_of(x, axis), b.output_count
    size, lengths = b.shape(x)[axis], b.shape_in(given or split or (), "sizes")
    if lengths and all(map(is_fixed, [size, *lengths])):
        if sum(lengths) != size or len(lengths) != count or min(lengths) < 0:
            raise ValueError(f"the sizes {lengths} do not split {size} into {count} parts")
    lengths = lengths or [-sizes.quotient(-size, count)] * count
    ends = [0, *itertools.accumulate(lengths[:-1]), END]
    return tuple(sliced(b, x, {axis: slice(*pair)}) for pair in itertools.pairwise(ends))


@translates("Slice", narrow=Narrow.MOVES)
def _slice(
    b: Builder, x: Value, *given: Any, starts: Ints = None, ends: Ints = None, axes: Ints = None
) -> Value:
    first, last, along, steps = [*(given or (starts, ends, axes)), None, None][:4]
    first, last = (b.shape_in(bound or (), "bounds") for bound in (first, last))
    along = b.ints(along, "axes") or range(len(first))
    listed = zip(along, first, last, b.ints(steps, "steps") or [1] * len(first), strict=True)
    return sliced(b, x, {axis_of(x, axis): slice(*bounds) for axis, *bounds in listed})


def sliced(b: Builder, x: Value, parts: dict[int, slice]) -> Value:
    """A part of each of some axes. The bounds may be open sizes."""
    shape, whole = b.shape(x), (1 << len(x.dims)) - 1
    bounds: list[tuple[Size, Size, int]] = [(0, 0, 1)] * len(shape)
    masks = {"begin_mask": whole, "end_mask": whole}
    for axis, part in parts.items():
        start, stop, step, length = _bounds(b, part, shape[axis])
        if (start, step, length) != (0, 1, shape[axis]):
            bounds[axis], shape[axis] = (start, stop or 0, step), length
            masks["begin_mask"] &= ~(1 << axis)
            masks["end_mask"] &= ~((stop is not None) << axis)
    if masks["begin_mask"] == whole:
        return x
    return b.op(
        "StridedSlice", x, *map(b.sizes.vector, zip(*bounds, strict=True)), shape=shape, **masks
    )


def _bounds(b: Builder, part: slice, size: Size) -> tuple[Size, Size | None, int, Size | None]:
    """The start, the stop unless that is the end, the step, and the length if that is proven."""
    start, stop, step = part.start, part.stop, 1 if part.step is None else part.step
    if all(map(is_fixed, (start, stop, size))):
        start, stop, _ = slice(max(start, -size) if step < 0 else start, stop, step).indices(size)
        return start, stop if stop >= 0 else None, step, len(range(start, stop, step))
    start, stop = (max(-END, min(n, END)) if is_fixed(n) else n for n in (start, stop))
    is_to_the_end = stop == (END if step > 0 else -END)
    if step < 0:
        if not (is_to_the_end and start in (-1, END)):
            raise OpenSizeError("backwards through a part of an axis of open size")
        return -1, None, step, -sizes.quotient(size, step)
    first, last = _clamped(start, size), size if is_to_the_end else _clamped(stop, size)
    length = None
    if first is not None and last is not None:
        length = sizes.larger(0, -sizes.quotient(first - last, step))
    return start, None if is_to_the_end else stop, step, length


def _clamped(bound: Size, size: Size) -> Size | None:
    """A bound as a place from the front, or None if its sign is open."""
    if (is_negative := sizes.is_less(bound, 0)) is None:
        return None
    return sizes.larger(size + bound, 0) if is_negative else sizes.smaller(bound, size)


def picked(b: Builder, x: Value, axis: int, index: int) -> Value:
    """What lies at one index of an axis, without that axis."""
    part, shape = sliced(b, x, {axis: slice(index, index + 1 or END)}), b.shape(x)
    return b.reshape(part, (*shape[:axis], *shape[axis + 1 :]))
