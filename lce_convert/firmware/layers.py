"""Dense layers, convolutions, pools and reductions, in float and in int8."""

import math
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array, pack_fields
from lce_convert.firmware.program import Program, RefusedError, width_of
from lce_convert.firmware.spelling import braces, number
from lce_convert.firmware.weights import encoding_of
from lce_convert.flatbuffer import Operator, Tensor, lce
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.quantization import Kind, kind_of

REDUCTIONS = {"SUM": "LCE_SUM", "MEAN": "LCE_MEAN", "REDUCE_MAX": "LCE_MAX"}
POOLS = {"AVERAGE_POOL_2D": "LCE_MEAN", "MAX_POOL_2D": "LCE_MAX"}
NORMALIZATIONS = ("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
# By the type of the input and of the weights: the file, and the function in it.
_DOTS = {
    ("float32", "float32"): ("f32_f32", "f32_f32"),
    ("float32", "int8"): ("f32_s8", "f32_s8"),
    ("float32", "uint8"): ("palette", "f32_palette"),
    ("int8", "int8"): ("s8_s8", "s8_s8"),
    ("int8", "uint8"): ("palette", "s8_palette"),
}


def axes(op: Operator, window: Any, strides: Any, rates: Any, padding: int) -> list[str]:
    """The `lce_axis` of the rows and of the columns."""
    found = []
    for axis, (taps, stride, rate) in enumerate(zip(window, strides, rates, strict=True), 1):
        size = op.input(0).shape[axis]
        before = lce.same_padding(size, (taps - 1) * rate + 1, stride)[0] * (padding == lce.SAME)
        found.append(braces(size, taps, stride, rate, before, op.output.shape[axis]))
    return found


def layer(program: Program, op: Operator) -> None:
    x, w, units = op.input(0), op.input(1), width_of(op.output)
    if not (w.is_constant or w.encoding) or not all(b.is_constant for b in op.operands[2:]):
        raise RefusedError("with weights that are not constant")
    is_depthwise, item = op.code == "DEPTHWISE_CONV_2D", np.dtype(x.dtype).itemsize
    coded = _coded(w, len(w.shape) - 1 if is_depthwise else 0)
    zero = x.quantization.zero_point[0] if x.quantization else 0
    if (kind := (x.dtype, coded.codes.dtype.name)) not in _DOTS:
        raise RefusedError(f"on {x.dtype}, with these weights")
    file, dot = _DOTS[kind]
    step = program.step(op, f"firmware/dot_{file}.h", width=units)
    rows = coded.codes.reshape(-1, units).T if is_depthwise else coded.codes.reshape(units, -1)
    channels = w.shape[1] if op.code == "FULLY_CONNECTED" else width_of(x)
    taps, own = math.prod(w.shape[1:-1]), 1 if is_depthwise else w.shape[-1]
    runs, stride = (1, 1) if own == channels else (1, channels) if own == 1 else (taps, 1)
    scale = coded.scale
    if scale is not None:
        scale = np.broadcast_to(
            scale.ravel() * (x.quantization.scale[0] if x.quantization else 1), units
        )
    described = braces(
        weights=weights(program, coded, rows, zero),
        groups=channels // own,
        group_units=units * own // channels,
        groups_apart=own * item,
        runs=runs,
        runs_apart=channels * item,
        stride=stride,
        count=rows.shape[1] // runs,
        scale=program.floats(scale),
        bias=program.floats(_bias(op, scale)),
    )
    placed = None if op.code == "FULLY_CONNECTED" else _placed(op, w.shape[1:3])
    if placed is None or (taps == 1 and x.shape[:-1] == op.output.shape[:-1]):
        patch = f"{program.rows(x, channels)}(row)"
    else:
        program.kernels["firmware/window.h"] = None
        patch = program.scratch(x.dtype, taps * channels)
        window = program.define("lce_window", placed)
        step.body.append(
            f"lce_gather(&{window}, {program.whole(x)}, {channels * item}, {zero}, row, {patch});"
        )
    name = program.define("lce_layer", described)
    step.body.append(f"lce_multiply(lce_dot_{dot}, &{name}, {patch}, out);")


def weights(program: Program, coded: Encoding, rows: Array, zero: int = 0) -> str:
    if coded.values is None:
        return braces(codes=program.array(rows), zero=zero)
    return braces(
        codes=program.array(pack_fields(rows, coded.bits)),
        values=program.floats(coded.values),
        values_apart=coded.values.shape[1] * (len(coded.values) > 1),
        bits=coded.bits,
        zero=zero,
    )


def pool(program: Program, op: Operator) -> None:
    given, width = op.options, width_of(op.output)
    step = program.step(op, "firmware/pool.h", width=width)
    once = given.filterHeight <= given.strideH and given.filterWidth <= given.strideW
    rows = program.rows(op.input(0), width, once=once)
    window = program.define("lce_window", _placed(op, (given.filterHeight, given.filterWidth)))
    step.body.append(f"lce_pool_pixel({POOLS[op.code]}, {rows}, {width}, &{window}, row, out);")


def reduction(program: Program, op: Operator) -> None:
    x, named = _floats_of(op), np.ravel(op.input(1).array)
    reduced = sorted({int(axis) % len(x.shape) for axis in named if x.shape[axis] > 1}) or [0]
    count = math.prod(x.shape[reduced[0] : reduced[-1] + 1]) if x.size > op.output.size else 1
    if count * op.output.size != x.size:
        raise RefusedError("over axes that do not follow each other")
    after = x.shape[reduced[-1] + 1 :] if count > 1 else x.shape
    width, apart = math.prod(after[-1:]), math.prod(after[:-1])
    step = program.step(op, "firmware/reduce.h", width=width)
    rows = program.rows(x, width)
    step.body.append(
        f"lce_reduce({REDUCTIONS[op.code]}, {rows}, {width}, {count}, {apart}, row, out);"
    )


def normalization(program: Program, op: Operator) -> None:
    kernel, width = op.code.lower(), width_of(op.output)
    step = program.step(op, f"firmware/{kernel}.h", width=width)
    rows = program.rows(_floats_of(op), width)
    beta = f"{number(op.options.beta)}, " if op.code == "SOFTMAX" else ""
    step.body.append(f"lce_{kernel}({rows}(row), {width}, {beta}out);")


def largest(program: Program, op: Operator) -> None:
    x = _floats_of(op)
    if op.input(1).array.item() % len(x.shape) != len(x.shape) - 1:
        raise RefusedError("along any axis but the last")
    step = program.step(op, "firmware/largest.h", width=1)
    place = f"lce_largest({program.rows(x, width_of(x))}(row), {width_of(x)})"
    step.body.append(f"*out = ({program.type_of(op.output)}){place};")


def _floats_of(op: Operator) -> Tensor:
    if op.input(0).dtype != "float32" or not all(t.is_constant for t in op.operands[1:]):
        raise RefusedError(f"on {op.input(0).dtype}, or along an axis that is computed")
    return op.input(0)


def _coded(w: Tensor, axis: int) -> Encoding:
    """The runtimes disagree on a layer's own kernel if it has zero points or other channels."""
    if kind_of(w) is Kind.UNKNOWN:
        raise RefusedError(f"on a tensor {Kind.UNKNOWN.value}")
    coded = (w.encoding or encoding_of(w)).without_zero()
    if w.quantization and (any(w.quantization.zero_point) or not coded.goes_by(axis)):
        raise RefusedError("with zero points in its weights, or scales along another axis")
    return coded if coded.goes_by(axis) else Encoding(w.shape, coded.real())


def _bias(op: Operator, scale: Array | None) -> Array | None:
    """An integer bias is added to the integer sum, whatever scale it claims."""
    if not op.operands[2:] or not (bias := op.operands[2].array).any():
        return None
    return np.asarray(bias * scale if bias.dtype.kind == "i" and scale is not None else bias)


def _placed(op: Operator, size: Any) -> str:
    """The initializer of its `lce_window`."""
    given = op.options
    rates = getattr(given, "dilationHFactor", 1), getattr(given, "dilationWFactor", 1)
    return braces(*axes(op, size, (given.strideH, given.strideW), rates, given.padding))
