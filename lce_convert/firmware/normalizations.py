"""Softmax, its logarithm and L2 normalization, a row at a time."""

import numpy as np

from lce_convert.firmware import fixed_point as fixed
from lce_convert.firmware.fixed_point import Multiplier, has_codes, is_int8, scale_of, zero_of
from lce_convert.firmware.program import Program, UnsupportedFormError, width_of
from lce_convert.firmware.syntax import braces, each_row, number
from lce_convert.firmware.tables import interpolation_table
from lce_convert.flatbuffer import Operator

# The scale and the zero point that the result must have in int8.
NORMALIZATIONS = {
    "SOFTMAX": (1 / 256, -128),
    "LOG_SOFTMAX": (1 / 16, 127),
    "L2_NORMALIZATION": (1 / 128, 0),
}
_WHOLE_BITS = 5  # of the distance from the largest input
_MOST_SCORES = 4095  # whose exponentials can be added in 32 bits


def is_in_integers(op: Operator) -> bool:
    x, y = op.input(0), op.output
    fits = width_of(x) <= _MOST_SCORES and getattr(op.options, "beta", 1) > 0
    if op.code == "SOFTMAX" and x.dtype == "int16" and has_codes(x, y):
        return fits and (float(scale_of(y)), zero_of(y)) == (2.0**-15, 0)
    return is_int8(x, y) and fits and (float(scale_of(y)), zero_of(y)) == NORMALIZATIONS[op.code]


def normalization(program: Program, op: Operator) -> None:
    x, width = op.input(0), width_of(op.output)
    if x.dtype != "float32" and not is_in_integers(op):
        raise UnsupportedFormError(f"on {x.dtype}")
    kernel = op.code.lower() + (f"_{x.dtype}" if x.quantization else "")
    step = program.step_by_lines(op, f"{kernel}.h", width=width, like=x)
    given = [f"{program.lines(x, width)} + (row - lines.first) * {width}", str(width)]
    if is_int8(x):
        if op.code == "L2_NORMALIZATION":
            given = [str(zero_of(x)), *given]
        else:
            given = [*_exponentials(program, op), *given]
    elif x.dtype == "int16":
        given = [_softmax_tables(program, op), *given]
    elif op.code == "SOFTMAX":
        given.append(number(float(op.options.beta)))
    step.body.append(each_row(width, f"lce_{kernel}({', '.join(given)}, out);"))


def _softmax_tables(program: Program, op: Operator) -> str:
    exponential = interpolation_table(np.exp, 10 / 65535, 32767)
    reciprocal = interpolation_table(lambda x: 1 / (1 + x), 1 / 65535, -32768)
    scale = Multiplier.of(float(scale_of(op.input(0))) * op.options.beta / (10 / 65535))
    fields = braces(program.array(exponential), program.array(reciprocal), *scale)
    return f"&{program.define('lce_softmax_tables', fields)}"


def _exponentials(program: Program, op: Operator) -> list[str]:
    """Define the tables of a softmax in int8, and return them as its kernel's first arguments."""
    unit = 1 << 31 - _WHOLE_BITS
    real = getattr(op.options, "beta", 1) * float(scale_of(op.input(0))) * unit
    scale = Multiplier.of(min(real, (1 << 30) - 1))
    radius = ((1 << _WHOLE_BITS) - 1) * unit >> max(-scale.shift, 0)
    scaled = [scale.times(-below) for below in range(min(radius, 255) + 1)]
    values = program.integers(np.array([fixed.exponential(x, _WHOLE_BITS) for x in scaled]))
    table = f"&{program.define('lce_exponentials', braces(values, len(scaled)))}"
    if op.code == "SOFTMAX":
        return [table]
    back = Multiplier.of(2.0 ** (31 + scale.shift) / scale.value)
    return [table, program.integers(np.array(scaled)), *map(str, back)]
