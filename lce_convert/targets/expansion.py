"""Replace LCE's ops with builtin ones that give the same results. Bits become floats of ±1."""

import copy
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array, as_signs, compact, unpack_bits, words
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import lce
from lce_convert.flatbuffer.editing import Editor
from lce_convert.flatbuffer.model import Model, Operator, Subgraph, Tensor
from lce_convert.flatbuffer.schema import table
from lce_convert.targets.integer_expansion import expand_integer_ops

_NO_BITS = (
    "Builtin ops cannot take or return packed bits. Install lce-convert again with a C compiler, "
    "or install larq-compute-engine."
)


def expand_binary_ops(model: Model) -> None:
    """Replace the binary ops, and those on codes, with builtin ones."""
    expand_integer_ops(model)
    for subgraph in model.subgraphs:
        Expander(model, subgraph).expand()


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
        self.bsign(operator.input(0))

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
        options = _window(
            "Pool2DOptions", given, filterHeight="filter_height", filterWidth="filter_width"
        )
        self.op("MAX_POOL_2D", [self.unpacked(operator)], operator.output, options)

    def multiply_signs(self, operator: Operator) -> None:
        inputs = [self.unpacked(operator, 0), self.unpacked(operator, 1)]
        self.op("BATCH_MATMUL", inputs, operator.output, table("BatchMatMulOptions", adjY=True))

    def convolution(self, operator: Operator) -> None:
        if operator.output.dtype == "int32":
            # n bits differ where the dot product is K - 2n, and the output is +1 if n <= threshold.
            depth = filter_of(operator)[0].size
            self.threshold(operator, 2 * np.clip(operator.input(4).array, -1, depth) - depth)
            return
        activation = lce.options(operator)["fused_activation_function"]
        y = self.product(operator, operator.input(2).array, operator.input(3).array, activation)
        if operator.output.dtype == "int8":
            self.op("QUANTIZE", [y], operator.output)

    def threshold(self, conv: Operator, bias: Array) -> None:
        self.bsign(self.dot(conv, bias))

    def product(self, conv: Operator, scale: Array, bias: Array, activation: int = 0) -> Tensor:
        """`activation(dot) * scale + bias`. In the kernel they would break exact ties."""
        return self.affine(self.dot(conv, np.zeros(len(bias)), activation), scale, bias)

    def affine(self, y: Tensor, scale: Array, bias: Array) -> Tensor:
        if (scale != 1).any():
            y = self.arithmetic("MUL", y, compact(scale))
        return self.arithmetic("ADD", y, compact(bias)) if bias.any() else y

    def dot(self, conv: Operator, bias: Array, activation: int = 0) -> Tensor:
        given, x, kernel = lce.options(conv), self.unpacked(conv), filter_of(conv)
        options, version = conv_options(conv), 6 if kernel.shape[-1] < x.shape[-1] else 1
        options.fusedActivationFunction = activation
        pads_with_ones = given["padding"] == lce.SAME and given["pad_values"] == 1
        if pads_with_ones and None in x.dims[1:3]:  # shifted, the ones become the op's own zeros
            x, bias = self.arithmetic("ADD", x, -1), bias + kernel.sum(axis=(1, 2, 3))
        elif pads_with_ones:
            x, options.padding = self.pad_same_with_ones(x, kernel.shape[1:3], given), lce.VALID
        y = conv.output.twin("float32", (*conv.output.shape[:-1], len(kernel)))
        return self.op("CONV_2D", [x, kernel, bias.astype(np.float32)], y, options, version)

    def pad_same_with_ones(
        self, x: Tensor, window: tuple[int, ...], given: dict[str, int]
    ) -> Tensor:
        pads = np.zeros((4, 2), np.int32)
        for axis, side in ((1, "height"), (2, "width")):
            extent = (window[axis - 1] - 1) * given[f"dilation_{side}_factor"] + 1
            pads[axis] = lce.same_padding(x.shape[axis], extent, given[f"stride_{side}"])
        padded = x.twin(shape=tuple((x.shape + pads.sum(axis=1)).tolist()))
        return self.op("PADV2", [x, pads, np.float32(1)], padded)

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


def filter_of(conv: Operator) -> Array:
    """The filter of an LceBconv2d, as floats."""
    channels, packed = lce.options(conv)["channels_in"], conv.input(1).array
    if lce.holds_integers(conv):
        return packed.astype(np.float32)
    return as_signs(unpack_bits(packed, channels // (words(channels) // packed.shape[-1])))


def conv_options(conv: Operator) -> Any:
    return _window(
        "Conv2DOptions",
        lce.options(conv),
        dilationHFactor="dilation_height_factor",
        dilationWFactor="dilation_width_factor",
    )


def _window(kind: str, given: dict[str, int], **names: str) -> Any:
    """A builtin op's options. `names` says what LCE calls those beside padding and strides."""
    names.update(padding="padding", strideH="stride_height", strideW="stride_width")
    return table(kind, **{field: given[name] for field, name in names.items()})
