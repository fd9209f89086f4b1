"""Replace the ops on codes with builtin ones that give the same results. Codes become floats."""

import math

import numpy as np

from lce_convert.common.arrays import compact
from lce_convert.common.fields import unpack_rows
from lce_convert.flatbuffer import Editor, Model, Operator, Tensor, edit, editing, lce, table
from lce_convert.flatbuffer.encoding import Encoding


def expand_integer_ops(model: Model) -> None:
    editing.apply(model, _encode, _multiply)


@edit(lce.ENCODE)
def _encode(at: Editor, op: Operator) -> None:
    x, given = op.input(0), lce.Rounding(*op.input(1).array.tolist())
    steps = ("ADD", given.shift), ("MUL", given.multiplier), ("DIV", given.divisor)
    for code, number in (*steps, ("ADD", given.offset)):
        x = x if number == (code != "ADD") else at.arithmetic(code, x, number)
    for code, end in (("MAXIMUM", given.low), ("MINIMUM", given.high)):
        x = at.op(code, [x, np.float32(end)], x.twin())
    x = at.op("FLOOR" if given.rounds_down else "ROUND", [x], x.twin())
    at.forward(op.output, at.arithmetic("ADD", x, -given.low) if given.low else x)


@edit(lce.INTEGER_CONV)
def _multiply(at: Editor, op: Operator) -> None:
    x, y, given = op.input(0), op.output, lce.options(op)
    window, strides, rates, before, after = (
        [given[f"{name}_{side}"] for side in lce.SIDES] for name in lce.WINDOW
    )
    x = at.arithmetic("ADD", x, -given["input_zero"]) if given["input_zero"] else x
    scale, bias = op.input(2).array, op.input(3).array
    first = bias * given["bias_first"]
    if len(x.shape) == 4:
        pads = [(0, 0), *zip(before, after, strict=True), (0, 0)]
        options = table("Conv2DOptions", padding=lce.VALID, strideH=strides[0], strideW=strides[1])
        options.dilationHFactor, options.dilationWFactor = rates
        inputs = [at.pad(x, pads) if np.any(pads) else x, _kernel(op, *window, x.shape[-1]), first]
        sums = at.op("CONV_2D", inputs, y.twin(), options)
    else:
        options = table("FullyConnectedOptions", keepNumDims=len(x.shape) != 2)
        inputs, version = [x, _kernel(op, x.shape[-1]), first], 1 + 4 * options.keepNumDims
        sums = at.op("FULLY_CONNECTED", inputs, y.twin(), options, version)
    scaled = at.arithmetic("MUL", sums, compact(scale))
    at.arithmetic("ADD", scaled, compact(bias - first), given["fused_activation_function"])
    at.finish_in(y)


def _kernel(op: Operator, *sizes: int) -> Tensor:
    packed, bits = op.input(1).array, lce.options(op)["filter_bits"]
    fields = unpack_rows(packed, bits, math.prod(sizes))
    indices = (fields ^ np.uint8(1 << bits - 1)).reshape(-1, *sizes)
    values = np.arange(1 << bits, dtype=np.float32) - (1 << bits - 1)
    zero = op.operands[4].array.reshape(-1, *[1] * len(sizes)) if op.operands[4:] else None
    encoding = Encoding.of_indices(indices, values, None, 0, zero)
    kernel = Tensor("float32", encoding.shape)
    kernel.set_encoding(encoding)
    return kernel
