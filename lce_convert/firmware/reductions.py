"""Pools, sums, means and maxima, of floats, of int8 and of bits."""

import math
from dataclasses import dataclass

import numpy as np

from lce_convert.firmware.fixed_point import Multiplier, code_range, is_int8, scale_of, zero_of
from lce_convert.firmware.program import Program, UnsupportedFormError, width_of
from lce_convert.firmware.syntax import TYPES, block, each_pixel, each_row
from lce_convert.firmware.windows import Window
from lce_convert.flatbuffer import Operator, lce

POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
REDUCTIONS = ("SUM", "MEAN", "REDUCE_MAX")


@dataclass(frozen=True)
class Fold:
    dtype: str  # of `total`
    start: str
    combined: str  # from `total` and the element `a`
    result: str = "total"  # which may use `count`


def is_in_integers(op: Operator) -> bool:
    """The runtimes do not rescale a pool or a maximum."""
    x, y = op.input(0), op.output
    return is_int8(x, y) and (op.code in ("SUM", "MEAN") or x.quantization == y.quantization)


def pool(program: Program, op: Operator) -> None:
    if op.code == lce.POOL:
        window = Window.of_custom(op, [lce.options(op)[f"filter_{side}"] for side in lce.SIDES])
    else:
        window = Window.of_builtin(op, (op.options.filterHeight, op.options.filterWidth))
    rows, columns, channels = window.rows, window.columns, width_of(op.output)
    if window.is_plain and (rows.window, columns.window) == (rows.input, columns.input):
        _reduce(program, op, window.taps, channels)
        return
    step, x = program.step_by_window(op, window)
    fold, kind = _fold(program, op, window.taps), program.type_of(program.root(op.input(0)))
    ys, xs = "lce_covered(&band.window.rows, at.y)", "lce_covered(&band.window.columns, at.x)"
    if window.is_plain:
        ys, xs = f"{{0, {rows.window}}}", f"{{0, {columns.window}}}"
    corner = f"lce_pixel_at(&band.window, {x}, at.y + (int32_t)ys.first, at.x + (int32_t)xs.first)"
    unrolled = "LCE_UNROLLED " if window.is_plain and window.taps <= 9 else ""
    wide = TYPES[fold.dtype]
    each_tap = block(
        f"{unrolled}for (size_t x = 0; x < xs.count; x++)",
        f"const {wide} a = ({wide})corner[(y * {columns.input} + x) * {channels} + i];",
        f"total = {fold.combined};",
    )
    result = fold.result.format(count="(int32_t)(ys.count * xs.count)")
    each_channel = block(
        f"for (size_t i = 0; i < {channels}; i++)",
        f"{wide} total = {fold.start};",
        *block(f"{unrolled}for (size_t y = 0; y < ys.count; y++)", *each_tap),
        f"*out++ = ({program.type_of(op.output)})({result});",
    )
    step.body += each_pixel(
        f"const lce_range ys = {ys}, xs = {xs};",
        f"const {kind} *corner = (const {kind} *)(const void *){corner};",
        *each_channel,
    )


def reduction(program: Program, op: Operator) -> None:
    x = op.input(0)
    if not op.input(1).is_constant:
        raise UnsupportedFormError("along an axis that is computed")
    named = {int(axis) % len(x.shape) for axis in np.ravel(op.input(1).array) if x.shape[axis] > 1}
    first, last = (min(named), max(named) + 1) if named else (0, 0)
    if (count := math.prod(x.shape[first:last])) * op.output.size != x.size:
        raise UnsupportedFormError("over axes that do not follow each other")
    _reduce(program, op, count, math.prod(x.shape[last:]))


def largest(program: Program, op: Operator) -> None:
    x, width = op.input(0), width_of(op.input(0))
    if not op.input(1).is_constant or (op.input(1).array.item() + 1) % len(x.shape):
        raise UnsupportedFormError("along any axis but the last")
    step = program.step_by_lines(op, width=1, like=x, per=width)
    row = f"{program.lines(x, width)} + (row - lines.first) * {width}"
    step.body += each_row(
        1,
        f"const {program.type_of(x)} *x = {row};",
        "size_t place = 0;",
        f"for (size_t i = 1; i < {width}; i++) place = x[i] > x[place] ? i : place;",
        f"*out = ({program.type_of(op.output)})place;",
    )


def _reduce(program: Program, op: Operator, count: int, width: int) -> None:
    """Write a step that streams its input's lines. `count` of them make one of the result."""
    x, step = op.input(0), program.step(op)
    step.lines, step.at_once = x.size // width, program.pace(x, width)
    fold, inputs = _fold(program, op, count), program.lines(x, width)
    totals, kind = program.scratch(fold.dtype, width, lasts=True), TYPES[fold.dtype]
    result = f"({program.type_of(op.output)})({fold.result.format(count=count)})"
    each = f"for (size_t i = 0; i < {width}; i++)"
    step.body += block(
        "for (size_t row = lines.first; row < lines.first + lines.count; row++)",
        f"{kind} *const totals = {totals};",
        f"if (row % {count} == 0) {each} totals[i] = {fold.start};",
        *block(
            each,
            f"const {kind} total = totals[i], a = ({kind}){inputs}[i];",
            f"totals[i] = {fold.combined};",
        ),
        f"{inputs} += {width};",
        f"if (row % {count} != {count - 1}) continue;",
        *block(
            each,
            f"const {kind} total = totals[i];",
            f"{program.name(op.output)}[row / {count} * {width} + i] = {result};",
        ),
    )


def _fold(program: Program, op: Operator, count: int) -> Fold:
    x, y, is_maximum = op.input(0), op.output, "MAX" in op.code
    if op.code == lce.POOL:  # the maximum is -1 only where every sign is
        return Fold("uint32", "UINT32_MAX", "total & a")
    combined = "a > total ? a : total" if is_maximum else "total + a"
    if x.dtype == "float32":
        result = "total" if is_maximum or op.code == "SUM" else "total / (float){count}"
        return Fold("float32", "-INFINITY" if is_maximum else "0", combined, result)
    if not is_int8(x, y):
        raise UnsupportedFormError(f"on {x.dtype}")
    result = "total" if is_maximum else "(total + (total > 0 ? 1 : -1) * ({count} / 2)) / {count}"
    if op.code in ("SUM", "MEAN"):
        program.use("fixed_point.h")
        value, shift = Multiplier.of(float(scale_of(x)) / float(scale_of(y)))
        bits = min(count.bit_length() - 1, 31 - shift) * (op.code == "MEAN")
        value = (value << bits) // count if op.code == "MEAN" else value
        centred = f"(total - {zero_of(x) * count}) * {1 << max(-shift - bits, 0)}"
        result = f"lce_product({centred}, {value})"
        result = f"lce_shift_right({result}, {shift + bits})" if shift + bits > 0 else result
        result += f" + {zero_of(y)}"
    low, high = code_range(y, getattr(op.options, "fusedActivationFunction", 0))
    return Fold(
        "int32",
        "INT8_MIN" if is_maximum else "0",
        combined,
        f"lce_limited({result}, {low}, {high})",
    )
