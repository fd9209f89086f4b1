"""Ops that treat each element alone. In int8 they compute in float, and round the result."""

import math
from collections.abc import Sequence

import numpy as np

from lce_convert.firmware.program import Program, RefusedError, width_of
from lce_convert.firmware.spelling import number
from lce_convert.flatbuffer import Operator, Tensor

EXPRESSIONS = {
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE", "CAST"), "a"),
    "ADD": "a + b",
    "SUB": "a - b",
    "MUL": "a * b",
    "DIV": "a / b",
    "NEG": "-a",
    "ABS": "a < 0 ? -a : a",
    "SQUARE": "a * a",
    "SQUARED_DIFFERENCE": "(a - b) * (a - b)",
    "MINIMUM": "a < b ? a : b",
    "MAXIMUM": "a > b ? a : b",
    "LESS": "a < b",
    "LESS_EQUAL": "a <= b",
    "GREATER": "a > b",
    "GREATER_EQUAL": "a >= b",
    "EQUAL": "a == b",
    "NOT_EQUAL": "a != b",
    "POSITIVE": "a > 0",
    "LOGICAL_NOT": "!a",
    "LOGICAL_AND": "a && b",
    "LOGICAL_OR": "a || b",
    "BITWISE_XOR": "(uint32_t)a ^ (uint32_t)b",
    "SELECT": "a ? b : c",
    "SELECT_V2": "a ? b : c",
    "SIGN": "(a > 0) - (a < 0)",
    "FLOOR": "floorf(a)",
    "FLOOR_MOD": "fmodf(a, b) + (fmodf(a, b) != 0 && (a < 0) != (b < 0) ? b : 0)",
    "CEIL": "ceilf(a)",
    "ROUND": "rintf(a)",
    "SQRT": "sqrtf(a)",
    "RSQRT": "1 / sqrtf(a)",
    "POW": "powf(a, b)",
    "EXP": "expf(a)",
    "LOG": "logf(a)",
    "RELU": "a > 0 ? a : 0",
    "RELU6": "lce_clamp(a, 0, 6)",
    "RELU_N1_TO_1": "lce_clamp(a, -1, 1)",
    "RELU_0_TO_1": "lce_clamp(a, 0, 1)",
    "LEAKY_RELU": "a > 0 ? a : a * {alpha}",
    "PRELU": "a >= 0 ? a : a * b",
    "ELU": "a > 0 ? a : expm1f(a)",
    "HARD_SWISH": "a * lce_clamp(a + 3, 0, 6) / 6",
    "LOGISTIC": "1 / (1 + expf(-a))",
    "TANH": "tanhf(a)",
    "GELU": "a * (1 + {gaussian}) / 2",
}
_GAUSSIAN = ("erff(a * 0.70710678f)", "tanhf(0.79788456f * (a + 0.044715f * a * a * a))")


def elementwise(program: Program, op: Operator) -> None:
    y, lines = op.output, []
    if op.code == "SELECT" and op.input(0).shape not in ((), y.shape):
        raise RefusedError("by whole rows")
    if op.code == "FLOOR_MOD" and y.dtype != "float32":
        raise RefusedError(f"on {y.dtype}")
    step = program.step(op, width=width_of(y))
    step.is_cheap = op.code == "DEQUANTIZE"
    for letter, x in zip("abc", op.operands, strict=False):
        row = _row_of(x.shape, y.shape)
        rows = program.rows(x, width_of(x), once=row == "row")
        step.body.append(f"const {program.type_of(program.root(x))} *{letter}s = {rows}({row});")
        lines.append(_operand(program, letter, x, f"{letter}s[{'i' if width_of(x) > 1 else 0}]"))
    result = EXPRESSIONS[op.code].format(
        alpha=number(float(getattr(op.options, "alpha", 0))),
        gaussian=_GAUSSIAN[getattr(op.options, "approximate", False)],
    )
    lines.append(f"out[i] = ({program.type_of(y)})({_stored(y, result)});")
    step.body += [f"for (size_t i = 0; i < {step.width}; i++) {{", *(f"  {x}" for x in lines), "}"]
    if "lce_clamp" in result or y.quantization:
        program.kernels["firmware/clamp.h"] = None


def _operand(program: Program, letter: str, x: Tensor, element: str) -> str:
    if x.dtype == "float16":
        program.kernels["firmware/half.h"] = None
        return f"const float {letter} = lce_half((uint16_t){element});"
    if not x.quantization:
        return f"const {program.type_of(x)} {letter} = {element};"
    scale, zero = x.quantization.scale[0], x.quantization.zero_point[0]
    return f"const float {letter} = (float)({element} - {zero}) * {number(scale)};"


def _stored(y: Tensor, result: str) -> str:
    if y.dtype == "float16":
        raise RefusedError("to float16")
    if not y.quantization:
        return f"({result}) != 0" if y.dtype == "bool" and result == "a" else result
    (scale,), (zero,), limits = y.quantization.scale, y.quantization.zero_point, np.iinfo(y.dtype)
    steps = f"({result}) * {number(1 / scale)}"
    return f"lce_round({steps}, {limits.min - zero}, {limits.max - zero}) + {zero}"


def _row_of(own: Sequence[int], wanted: Sequence[int]) -> str:
    """The row of a broadcast operand that goes with `row` of the result."""
    sizes = list(wanted[:-1])
    leading = [1] * (len(wanted) - max(1, len(own))) + list(own[:-1])
    if leading == sizes:
        return "row"
    terms = [
        f"row / {math.prod(sizes[axis + 1 :])} % {size} * {math.prod(leading[axis + 1 :])}"
        for axis, size in enumerate(leading)
        if size > 1
    ]
    return " + ".join(terms) or "0"
