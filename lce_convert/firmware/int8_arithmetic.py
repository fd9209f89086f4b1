"""Elementwise ops in int8 as C expressions of the codes `a` and `b`, with integers alone."""

import numpy as np

from lce_convert.common import traits
from lce_convert.firmware.fixed_point import Multiplier, code_range, is_int8, scale_of, zero_of
from lce_convert.firmware.program import Program
from lce_convert.firmware.tables import is_a_table, table_of
from lce_convert.flatbuffer import Operator, Tensor

_PAIRS = traits.ARITHMETIC | {"DIV", "SQUARED_DIFFERENCE", "PRELU"}


def is_in_integers(op: Operator) -> bool:
    if op.code in traits.COMPARISONS:
        return is_int8(*op.operands) and all(scale_of(x) < 1 for x in op.operands)
    return is_a_table(op) or (op.code in _PAIRS and is_int8(*op.operands, op.output))


def compared(letter: str, x: Tensor) -> str:
    """The C for an operand of a comparison, on the scale that both operands share."""
    return Multiplier.of(scale_of(x)).in_c(f"({letter} - {zero_of(x)}) * 256")


def result_of(program: Program, op: Operator) -> str:
    if is_a_table(op):
        return _looked_up(program, op)
    low, high = code_range(op.output, getattr(op.options, "fusedActivationFunction", 0))
    zero = zero_of(op.output)
    return f"lce_limited({_steps(program, op)}, {low - zero}, {high - zero}) + {zero}"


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
    bits = 7 if op.code == "SQUARED_DIFFERENCE" else 20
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
