"""Ops that only move elements. NumPy's views say from where to where."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.firmware.copies import Part, View, write_copy
from lce_convert.firmware.fixed_point import zero_of
from lce_convert.firmware.program import Program, UnsupportedFormError, width_of
from lce_convert.firmware.syntax import each, each_row, loop, number
from lce_convert.firmware.weights import element
from lce_convert.flatbuffer import Operator, Tensor

COPIES = traits.PADS | traits.JOINS | traits.SLICES | traits.SHUFFLES
COPIES |= {"TRANSPOSE", "COPY"}


def view(program: Program, op: Operator) -> None:
    if op.input(0).size != op.output.size:
        raise UnsupportedFormError("to a type of another size")
    program.views[op.output] = program.root(op.input(0))


def copy(program: Program, op: Operator) -> None:
    data = _data_of(op)
    if not all(t in data or t.is_constant for t in op.operands):
        raise UnsupportedFormError("with sizes that are computed")
    if len({t.quantization for t in (*data, *op.outputs)}) > 1:
        raise UnsupportedFormError("between different scales")
    program.type_of(op.output)  # This refuses a type that C lacks.
    blank = {t: np.empty(t.shape, t.dtype) for t in (*data, op.output)}
    parts = [
        Part(x, View.of(source, blank[x]), View.of(target, blank[op.output]))
        for x, source, target in _parts(op, data, blank)
    ]
    fill = None
    if op.code in traits.PADS:
        fill = number(op.input(2).array.item() if op.operands[2:] else zero_of(op.output))
    write_copy(program, op, parts, fill)


def results_apart(op: Operator) -> Iterator[Operator]:
    """A slice for each result of a split, so that each can be kept for as long as it is needed."""
    x, given = _data_of(op)[0], [t for t in op.operands if t not in _data_of(op)]
    if not all(t.is_constant for t in given):
        raise UnsupportedFormError("with sizes that are computed")
    axis, start = (given[-1].array.item() if given else op.options.axis) % len(x.shape), 0
    for y in op.outputs:
        corner = np.zeros(len(x.shape), np.int32)
        corner[axis], length = start, y.size * x.shape[axis] // x.size
        sizes = np.array([*x.shape[:axis], length, *x.shape[axis + 1 :]], np.int32)
        yield Operator("SLICE", [x, Tensor.of(corner), Tensor.of(sizes)], [y], layer=op.layer)
        start += length


def gather(program: Program, op: Operator) -> None:
    """Write the step of a lookup. An id out of range gives zeros, since C has nobody to tell."""
    is_lookup = op.code == "EMBEDDING_LOOKUP"
    table, ids = op.operands[::-1] if is_lookup else op.operands
    if table.quantization != op.output.quantization or (not is_lookup and op.options.batchDims):
        raise UnsupportedFormError("by batches, or between different scales")
    axis = 0 if is_lookup else op.options.axis % len(table.shape)
    width = math.prod(table.shape[axis + 1 :])
    count = table.shape[axis]
    step = program.step_by_lines(op, width=width)
    value = element(program, table, f"(row / {ids.size} * {count} + (size_t)id) * {width} + i")
    each_id = each_row(
        width,
        f"const int64_t id = {program.whole(ids)}[row % {ids.size}];",
        f"memset(out, 0, {width} * sizeof *out);",
        loop(f"size_t i = 0; id >= 0 && id < {count} && i < {width}; i++", f"out[i] = {value};"),
    )
    step.body.append(each_id)


def decode(program: Program, op: Operator) -> None:
    """Write a step that decodes weights for an op that cannot read them as they are stored."""
    width = width_of(op.output)
    step = program.step_by_lines(op, width=width)
    value = element(program, op.input(0), f"row * {width} + i")
    step.body.append(each_row(width, each("i", width, f"out[i] = {value};")))


def _data_of(op: Operator) -> list[Tensor]:
    """The operands whose elements an op moves."""
    if op.code in traits.JOINS:
        return op.operands
    return [op.input(1 if op.code == "SPLIT" else 0)]


def _parts(
    op: Operator, data: list[Tensor], blank: dict[Tensor, Array]
) -> Iterator[tuple[Tensor, Array, Array]]:
    """Each tensor that an op reads, with the view of it and the view that this is copied to."""
    x, y = data[0], op.output
    source, target = blank[x], blank[y]
    given = [t.array for t in op.operands if t not in data]
    if op.code in traits.JOINS:
        for part, place in zip(data, _places(target, data, op.options.axis), strict=True):
            yield part, blank[part].reshape(place.shape), place
        return
    if op.code.startswith("PAD"):
        target = target[_box(given[0][:, 0], x.shape)]
    elif op.code in traits.SLICES:
        source = sliced(op, source)
    elif op.code == "TRANSPOSE":
        source = source.transpose(given[0])
    elif op.code == "DEPTH_TO_SPACE":
        target = _by_blocks(target, op.options.blockSize)
        source = source.reshape(target.shape)
    elif op.code == "SPACE_TO_DEPTH":
        source = _by_blocks(source, op.options.blockSize)
    yield x, source, target.reshape(source.shape)


def sliced(op: Operator, x: Array) -> Array:
    """The view that a slice with constant bounds takes."""
    given = [t.array for t in op.operands[1:]]
    if op.code == "SLICE":
        return x[_box(given[0], np.where(given[1] < 0, x.shape, given[1]))]
    return np.asarray(x[_index(op.options, *given)])


def _places(whole: Array, parts: list[Tensor], axis: int) -> list[Array]:
    ends = np.cumsum([part.size for part in parts]) * whole.shape[axis] // whole.size
    return np.split(whole, ends[:-1], axis)


def _box(corner: Array, shape: Any) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(corner, shape, strict=True))


def _by_blocks(image: Array, block: int) -> Array:
    count, height, width, channels = image.shape
    tiled = image.reshape(count, height // block, block, width // block, block, channels)
    return tiled.transpose(0, 1, 3, 2, 4, 5)


def _index(masks: Any, begins: Array, ends: Array, strides: Array) -> tuple[Any, ...]:
    """NumPy's index for a strided slice, up to the result's axes of one element."""
    index: list[Any] = []
    ellipsis, shrunk, new = masks.ellipsisMask, masks.shrinkAxisMask, masks.newAxisMask
    if (ellipsis | shrunk) & new or ellipsis & shrunk:
        raise UnsupportedFormError("with masks that contradict each other")
    for axis, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        if ellipsis >> axis & 1:
            index.append(...)
        elif shrunk >> axis & 1:
            first = (0 if stride > 0 else -1) if masks.beginMask >> axis & 1 else begin
            index.append(slice(first, first + 1 or None))
        elif not new >> axis & 1:
            start = None if masks.beginMask >> axis & 1 else begin
            stop = None if masks.endMask >> axis & 1 else end
            index.append(slice(start, stop, stride))
    return tuple(index)
