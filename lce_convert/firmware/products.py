"""BATCH_MATMUL and LceBmatmul, whose operands may both be computed."""

from dataclasses import replace

from lce_convert.firmware.elementwise import broadcast_place
from lce_convert.firmware.fixed_point import is_int8, scale_of, zero_of
from lce_convert.firmware.integer_layers import multipliers
from lce_convert.firmware.program import Program, UnsupportedFormError
from lce_convert.firmware.syntax import block, each_row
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
    (height, width), depth = y.shape[-2:], a.shape[-1 - op.options.adjX]
    step = program.step_by_lines(op, "fixed_point.h", width=width)
    first, second = (broadcast_place(t.shape[:-2], y.shape[:-2], f"row / {height}") for t in (a, b))
    across = (
        f"k * {height} + row % {height}" if op.options.adjX else f"row % {height} * {depth} + k"
    )
    down = f"i * {depth} + k" if op.options.adjY else f"k * {width} + i"
    left = element(program, a, f"({first}) * {height * depth} + {across}")
    right = element(program, b, f"({second}) * {width * depth} + {down}")
    kind, total, result = "float", f"lce_multiply_add(sum, {left}, {right})", "sum"
    if not is_float:
        (scale,), zero = multipliers(a, b, scale_of(y), is_dense=True), zero_of(y)
        kind, total = "int32_t", f"sum + ({left} - {zero_of(a)}) * ({right} - {zero_of(b)})"
        result = f"(int8_t)(lce_limited({scale.in_c('sum')}, {-128 - zero}, {127 - zero}) + {zero})"
    step.body += each_row(
        width,
        *block(
            f"for (size_t i = 0; i < {width}; i++)",
            f"{kind} sum = 0;",
            f"for (size_t k = 0; k < {depth}; k++) sum = {total};",
            f"out[i] = {result};",
        ),
    )


def sign_product(program: Program, op: Operator) -> None:
    (a, b), y = op.operands, op.output
    (height, width), words = y.shape[-2:], a.shape[-1]
    step = program.step_by_lines(op, "binary_layer.h", width=width)
    first, second = (broadcast_place(t.shape[:-2], y.shape[:-2], f"row / {height}") for t in (a, b))
    left = element(program, a, f"(({first}) * {height} + row % {height}) * {words} + k")
    right = element(program, b, f"(({second}) * {width} + i) * {words} + k")
    step.body += each_row(
        width,
        *block(
            f"for (size_t i = 0; i < {width}; i++)",
            "uint32_t differing = 0;",
            f"for (size_t k = 0; k < {words}; k++)",
            f"  differing = lce_add_bits(differing, (uint32_t)({left} ^ {right}));",
            f"out[i] = (float)({lce.options(op)['channels_in']} - 2 * (int32_t)differing);",
        ),
    )
