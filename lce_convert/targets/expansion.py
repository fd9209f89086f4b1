"""Replace LCE's ops with builtin ones that give the same results. Bits become floats of ±1."""

import copy
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import as_signs, unpack_bits, words
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import editing, lce, pseudo_ops
from lce_convert.flatbuffer.editing import Editor
from lce_convert.flatbuffer.model import Model, Operator, Subgraph, Tensor
from lce_convert.flatbuffer.schema import table
from lce_convert.targets.in_floats import emit_in_floats
from lce_convert.targets.integer_expansion import expand_integer_ops
from lce_convert.targets.low_bit import SIGNS, LowBit, signs_kernel

_NO_BITS = (
    "Builtin ops cannot take or return packed bits. Install lce-convert again with a C compiler, "
    "or install larq-compute-engine."
)


def expand_binary_ops(model: Model) -> None:
    """Replace the binary ops, and those on codes, with builtin ones."""
    unpack(model)
    pseudo_ops.lower_signs(model)


def unpack(model: Model) -> None:
    """Do the same, but leave each sign one op."""
    expand_integer_ops(model)
    for subgraph in model.subgraphs:
        Expander(model, subgraph).expand()
    editing.apply(model, emit_in_floats)


class Expander(Editor):
    def __init__(self, model: Model, subgraph: Subgraph) -> None:
        super().__init__(model, subgraph)
        self.signs = {
            packed: packed.twin("float32", (*packed.shape[:-1], channels))
            for packed, channels in lce.packed_channels(subgraph).items()
        }

    def expand(self) -> None:
        if self.signs.keys() & set(self.subgraph.outputs):
            raise InterpreterError(_NO_BITS)
        self.run(self.emit)

    def emit(self, operator: Operator) -> None:
        expansions = {
            lce.QUANTIZE: self.quantize,
            lce.DEQUANTIZE: self.dequantize,
            lce.CONV: self.convolution,
            lce.POOL: self.pool,
            lce.PRODUCT: self.multiply_signs,
        }
        if operator.code in expansions:
            expansions[operator.code](operator)
            self.finish_in(self.signs.get(operator.output, operator.output))
        elif operator.outputs and operator.output in self.signs:
            self.carrier(operator)
        for packed in self.signs.keys() & operator.outputs:
            self.forward(packed, self.signs[packed])

    def unpacked(self, operator: Operator, index: int = 0) -> Tensor:
        if operator.input(index) not in self.signs:
            raise InterpreterError(_NO_BITS)
        return self.signs[operator.input(index)]

    def quantize(self, operator: Operator) -> None:
        self.sign(operator.input(0))

    def sign(self, x: Tensor) -> None:
        self.keep(pseudo_ops.operator(pseudo_ops.SIGN, x, x.twin("float32"), self.layer))

    def dequantize(self, operator: Operator) -> None:
        x = self.unpacked(operator)
        if operator.output.dtype == "bool":
            self.op("GREATER", [x, np.float32(0)], operator.output)
        elif operator.output.dtype == "int8":
            self.op("QUANTIZE", [x], operator.output)
        else:
            self.reshape(x, operator.output)

    def pool(self, operator: Operator) -> None:
        given = lce.options(operator)
        options = table(
            "Pool2DOptions",
            padding=given["padding"],
            strideH=given["stride_height"],
            strideW=given["stride_width"],
            filterHeight=given["filter_height"],
            filterWidth=given["filter_width"],
        )
        self.op("MAX_POOL_2D", [self.unpacked(operator)], operator.output, options)

    def multiply_signs(self, operator: Operator) -> None:
        inputs = [self.unpacked(operator, 0), self.unpacked(operator, 1)]
        self.op("BATCH_MATMUL", inputs, operator.output, table("BatchMatMulOptions", adjY=True))

    def convolution(self, operator: Operator) -> None:
        x, y = self.unpacked(operator), operator.output
        layer = _layer_of(operator, x)
        sums = y.twin("float32", (*y.shape[:-1], layer.units))
        self.keep(pseudo_ops.operator(pseudo_ops.LOW_BIT, x, sums, self.layer, layer))
        if y.dtype == "int32":
            self.sign(sums)
        elif y.dtype == "int8":
            self.op("QUANTIZE", [sums], y)

    def carrier(self, operator: Operator) -> None:
        output = self.signs[operator.output]
        if operator.code == "RESHAPE":
            self.reshape(self.unpacked(operator), output)
        elif operator.code == "PAD":
            self.op("PADV2", [self.unpacked(operator), operator.input(1), np.float32(1)], output)
        elif operator.code == "BITWISE_XOR":
            bits, mask = sorted(operator.operands, key=lambda tensor: tensor.is_constant)
            self.arithmetic(
                "MUL", self.signs[bits], as_signs(unpack_bits(mask.array, output.shape[-1]))
            )
            self.finish_in(output)
        else:
            twin = copy.copy(operator)
            twin.inputs = [self.signs.get(tensor, tensor) for tensor in operator.operands]
            twin.outputs, twin.version = [self.signs[tensor] for tensor in operator.outputs], 1
            self.keep(twin)


def _layer_of(conv: Operator, x: Tensor) -> LowBit:
    """The layer that an LceBconv2d computes."""
    given, packed = lce.options(conv), conv.input(1).array
    groups = words(given["channels_in"]) // packed.shape[-1]
    layer = LowBit(
        SIGNS,
        signs_kernel(unpack_bits(packed, given["channels_in"] // groups)),
        groups=groups,
        strides=(given["stride_height"], given["stride_width"]),
        dilations=(given["dilation_height_factor"], given["dilation_width_factor"]),
    )
    if given["padding"] == lce.SAME:
        rows, columns = layer.same_pads(x.shape)
        is_open = None in x.dims[1:3]
        layer = replace(
            layer, pads=(rows, columns), pad_value=given["pad_values"], is_same_at_any_size=is_open
        )
    if conv.output.dtype == "int32":
        # n bits differ where the dot product is K - 2n, and the output is +1 if n <= threshold.
        bias = 2 * np.clip(conv.input(4).array, -1, layer.depth) - layer.depth
        return replace(layer, bias=bias, is_threshold=True)
    return replace(
        layer,
        multiplier=conv.input(2).array,
        bias=conv.input(3).array,
        activation=given["fused_activation_function"],
    )
