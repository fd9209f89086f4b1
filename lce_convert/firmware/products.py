"""BATCH_MATMUL and LceBmatmul, whose operands may both be computed."""

from dataclasses import replace

from lce_convert.firmware.elementwise import broadcast_place
from lce_convert.firmware.fixed_point import is_int8, scale_of, zero_of
from lce_convert.firmware.integer_layers import multipliers
from lce_convert.firmware.program import Program, UnsupportedFormError
from lce_convert.firmware.syntax import each, each_row
from lce_convert.firmware.weights import element, encoding_of
from lce_convert.flatbuffer import Operator, lce
from lce_convert.flatbuffer.quantization import QuantizationKind, kind_of


def batch_matmul(program: Program, op: Operator) -> None:
    (a, b), y = op.operands, op.output
    if (
        y.dtype == "float32"
        and b.is_constant
        and kind_of(b) not in (QuantizationKind.PLAIN, QuantizationKind.UNKNOWN)
    ):
        b = replace(b, dtype="float32", quantization=None, encoding=encoding_of(b))
    is_float = {a.dtype, b.dtype, y.dtype} == {"float32"}
    if not is_float and not (is_int8(a, b, y) and kind_of(b) is QuantizationKind.PER_TENSOR):
        raise UnsupportedFormError(f"on {a.dtype} and {b.dtype}")
    height, width = y.shape[-2:]
    depth = a.shape[-2] if op.options.adjX else a.shape[-1]
    step = program.step_by_lines(op, "fixed_point.h", width=width)
    first, second = (broadcast_place(t.shape[:-2], y.shape[:-2], f"row / {height}") for t in (a, b))
    across = (
        f"k * {height} + row % {height}" if op.options.adjX else f"row % {height} * {depth} + k"
    )
    down = f"i * {depth} + k" if op.options.adjY else f"k * {width} + i"
    left = element(program, a, f"({first}) * {height * depth} + {across}")
    right = element(program, b, f"({second}) * {width * depth} + {down}")
    if is_float:
        kind = "float"
        total = f"lce_multiply_add(sum, {left}, {right})"
        result = "sum"
    else:
        (scale,) = multipliers(a, b, scale_of(y), is_dense=True)
        zero = zero_of(y)
        kind = "int32_t"
        total = f"sum + ({left} - {zero_of(a)}) * ({right} - {zero_of(b)})"
        result = f"(int8_t)(lce_limited({scale.in_c('sum')}, {-128 - zero}, {127 - zero}) + {zero})"
    each_column = each(
        "i", width, f"{kind} sum = 0;", each("k", depth, f"sum = {total};"), f"out[i] = {result};"
    )
    step.body.append(each_row(width, each_column))


def sign_product(program: Program, op: Operator) -> None:
    (a, b), y = op.operands, op.output
    height, width = y.shape[-2:]
    words = a.shape[-1]
    step = program.step_by_lines(op, "binary_layer.h", width=width)
    first, second = (broadcast_place(t.shape[:-2], y.shape[:-2], f"row / {height}") for t in (a, b))
    left = element(program, a, f"(({first}) * {height} + row % {height}) * {words} + k")
    right = element(program, b, f"(({second}) * {width} + i) * {words} + k")
    each_column = each(
        "i",
        width,
        "uint32_t differing = 0;",
        each("k", words, f"differing = lce_add_bits(differing, (uint32_t)({left} ^ {right}));"),
        f"out[i] = (float)({lce.options(op)['channels_in']} - 2 * (int32_t)differing);",
    )
    step.body.append(each_row(width, each_column))
