"""Pools, sums, means and maxima, of floats, of integers and of bits."""

import math
from dataclasses import dataclass

import numpy as np

from lce_convert.firmware.fixed_point import Multiplier, code_range, has_codes, scale_of, zero_of
from lce_convert.firmware.program import Program, UnsupportedFormError, width_of
from lce_convert.firmware.syntax import TYPES, block, each, each_pixel, each_row, loop
from lce_convert.firmware.windows import Window
from lce_convert.flatbuffer import Operator, lce

POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
REDUCTIONS = ("SUM", "MEAN", "REDUCE_MAX", "REDUCE_ANY", "REDUCE_ALL")


@dataclass(frozen=True)
class Fold:
    """The C expressions with which a reduction starts, takes in an element, and ends."""

    dtype: str  # of `total`
    start: str
    combined: str  # from `total` and the element `a`
    result: str = "total"  # which may use `count`


def is_in_integers(op: Operator) -> bool:
    """Whether a pool or a reduction runs in integers."""
    # The runtimes do not rescale a pool or a maximum.
    x, y = op.input(0), op.output
    if x.dtype == "bool":
        return True
    return has_codes(x, y) and (op.code in ("SUM", "MEAN") or x.quantization == y.quantization)


def pool(program: Program, op: Operator) -> None:
    if op.code == lce.POOL:
        window = Window.of_custom(op, [lce.options(op)[f"filter_{side}"] for side in lce.SIDES])
    else:
        window = Window.of_builtin(op, (op.options.filterHeight, op.options.filterWidth))
    rows = window.rows
    columns = window.columns
    channels = width_of(op.output)
    if window.is_plain and (rows.window, columns.window) == (rows.input, columns.input):
        _reduce(program, op, window.taps, channels)
        return
    step, x = program.step_by_window(op, window)
    fold = _fold(program, op, window.taps)
    kind = program.type_of(program.root(op.input(0)))
    ys, xs = "lce_covered(&band.window.rows, at.y)", "lce_covered(&band.window.columns, at.x)"
    if window.is_plain:
        ys, xs = f"{{0, {rows.window}}}", f"{{0, {columns.window}}}"
    corner = f"lce_pixel_at(&band.window, {x}, at.y + (int32_t)ys.first, at.x + (int32_t)xs.first)"
    unrolled = window.is_plain and window.taps <= 9
    wide = TYPES[fold.dtype]
    each_tap = each(
        "x",
        "xs.count",
        f"const {wide} a = ({wide})corner[(y * {columns.input} + x) * {channels} + i];",
        f"total = {fold.combined};",
        unrolled=unrolled,
    )
    result = fold.result.format(count="(int32_t)(ys.count * xs.count)")
    each_channel = each(
        "i",
        channels,
        f"{wide} total = {fold.start};",
        each("y", "ys.count", each_tap, unrolled=unrolled),
        f"*out++ = ({program.type_of(op.output)})({result});",
    )
    step.body += each_pixel(
        f"const lce_range ys = {ys}, xs = {xs};",
        f"const {kind} *corner = (const {kind} *)(const void *){corner};",
        each_channel,
    )


def reduction(program: Program, op: Operator) -> None:
    x = op.input(0)
    if not op.input(1).is_constant:
        raise UnsupportedFormError("along an axis that is computed")
    named = {int(axis) % len(x.shape) for axis in np.ravel(op.input(1).array) if x.shape[axis] > 1}
    first, last = (min(named), max(named) + 1) if named else (0, 0)
    count = math.prod(x.shape[first:last])
    if count * op.output.size != x.size:
        raise UnsupportedFormError("over axes that do not follow each other")
    _reduce(program, op, count, math.prod(x.shape[last:]))


def largest(program: Program, op: Operator) -> None:
    x, width = op.input(0), width_of(op.input(0))
    if not op.input(1).is_constant or (op.input(1).array.item() + 1) % len(x.shape):
        raise UnsupportedFormError("along any axis but the last")
    step = program.step_by_lines(op, width=1, like=x, per=width)
    row = f"{program.lines(x, width)} + (row - lines.first) * {width}"
    search = each_row(
        1,
        f"const {program.type_of(x)} *x = {row};",
        "size_t place = 0;",
        loop(f"size_t i = 1; i < {width}; i++", "place = x[i] > x[place] ? i : place;"),
        f"*out = ({program.type_of(op.output)})place;",
    )
    step.body.append(search)


def _reduce(program: Program, op: Operator, count: int, width: int) -> None:
    """Write a step that streams its input's lines. `count` of them make one of the result."""
    x = op.input(0)
    step = program.step(op)
    step.lines = x.size // width
    step.at_once = program.pace(x, width)
    fold = _fold(program, op, count)
    inputs = program.lines(x, width)
    totals = program.accumulator(fold.dtype, width)
    kind = TYPES[fold.dtype]
    result = f"({program.type_of(op.output)})({fold.result.format(count=count)})"
    each_line = loop(
        "size_t row = lines.first; row < lines.first + lines.count; row++",
        f"{kind} *const totals = {totals};",
        block(f"if (row % {count} == 0)", each("i", width, f"totals[i] = {fold.start};")),
        each(
            "i",
            width,
            f"const {kind} total = totals[i], a = ({kind}){inputs}[i];",
            f"totals[i] = {fold.combined};",
        ),
        f"{inputs} += {width};",
        f"if (row % {count} != {count - 1}) continue;",
        each(
            "i",
            width,
            f"const {kind} total = totals[i];",
            f"{program.name(op.output)}[row / {count} * {width} + i] = {result};",
        ),
    )
    step.body.append(each_line)


def _rescaled_total(op: Operator, count: int) -> str:
    """The C that turns the `total` of `count` codes into the code of their sum or mean."""
    x, y = op.input(0), op.output
    value, shift = Multiplier.of(float(scale_of(x)) / float(scale_of(y)))
    if op.code == "MEAN":  # The multiplier also divides by the count.
        bits = min(count.bit_length() - 1, 31 - shift)
        value = (value << bits) // count
        shift += bits
    result = f"lce_product((total - {zero_of(x) * count}) * {1 << max(-shift, 0)}, {value})"
    if shift > 0:
        result = f"lce_shift_right({result}, {shift})"
    return f"{result} + {zero_of(y)}"


def _fold(program: Program, op: Operator, count: int) -> Fold:
    x, y = op.input(0), op.output
    is_maximum = op.code in ("MAX_POOL_2D", "REDUCE_MAX")
    if op.code == lce.POOL:  # the maximum is -1 only where every sign is
        return Fold("uint32", "UINT32_MAX", "total & a")
    if op.code == "REDUCE_ANY":
        return Fold("int32", "0", "total || a")
    if op.code == "REDUCE_ALL":
        return Fold("int32", "1", "total && a")
    combined = "a > total ? a : total" if is_maximum else "total + a"
    if x.dtype == "float32":
        result = "total" if is_maximum or op.code == "SUM" else "total / (float){count}"
        return Fold("float32", "-INFINITY" if is_maximum else "0", combined, result)
    if not has_codes(x, y):
        raise UnsupportedFormError(f"on {x.dtype}")
    result = "total" if is_maximum else "(total + (total > 0 ? 1 : -1) * ({count} / 2)) / {count}"
    if op.code in ("SUM", "MEAN"):
        program.use("fixed_point.h")
        result = _rescaled_total(op, count)
    low, high = code_range(y, getattr(op.options, "fusedActivationFunction", 0))
    return Fold(
        "int32",
        "INT16_MIN" if is_maximum else "0",
        combined,
        f"lce_limited({result}, {low}, {high})",
    )
