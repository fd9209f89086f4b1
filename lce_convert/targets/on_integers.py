"""Emit each layer on signs as one that multiplies integers.

Before: LowBit(Bsign(x))
After:  CONV_2D(6 where x < 0 and else 0, an int8 kernel), or FULLY_CONNECTED with 2-bit weights

The runtime rounds such a layer's input over its range, which is exact for zero and one other
value, but not for -1 and +1. Padding with zeros then stands for +1, as it does in packed bits.
"""

import math

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Editor, Operator, Tensor, edit, lce, pseudo_ops, table
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.integers import multiply_integers
from lce_convert.targets.in_floats import scale_and_shift
from lce_convert.targets.low_bit import NO_PADS, LowBit
from lce_convert.targets.ties import cancelling_sums

MARK = 6  # what one MUL with a fused RELU6 makes of any negative whole number
_ROUNDING = 1e-5  # of a sum, in such a layer


@edit(pseudo_ops.LOW_BIT)
def emit_on_integers(at: Editor, op: Operator) -> None:
    layer: LowBit = op.options
    scale, bias = layer.by_unit(layer.multiplier), layer.by_unit(layer.bias)
    sums = layer.kernel.codes.sum(axis=(1, 2, 3), dtype=np.float64)  # for an input that is all +1
    can_tie = not (layer.is_threshold or np.isnan(cancelling_sums(scale, bias, _ROUNDING)).all())
    if layer.activation or can_tie:
        y = _hybrid_layer(at, op, np.ones(layer.units), sums)
        scale_and_shift(at, at.op("ROUND", [y], y.twin()) if can_tie else y, scale, bias)
    else:
        _hybrid_layer(at, op, scale, sums * scale + bias)
    at.finish_in(op.output)


def _hybrid_layer(at: Editor, op: Operator, scale: Array, bias: Array) -> Tensor:
    layer: LowBit = op.options
    x, y = _marks(at, op.input(0)), op.output.twin()
    numbers = layer.kernel.codes * -np.sign(scale).astype(np.int8).reshape(-1, 1, 1, 1)
    step = np.where(scale, np.maximum(np.abs(scale) * 2 / MARK, 1e-30), 1).astype("f")
    padding = lce.VALID
    if layer.pads != NO_PADS and layer.pads == layer.same_pads(x.shape):
        padding = lce.SAME
    elif layer.pads != NO_PADS:
        x = at.pad(x, [(0, 0), *layer.pads, (0, 0)])
    if padding == lce.SAME or not _reads_in_order(layer, x, y):
        at.op("CONV_2D", [x, None, bias.astype("f")], y, layer.conv_options(padding))
        multiply_integers(at.operators[-1], Encoding(numbers.shape, numbers, step))
        return y
    rows = numbers.reshape(layer.units, -1)
    flat = Tensor("float32", (y.size // layer.units, layer.units))
    flat.resizable = (0,) if y.resizable else ()
    x = at.reshape(x, flat.twin(shape=(flat.shape[0], layer.depth)))
    options = table("FullyConnectedOptions", fusedActivationFunction=layer.activation)
    at.op("FULLY_CONNECTED", [x, None, bias.astype("f")], flat, options)
    multiply_integers(at.operators[-1], Encoding(rows.shape, rows, step))
    return at.reshape(flat, y)


def _marks(at: Editor, signs: Tensor) -> Tensor:
    """The mark where a sign is -1, and else 0. Layers that read the same signs share it."""
    marked = at.once(_marked_signs)
    if signs not in marked:
        whole, writer = signs, at.writers.get(signs)
        if writer and writer.code == pseudo_ops.SIGN and writer.input(0).dtype == "float32":
            whole = at.op("FLOOR", writer.inputs, signs.twin())
        marked[signs] = at.arithmetic("MUL", whole, -MARK, lce.RELU6)
    return marked[signs]


def _marked_signs(at: Editor) -> dict[Tensor, Tensor]:
    return {}


def _reads_in_order(layer: LowBit, x: Tensor, y: Tensor) -> bool:
    """Whether each window is one run of the input: a pixel, or the whole image."""
    is_plain = layer.strides == layer.dilations == (1, 1)
    reads_each_once = x.size == math.prod(y.shape[:-1]) * layer.depth
    return is_plain and reads_each_once and layer.window in ((1, 1), x.shape[1:3])
