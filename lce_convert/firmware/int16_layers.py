"""Layers whose activations are int16, and whose weights are int8."""

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.firmware.fixed_point import code_range, scale_of, zero_of
from lce_convert.firmware.integer_layers import integer_weights, multipliers
from lce_convert.firmware.program import Program, UnsupportedFormError
from lce_convert.firmware.syntax import braces
from lce_convert.firmware.windows import Window
from lce_convert.flatbuffer import Operator
from lce_convert.flatbuffer.encoding import Encoding


def in_int16(
    program: Program, op: Operator, window: Window, coded: Encoding, rows: Array, groups: int
) -> None:
    """Write the step of a layer whose input and result are int16."""
    x, y, biases, (units, depth) = op.input(0), op.output, op.operands[2:], rows.shape
    if zero_of(x) or zero_of(y) or not all(bias.is_constant for bias in biases):
        raise UnsupportedFormError("on int16, with a zero point or with this bias")
    order, fours = np.arange(depth), depth - depth % 4
    order[:fours] = order[:fours].reshape(-1, 4)[:, [0, 2, 1, 3]].ravel()
    numbers = integer_weights(coded, rows).real().astype(np.int8)[:, order]
    factors = multipliers(x, op.input(1), scale_of(y), is_dense=op.code == "FULLY_CONNECTED")
    values, shifts = np.resize(np.array(factors), (units, 2)).T
    has_wide_sums = biases[0].dtype == "int64" if biases else op.code == "DEPTHWISE_CONV_2D"
    if has_wide_sums and shifts.min() < -7:
        raise UnsupportedFormError("with scales that lie too far apart")
    step, inputs = program.step_by_window(op, window, "int16_layer.h")
    fields = braces(
        *(program.array(numbers), depth, groups, units // groups),
        program.array(np.zeros(units, np.int64) + sum(bias.array.ravel() for bias in biases)),
        program.integers(values),
        program.array(shifts.astype(np.int8)),
        *code_range(y, op.options.fusedActivationFunction),
        has_wide_sums,
    )
    patch = "NULL" if window.is_one_run and groups == 1 else program.scratch("int16", depth)
    layer = program.define("lce_int16_layer", fields)
    step.body.append(f"lce_convolve_int16(&{layer}, &band.window, {inputs}, {patch}, out);")
