"""The custom ops that a file may hold: those of Larq Compute Engine, ours, and Select TF ops.

LceEncode(floats, a `Rounding`) gives codes of uint8.
LceIntegerConv2d(codes, filter, scale, bias, zero) gives floats. The filter has a row of signed
fields for each unit. A result is `sum((codes - input_zero) * (filter - zero)) * scale + bias`, or
with `bias_first` has the bias added before the scale. Only an input of four axes is an image.
LceBmatmul(bits, bits) gives floats: the dot product of each row of the first with each row of the
second, over `channels_in` signs. The axes before the rows broadcast.
"""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache

import numpy as np
from flatbuffers import flexbuffers

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import pseudo_ops
from lce_convert.flatbuffer.model import Model, Operator, Subgraph, Tensor

QUANTIZE, DEQUANTIZE, CONV, POOL = BINARY_OPS = (
    "LceQuantize",
    "LceDequantize",
    "LceBconv2d",
    "LceBMaxPool2d",
)
ENCODE, INTEGER_CONV = INTEGER_OPS = "LceEncode", "LceIntegerConv2d"
PRODUCT = "LceBmatmul"
OPS = (*BINARY_OPS, *INTEGER_OPS, PRODUCT)
# The options of an LceIntegerConv2d are named by these pairs, as in stride_height.
WINDOW, SIDES = ("filter", "stride", "dilation", "before", "after"), ("height", "width")
SAME, VALID = 0, 1
NO_ACTIVATION, RELU, RELU_N1_TO_1, RELU6 = range(4)
# Builtin ops that move packed words around without looking into them.
CARRIERS = ("RESHAPE", "PAD", "BITWISE_XOR", "SPLIT", "CONCATENATION")


@dataclass(frozen=True)
class Rounding:
    """A code is `round(clip((x + shift) * multiplier / divisor + offset, low, high)) - low`."""

    shift: float = 0
    multiplier: float = 1
    divisor: float = 1
    offset: float = 0
    low: float = 0
    high: float = 255
    rounds_down: float = 0  # or else to the nearest, with ties to even

    @property
    def array(self) -> Array:
        return np.array(astuple(self), np.float32)


def operator(
    code: str, inputs: Sequence[Tensor | None], output: Tensor, attrs: Mapping[str, int], layer: str
) -> Operator:
    """A convolution comes with its multiplier and bias, or else with its thresholds."""
    if code == CONV:
        inputs = [*inputs, None] if len(inputs) == 4 else [*inputs[:2], None, None, inputs[2]]
    elif code == INTEGER_CONV:
        inputs = [*inputs, None][:5]
    encoded = _encode(tuple(attrs.items())) if attrs else b""
    return Operator(code, list(inputs), [output], custom_options=encoded, layer=layer)


def options(operator: Operator) -> dict[str, int]:
    return dict(flexbuffers.Loads(operator.custom_options))


def widths(layer: Operator) -> tuple[int, int]:
    """The bits of its input and of its weights. Each op of a layer of planes says so."""
    given = options(layer)
    inputs = given.get("input_bits") or given.get("input_steps", 1).bit_length()
    return inputs, given.get("weight_bits", 1)


def pads_with_zeros(operator: Operator) -> bool:
    """Whether an op pads with zeros, which the optimized kernels do only for float outputs."""
    given = options(operator) if operator.code == CONV else {}
    return given.get("padding") == SAME and given["pad_values"] == 0


def same_padding(length: int, window: int, stride: int) -> tuple[int, int]:
    total = max((-(-length // stride) - 1) * stride + window - length, 0)
    return total // 2, total - total // 2


def is_used(model: Model) -> bool:
    return any(operator.code in OPS for operator in model.operators())


def select_tf_ops(model: Model) -> list[Operator]:
    return [op for op in model.operators() if op.is_custom and op.code.startswith("Flex")]


def unknown_ops(model: Model) -> list[Operator]:
    """Custom ops that none of our runtimes has."""
    custom = (op for op in model.operators() if op.is_custom and not op.code.startswith("Flex"))
    return [op for op in custom if op.code not in (*OPS, *pseudo_ops.OPS)]


def packed_channels(subgraph: Subgraph) -> dict[Tensor, int]:
    """The packed activations, each with the number of channels that its words hold."""
    channels: dict[Tensor, int] = {}
    for op in subgraph.operators:
        sources = [tensor for tensor in op.operands if tensor in channels]
        if op.code == QUANTIZE:
            channels[op.output] = op.input(0).shape[-1]
        elif op.code == CONV and op.output.dtype == "int32":
            channels[op.output] = op.input(1).shape[0]
        elif sources and op.code in (POOL, *CARRIERS):
            for output in op.outputs:
                same_words = output.shape[-1] == sources[0].shape[-1]
                channels[output] = channels[sources[0]] if same_words else 32 * output.shape[-1]
    return channels


@lru_cache(maxsize=256)
def _encode(attrs: tuple[tuple[str, int], ...]) -> bytes:
    return bytes(flexbuffers.Dumps({name: int(value) for name, value in attrs}))
