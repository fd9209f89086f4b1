"""Ops whose result takes, along each axis, places of the input that are listed in advance."""

import math

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.firmware.fixed_point import is_int8, zero_of
from lce_convert.firmware.program import Program, UnsupportedFormError, width_of
from lce_convert.firmware.syntax import each_row, loop
from lce_convert.flatbuffer import Operator

SPREAD = "spreading"  # its other operands list the places, with -1 for a zero
PICKS = ("MIRROR_PAD", "RESIZE_NEAREST_NEIGHBOR", "TILE", "REVERSE_V2", SPREAD)
_UNIT = 1024  # of a place between two pixels in int8


def pick(program: Program, op: Operator) -> None:
    _check(op)
    x, width = op.input(0), width_of(op.output)
    *leading, last = _places(op)
    step = program.step_by_lines(op, width=width)
    places = [_along(program, op, axis, own) for axis, own in enumerate(leading)]
    start = " + ".join(f"{p} * {math.prod(x.shape[i + 1 :])}" for i, p in enumerate(places)) or "0"
    column = "i" if np.array_equal(last, np.arange(width)) else f"{program.integers(last)}[i]"
    value = f"{program.whole(x)}[start + {column}]"
    if holes := [f"{p} < 0" for p, own in zip(places, leading, strict=True) if own.min() < 0]:
        value = f"{' || '.join(holes)} ? {zero_of(x)} : {value}"
    each_column = loop(f"int32_t i = 0; i < {width}; i++", f"out[i] = {value};")
    step.body.append(each_row(width, f"const int32_t start = {start};", each_column))


def bilinear(program: Program, op: Operator) -> None:
    _check(op)
    x, width = op.input(0), width_of(op.output)
    if x.dtype != "float32" and not is_int8(x):
        raise UnsupportedFormError(f"on {x.dtype}")
    step = program.step_by_lines(op, width=width)
    kind, one = ("int32_t", _UNIT) if is_int8(x) else ("float", 1)
    image = _along(program, op, 0, np.arange(x.shape[0]))
    lines = [
        f"const {program.type_of(x)} *x = {program.whole(x)} + {image} * {x.size // x.shape[0]};"
    ]
    for axis, name in ((1, "y"), (2, "x")):
        low, high, share = (_along(program, op, axis, each) for each in _neighbours(op, axis))
        apart = math.prod(x.shape[axis + 1 :])
        lines.append(f"const int32_t {name}0 = {low} * {apart}, {name}1 = {high} * {apart};")
        lines.append(f"const {kind} of_{name}1 = {share}, of_{name}0 = {one} - of_{name}1;")
    total = " + ".join(f"x[y{a} + x{b} + i] * of_y{a} * of_x{b}" for b in "01" for a in "01")
    result = (
        f"(int8_t)((sum + (sum > 0 ? 1 : -1) * {_UNIT**2 // 2}) / {_UNIT**2})"
        if is_int8(x)
        else "sum"
    )
    each_channel = loop(
        f"int32_t i = 0; i < {width}; i++", f"const {kind} sum = {total};", f"out[i] = {result};"
    )
    step.body.append(each_row(width, *lines, each_channel))


def _check(op: Operator) -> None:
    if not all(t.is_constant for t in op.operands[1:]):
        raise UnsupportedFormError("with sizes that are computed")
    if op.input(0).quantization != op.output.quantization:
        raise UnsupportedFormError("between different scales")


def _along(program: Program, op: Operator, axis: int, table: Array) -> str:
    """The C for the entry of an axis's table that goes with the result's `row`."""
    index = f"row / {math.prod(op.output.shape[axis + 1 : -1])} % {len(table)}"
    if table.dtype.kind == "f":
        return f"{program.floats(table)}[{index}]"
    is_plain = np.array_equal(table, np.arange(len(table)))
    return f"(int32_t)({index})" if is_plain else f"{program.integers(table)}[{index}]"


def _places(op: Operator) -> list[Array]:
    """For each axis, the places of the input that the result takes."""
    own = [np.arange(size) for size in op.input(0).shape]
    given = op.input(1).array
    if op.code == SPREAD:
        own[1:3] = (t.array for t in op.operands[1:])
    elif op.code == "MIRROR_PAD":
        mode = "symmetric" if op.options.mode else "reflect"
        own = [np.pad(places, pads, mode) for places, pads in zip(own, given, strict=True)]  # type: ignore[call-overload]
    elif op.code == "TILE":
        own = [np.tile(places, count) for places, count in zip(own, given, strict=True)]
    elif op.code == "REVERSE_V2":
        own = [places[:: -1 if i in given % len(own) else 1] for i, places in enumerate(own)]
    else:
        own[1:3] = (_nearest(op, axis) for axis in (1, 2))
    return own


def _sizes(op: Operator, axis: int) -> tuple[int, int]:
    """The two sizes whose ratio is the scale of a resize along an axis."""
    size, wanted = op.input(0).shape[axis], op.output.shape[axis]
    return (size - 1, wanted - 1) if op.options.alignCorners and wanted > 1 else (size, wanted)


def _centres(op: Operator, axis: int) -> Array:
    size, wanted = map(np.float32, _sizes(op, axis))
    steps = np.arange(op.output.shape[axis], dtype=np.float32)
    if op.options.halfPixelCenters:
        steps += np.float32(0.5)
    return np.asarray(steps * (size / wanted))


def _nearest(op: Operator, axis: int) -> Array:
    places = _centres(op, axis).astype(np.float64)
    if op.options.alignCorners:
        places += 0.5
    return np.asarray(np.minimum(np.floor(places), op.input(0).shape[axis] - 1), int)


def _neighbours(op: Operator, axis: int) -> tuple[Array, Array, Array]:
    """The pixels before and after each place, and the share of the second."""
    if is_int8(op.output):
        unit = _UNIT
        size, wanted = _sizes(op, axis)
        scale = (unit * size + wanted // 2) // wanted
        places = np.arange(op.output.shape[axis]) * scale
        if op.options.halfPixelCenters:
            places += scale // 2 - unit // 2
    else:
        unit = 1
        places = _centres(op, axis)
        if op.options.halfPixelCenters:
            places = places - np.float32(0.5)
    last = op.input(0).shape[axis] - 1
    low, high = (np.clip(f(places / unit), 0, last).astype(int) for f in (np.floor, np.ceil))
    return low, high, (places - unit * low).astype(places.dtype)
