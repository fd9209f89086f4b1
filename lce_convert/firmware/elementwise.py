"""Ops that treat each element alone. Most are written for floats."""

import math
from collections.abc import Sequence

import numpy as np

from lce_convert.firmware import integer_arithmetic
from lce_convert.firmware.program import Program, UnsupportedFormError, width_of
from lce_convert.firmware.syntax import each, each_row, number
from lce_convert.flatbuffer import Operator, Tensor, lce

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
    "FLOOR": "lce_floor(a)",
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
# The function of math.h that an expression calls, which takes flash.
_LIBRARY_CALLS = {
    "FLOOR_MOD": "fmodf",
    "CEIL": "ceilf",
    "ROUND": "rintf",
    "SQRT": "sqrtf",
    "RSQRT": "sqrtf",
    "POW": "powf",
    "EXP": "expf",
    "LOG": "logf",
    "ELU": "expm1f",
    "LOGISTIC": "expf",
    "TANH": "tanhf",
}
# These hold only for a positive divisor.
INTEGER_DIVISIONS = {"FLOOR_DIV": "a / b - (a % b < 0)", "FLOOR_MOD": "a % b + (a % b < 0 ? b : 0)"}
_FLAT = "(lines.first + i)"


def elementwise(program: Program, op: Operator) -> None:
    y = op.output
    if op.code == "SELECT" and op.input(0).shape not in ((), y.shape):
        raise UnsupportedFormError("by whole rows")
    expression, function = _expression(op)
    operands = dict(zip("abc", op.operands, strict=False))
    elements = _begin(program, op, operands)
    if integer_arithmetic.is_in_integers(op):
        program.use("fixed_point.h")
        if y.quantization:
            result = integer_arithmetic.result_of(program, op)
        else:
            result = expression
            elements = {k: integer_arithmetic.compared(elements[k], x) for k, x in operands.items()}
        lines = [f"const int32_t {letter} = {element};" for letter, element in elements.items()]
    else:
        program.use("clamp.h")
        lines = [_operand(program, k, x, elements[k]) for k, x in operands.items()]
        if function:
            program.call(function)
        result = _stored(y, expression)
    _end(program, [*lines, f"out[i] = ({program.type_of(y)})({result});"])


def _expression(op: Operator) -> tuple[str, str | None]:
    """The C for an op on `a`, `b` and `c`, and the function of math.h that it calls, if any."""
    if op.code in INTEGER_DIVISIONS and op.output.dtype == "int32":
        if not op.input(1).is_constant or op.input(1).array.min() <= 0:
            raise UnsupportedFormError("by a number that may be zero or negative")
        return INTEGER_DIVISIONS[op.code], None
    if op.code == "FLOOR_DIV" or (op.code == "FLOOR_MOD" and op.output.dtype != "float32"):
        raise UnsupportedFormError(f"on {op.output.dtype}")
    template = EXPRESSIONS[op.code]
    if op.code != "GELU":
        alpha = number(float(getattr(op.options, "alpha", 0)))
        return template.format(alpha=alpha), _LIBRARY_CALLS.get(op.code)
    if getattr(op.options, "approximate", False):
        return template.format(gaussian="tanhf(0.79788456f * (a + 0.044715f * a * a * a))"), "tanhf"
    return template.format(gaussian="erff(a * 0.70710678f)"), "erff"


def encode(program: Program, op: Operator) -> None:
    """Write the step for LceEncode, in which each operation rounds as in the delegate."""
    given = lce.Rounding(*op.input(1).array)
    shift, times, over, offset, low, high = map(number, op.input(1).array[:6])
    element = _begin(program, op, {"a": op.input(0)})["a"]
    place = f"({element} + {shift})"
    if given.divisor == 1:
        place = f"lce_multiply_add({offset}, {place}, {times})"
    else:
        place = f"{place} * {times} / {over} + {offset}"
    program.use("clamp.h")
    if given.rounds_down:
        rounding = "lce_floor"
    else:
        rounding = "rintf"
        program.call(rounding)
    whole = f"{rounding}(lce_clamp({place}, {low}, {high}))"
    _end(program, [f"out[i] = (uint8_t)({whole} - {low});"])


def _begin(program: Program, op: Operator, operands: dict[str, Tensor]) -> dict[str, str]:
    """Start a step, and return each operand's element `i`. A broadcast goes by rows."""
    y = op.output
    is_flat = all(x.size in (1, y.size) for x in operands.values())
    width = 1 if is_flat else width_of(y)
    like = next((x for x in operands.values() if x.size == y.size and not x.is_constant), None)
    program.step_by_lines(op, width=width, like=like)
    elements = {}
    for letter, x in operands.items():
        if x.size == y.size:
            start = f"(row - lines.first) * {width} + " if width > 1 else ""
            elements[letter] = f"{program.lines(x, width)}[{start}i]"
        elif x.size == 1:
            elements[letter] = f"{program.whole(x)}[0]"
        else:
            row = broadcast_place(x.shape[:-1], y.shape[:-1], "row" if width > 1 else _FLAT)
            place = f"({row}) * {width} + i" if width_of(x) > 1 else row
            elements[letter] = f"{program.whole(x)}[{place}]"
    return elements


def _end(program: Program, lines: list[str]) -> None:
    """Finish the step that `_begin` started, with these lines for each element `i`."""
    step = program.steps[-1]
    assert step.width
    if step.width == 1:
        step.body.append(each("i", "lines.count", *lines))
    else:
        step.body.append(each_row(step.width, each("i", step.width, *lines)))


def _operand(program: Program, letter: str, x: Tensor, element: str) -> str:
    """The declaration of `letter` as the real value of an operand's element."""
    if x.dtype == "float16":
        program.use("half.h")
        return f"const float {letter} = lce_half((uint16_t){element});"
    if not x.quantization:
        return f"const {program.type_of(x)} {letter} = {element};"
    scale, zero = x.quantization.scale[0], x.quantization.zero_point[0]
    return f"const float {letter} = (float)({element} - {zero}) * {number(scale)};"


def _stored(y: Tensor, result: str) -> str:
    """The C that turns a real result into an element of `y`."""
    if y.dtype == "float16":
        raise UnsupportedFormError("to float16")
    if not y.quantization:
        return f"({result}) != 0" if y.dtype == "bool" and result == "a" else result
    (scale,) = y.quantization.scale
    (zero,) = y.quantization.zero_point
    limits = np.iinfo(y.dtype)
    steps = f"({result}) / {number(scale)}"
    return f"lce_round({steps}, {limits.min - zero}, {limits.max - zero}) + {zero}"


def broadcast_place(own: Sequence[int], wanted: Sequence[int], place: str) -> str:
    """The index into a broadcast operand that goes with this index of the result."""
    sizes = [1] * (len(wanted) - len(own)) + list(own)
    terms = [
        f"{place} / {math.prod(wanted[axis + 1 :])} % {size} * {math.prod(sizes[axis + 1 :])}"
        for axis, size in enumerate(sizes)
        if size > 1
    ]
    return " + ".join(terms) or "0"
