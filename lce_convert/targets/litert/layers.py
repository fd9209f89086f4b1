"""Emit each binary convolution as a layer that multiplies integers.

Before: LceBconv2d(LceQuantize(x))
After:  CONV_2D(6 where x < 0 and else 0, an int8 kernel), or FULLY_CONNECTED with 2-bit weights

The runtime rounds such a layer's input over its range, which is exact for zero and one other
value, but not for -1 and +1. Padding with zeros then stands for +1, as it does in packed bits.
"""

import math

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor, lce, table
from lce_convert.flatbuffer.integers import multiply_integers
from lce_convert.flatbuffer.schema import schema
from lce_convert.targets.expansion import Expander, conv_options, filter_of

MARK = 6  # what one MUL with a fused RELU6 makes of any negative whole number


class OnIntegers(Expander):
    def __init__(self, model: Model, subgraph: Subgraph) -> None:
        super().__init__(model, subgraph)
        self.negative_where: dict[Tensor, Tensor] = {}  # whole numbers with the same signs
        self.marked: dict[Tensor, Tensor] = {}

    def bsign(self, x: Tensor) -> Tensor:
        signs = super().bsign(x)
        if self.operators[-3].code == "FLOOR":
            self.negative_where[self.operators[-1].input(0)] = self.operators[-3].output
        return signs

    def marks(self, signs: Tensor) -> Tensor:
        if signs not in self.marked:
            writer = next(op for op in reversed(self.operators) if signs in op.outputs)
            whole = (
                self.negative_where.get(writer.input(0), signs) if writer.code == "MUL" else signs
            )
            relu6 = schema.ActivationFunctionType.RELU6
            self.marked[signs] = self.arithmetic("MUL", whole, -MARK, relu6)
        return self.marked[signs]

    def product(self, conv: Operator, scale: Array, bias: Array, activation: int = 0) -> Tensor:
        codes = filter_of(conv).astype(np.int8)
        rows, scale = codes.reshape(len(codes), -1), scale.ravel()
        sums = rows.sum(axis=1, dtype=np.float64)
        can_tie = conv.output.dtype != "int32" and _can_tie(scale, bias)
        if activation or can_tie:
            y = self.layer_of(conv, codes, np.ones(len(codes)), sums, activation)
            y = self.op("ROUND", [y], y.twin()) if can_tie else y
            return self.affine(y, scale, bias)
        return self.layer_of(conv, codes, scale, sums * scale + bias)

    def threshold(self, conv: Operator, bias: Array) -> None:
        """Half a unit from any sum, where no rounding can matter."""
        self.bsign(self.product(conv, np.ones(len(bias)), bias + 0.5))

    def layer_of(
        self, conv: Operator, codes: Array, scale: Array, bias: Array, activation: int = 0
    ) -> Tensor:
        x, units = self.marks(self.unpacked(conv)), len(codes)
        codes = codes * -np.sign(scale).astype(np.int8).reshape(-1, 1, 1, 1)
        step = np.where(scale, np.maximum(np.abs(scale) * 2 / MARK, 1e-30), 1).astype("f")
        y = conv.output.twin("float32", (*conv.output.shape[:-1], units))
        options, inputs = conv_options(conv), [x, None, bias.astype(np.float32)]
        options.fusedActivationFunction = activation
        if x.size != math.prod(y.shape[:-1]) * codes[0].size or not _reads_in_order(conv, codes):
            self.op("CONV_2D", inputs, y, options)
            multiply_integers(self.operators[-1], codes, step)
            return y
        flat = Tensor("float32", (y.size // units, units), resizable=(0,) * bool(y.resizable))
        options = table("FullyConnectedOptions", fusedActivationFunction=activation)
        inputs[0] = self.reshape(x, flat.twin(shape=(flat.shape[0], codes[0].size)))
        self.op("FULLY_CONNECTED", inputs, flat, options)
        multiply_integers(self.operators[-1], codes.reshape(units, -1), step)
        return self.reshape(flat, y)


def _reads_in_order(conv: Operator, codes: Array) -> bool:
    """Whether each window is one run of the input: a pixel, or the whole image."""
    given, window = lce.options(conv), codes.shape[1:3]
    is_plain = all(n == 1 for key, n in given.items() if key.startswith(("stride", "dilation")))
    is_whole = window == conv.input(0).shape[1:3] and given["padding"] == lce.VALID
    return is_plain and (is_whole or window == (1, 1))


def _can_tie(scale: Array, bias: Array) -> bool:
    """Whether a whole sum, or one of several that are added up, can cancel the bias exactly."""
    with np.errstate(all="ignore"):
        quarters = 4 * np.asarray(bias, np.float64) / scale
        return bool((np.abs(quarters - np.rint(quarters)) < 1e-5 * (1 + np.abs(quarters))).any())
