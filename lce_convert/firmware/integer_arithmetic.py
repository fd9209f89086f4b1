"""Elementwise ops in int8 or int16 as C expressions of the codes `a` and `b`."""

import math

import numpy as np

from lce_convert.common import traits
from lce_convert.firmware.fixed_point import (
    Multiplier,
    code_range,
    has_codes,
    is_int8,
    scale_of,
    zero_of,
)
from lce_convert.firmware.program import Program, UnsupportedFormError
from lce_convert.firmware.tables import is_a_table, sigmoid_table, table_of
from lce_convert.flatbuffer import Operator, Tensor

_PAIRS = traits.ARITHMETIC | {"DIV", "SQUARED_DIFFERENCE", "PRELU"}
_IN_INT16 = traits.ARITHMETIC | {"RELU", "LEAKY_RELU", "LOGISTIC", "TANH"}


def is_in_integers(op: Operator) -> bool:
    if op.code in traits.COMPARISONS:
        return is_int8(*op.operands) and all(scale_of(x) < 1 for x in op.operands)
    if "int16" in (tensor.dtype for tensor in (*op.operands, op.output)):
        is_a_rescaling = op.code == "QUANTIZE" and has_codes(op.input(0)) and has_codes(op.output)
        return is_a_rescaling or (op.code in _IN_INT16 and has_codes(*op.operands, op.output))
    return is_a_table(op) or (op.code in _PAIRS and is_int8(*op.operands, op.output))


def compared(letter: str, x: Tensor) -> str:
    """The C for an operand of a comparison, on the scale that both operands share."""
    return Multiplier.of(scale_of(x)).in_c(f"((int32_t){letter} - {zero_of(x)}) * 256")


def result_of(program: Program, op: Operator) -> str:
    if is_a_table(op):
        return _looked_up(program, op)
    low, high = code_range(op.output, getattr(op.options, "fusedActivationFunction", 0))
    zero = zero_of(op.output)
    steps = _steps(program, op) if op.operands[1:] else _steps_of_one(program, op)
    return f"lce_limited({steps}, {low - zero}, {high - zero}) + {zero}"


def _steps_of_one(program: Program, op: Operator) -> str:
    """The same as `_steps` for one operand in int16, which has too many codes for a table."""
    x, y, a = op.input(0), op.output, f"(a - {zero_of(op.input(0))})"
    if op.code in ("LOGISTIC", "TANH"):
        program.use("sigmoid_int16.h")
        function = "sigmoid" if op.code == "LOGISTIC" else "tanh"
        return f"lce_{function}_int16({program.array(sigmoid_table())}, {_for_the_table(op)})"
    if op.code == "QUANTIZE":
        return Multiplier.of(float(scale_of(x)) / float(scale_of(y))).in_c(a)
    below = "0"
    if op.code == "LEAKY_RELU":
        alpha = np.float32(op.options.alpha)
        slope = Multiplier.of(scale_of(x) * abs(alpha) / scale_of(y)).in_c(a)
        below = f"-{slope}" if alpha < 0 else slope
    return f"{a} >= 0 ? {Multiplier.of(scale_of(x) / scale_of(y)).in_c(a)} : {below}"


def _for_the_table(op: Operator) -> str:
    """The C for an int16 operand in the units of the sigmoid's table."""
    if zero_of(op.input(0)) or zero_of(op.output) or scale_of(op.output) != 2.0**-15:
        raise UnsupportedFormError("on int16, with these scales")
    scale = float(scale_of(op.input(0)))
    exponent = math.log2(scale) + 12
    if abs(exponent - round(exponent)) < 1e-3 and round(exponent) in (0, int(op.code == "TANH")):
        return f"a * {3 << round(exponent)}"
    factor, shift = scale * 3 * 4096, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = 2 * factor, shift + 1
    return f"(a * {int(factor)} + {1 << shift >> 1}) >> {shift}"


def _looked_up(program: Program, op: Operator) -> str:
    codes = np.arange(256).astype(op.input(0).dtype)
    table = table_of(op, codes).astype(int)
    low, high = table.min(), table.max()
    shift = zero_of(op.output) - zero_of(op.input(0))
    if np.array_equal(table, np.clip(codes.astype(int) + shift, low, high)):
        return f"lce_limited(a + {shift}, {low}, {high})"
    return f"{program.array(table.astype(op.output.dtype))}[(uint8_t)a]"


def _steps(program: Program, op: Operator) -> str:
    """The C for an op's result, in steps from its zero point."""
    a, b = (f"({letter} - {zero_of(x)})" for letter, x in zip("ab", op.operands, strict=True))
    first, second, last = map(scale_of, (*op.operands, op.output))
    if op.code == "DIV":
        program.use("quotient.h")
        value, shift = Multiplier.of(first / (second * last))
        return f"lce_quotient({a}, {b}, {value}, {shift})"
    if op.code in ("MUL", "PRELU"):
        product = Multiplier.of(float(first) * float(second) / float(last)).in_c(f"{a} * {b}")
        kept = Multiplier.of(float(first) / float(last)).in_c(a)
        return product if op.code == "MUL" else f"{a} >= 0 ? {kept} : {product}"
    # The others bring both operands to one finer scale.
    bits = 7 if op.code == "SQUARED_DIFFERENCE" else 15 if op.output.dtype == "int16" else 20
    real = np.float32 if op.code == "SUB" else float
    common = real(2 * max(first, second))
    a, b = (
        f"{x} * {1 << bits - 1}"
        if 2 * scale == common
        else Multiplier.of(real(scale) / common).in_c(f"{x} * {1 << bits}")
        for x, scale in ((a, first), (b, second))
    )
    if op.code == "SQUARED_DIFFERENCE":
        square = f"({a} - {b}) * ({a} - {b})"
        return Multiplier.of(common * common / float(last * (1 << 2 * bits))).in_c(square)
    total = f"{a} {'+' if op.code == 'ADD' else '-'} {b}"
    return Multiplier.of(common / real(last) / (1 << bits)).in_c(total)
