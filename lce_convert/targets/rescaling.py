"""Apply a kernel's scale to the layer's result instead."""

import numpy as np

from lce_convert.common.arrays import Array, compact
from lce_convert.flatbuffer import Editor, Operator, Tensor


def scale_output(out: Editor, op: Operator, scales: Array) -> None:
    """The op gets a scale a channel before its bias and activation."""
    result, bias = op.output, op.operands[2:]
    activation, op.options.fusedActivationFunction = op.options.fusedActivationFunction, 0
    op.outputs = [result.twin()]
    out.keep(op)
    if has_bias := bool(bias) and (not bias[0].is_constant or bool(bias[0].array.any())):
        op.inputs[2] = Tensor.of(np.zeros(bias[0].shape, np.float32))
    y = out.arithmetic("MUL", op.output, compact(scales), 0 if has_bias else activation)
    if has_bias:
        out.arithmetic("ADD", y, bias[0], activation)
    out.finish_in(result)
