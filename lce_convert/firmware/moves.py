"""Ops that only move elements. NumPy's views say from where to where."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.firmware.fixed_point import zero_of
from lce_convert.firmware.program import Program, UnsupportedFormError, width_of
from lce_convert.firmware.syntax import Initializer, braces, each, each_row, loop, number
from lce_convert.firmware.weights import element
from lce_convert.flatbuffer import Operator, Tensor

COPIES = traits.PADS | traits.JOINS | traits.SPLITS | traits.SLICES | traits.SHUFFLES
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
    step = program.step(op, "copy.h")
    y = op.output
    program.type_of(y)  # This refuses a type that C lacks.
    if op.code.startswith("PAD"):
        fill = number(op.input(2).array.item() if op.operands[2:] else zero_of(y))
        step.body.append(each("i", y.size, f"{program.name(y)}[i] = {fill};"))
    blank = {t: np.empty(t.shape, t.dtype) for t in (*data, *op.outputs)}
    for (x, source), (y, target) in _parts(op, data, blank):
        spans = program.define("lce_span", braces(*_spans(source, target)), is_array=True)
        reads = f"(const char *){program.whole(x)} + {source.ctypes.data - blank[x].ctypes.data}"
        writes = f"(char *){program.name(y)} + {target.ctypes.data - blank[y].ctypes.data}"
        step.body.append(f"lce_copy({spans}, {reads}, {writes});")


def copied(op: Operator) -> list[Array]:
    """The results of a copy whose operands are all constants."""
    arrays = {t: t.array for t in _data_of(op)}
    arrays |= {y: np.zeros(y.shape, y.dtype) for y in op.outputs}
    for (_, source), (_, target) in _parts(op, _data_of(op), arrays):
        target[...] = source
    return [arrays[y] for y in op.outputs]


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


Part = tuple[Tensor, Array]


def _parts(
    op: Operator, data: list[Tensor], blank: dict[Tensor, Array]
) -> Iterator[tuple[Part, Part]]:
    """Each view that an op reads and the view that it is copied to, each with its tensor."""
    x, y = data[0], op.output
    source, target = blank[x], blank[y]
    given = [t.array for t in op.operands if t not in data]
    if op.code in traits.JOINS:
        for part, place in zip(data, _places(target, data, op.options.axis), strict=True):
            yield (part, blank[part].reshape(place.shape)), (y, place)
        return
    if op.code in traits.SPLITS:
        axis = given[-1].item() if given else op.options.axis
        for part, place in zip(op.outputs, _places(source, op.outputs, axis), strict=True):
            yield (x, place), (part, blank[part].reshape(place.shape))
        return
    if op.code.startswith("PAD"):
        target = target[_box(given[0][:, 0], x.shape)]
    elif op.code == "SLICE":
        source = source[_box(given[0], y.shape)]
    elif op.code == "STRIDED_SLICE":
        source = source[_index(op.options, *given)]
    elif op.code == "TRANSPOSE":
        source = source.transpose(given[0])
    elif op.code == "DEPTH_TO_SPACE":
        target = _by_blocks(target, op.options.blockSize)
        source = source.reshape(target.shape)
    elif op.code == "SPACE_TO_DEPTH":
        source = _by_blocks(source, op.options.blockSize)
    yield (x, source), (y, target.reshape(source.shape))


def _places(whole: Array, parts: list[Tensor], axis: int) -> list[Array]:
    ends = np.cumsum([part.size for part in parts]) * whole.shape[axis] // whole.size
    return np.split(whole, ends[:-1], axis)


def _box(corner: Array, shape: tuple[int, ...]) -> tuple[slice, ...]:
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


def _spans(source: Array, target: Array) -> list[Initializer]:
    """The `lce_span`s that copy one view to another, with contiguous axes merged into one run."""
    spans = [s for s in zip(source.shape, source.strides, target.strides, strict=True) if s[0] != 1]
    run = source.itemsize
    while spans and spans[-1][1:] == (run, run):
        run *= spans.pop()[0]
    return [braces(*span) for span in (*spans, (run, 0, 0))]
