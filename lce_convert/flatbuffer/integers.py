"""Layers that read and write floats, but multiply integers. LiteRT calls them hybrid.

The runtime rounds their input to 8 bits in each call, over the range that it then has.
"""

from dataclasses import replace

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.fields import pack_fields, signed_bits
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.model import BITS, Model, Operator, Quantization, Tensor
from lce_convert.flatbuffer.schema import RUNS_INT2, schema, table

_DENSE_VERSIONS = {"int2": 14, "int4": 12, "int8": 12}
# LiteRT 1 loads blocks and gets them wrong, so they take a version that it refuses.
_BLOCKS_VERSION = _DENSE_VERSIONS["int2"]
_SHORTEST_BLOCK = 32  # of which XNNPACK takes the multiples


def can_multiply_integers(op: Operator) -> bool:
    """Whether XNNPACK has a hybrid form of this float layer."""
    if op.code not in ("CONV_2D", "FULLY_CONNECTED") or not op.input(1).is_matrix:
        return False
    is_grouped = op.code == "CONV_2D" and op.input(0).shape[-1] != op.input(1).shape[-1]
    return op.input(0).dtype == op.input(1).dtype == "float32" and not is_grouped


def can_multiply_blocks(op: Operator, kernel: Encoding) -> bool:
    is_known = op.code == "FULLY_CONNECTED" and RUNS_INT2
    return is_known and kernel.bits <= 4 and kernel.block % _SHORTEST_BLOCK == 0 < kernel.block


def multiply_integers(op: Operator, kernel: Encoding, *, narrowly: bool = True) -> None:
    """Give a float CONV_2D or FULLY_CONNECTED a kernel of int8 numbers with positive scales."""
    scales = np.broadcast_to(kernel.scales.ravel(), kernel.shape[0])
    stored = op.inputs[1] = Tensor.of(kernel.codes, Quantization.symmetric(scales))
    op.version = 5
    if op.code == "FULLY_CONNECTED":  # XNNPACK takes narrower codes for nothing else
        stored.dtype = narrowest_type(kernel.codes) if narrowly else "int8"
        stored.data = pack_fields(kernel.codes, BITS.get(stored.dtype, 8))
        op.version, op.options.asymmetricQuantizeInputs = _DENSE_VERSIONS[stored.dtype], True


def multiply_blocks(op: Operator, numbers: Array, scales: Array) -> None:
    """Give a float FULLY_CONNECTED 4-bit numbers, with a positive float16 scale for each block."""
    length = numbers.size // scales.size
    details = table("BlockwiseQuantization", zeroPoints=-1, blockSize=length)
    kind = schema.QuantizationDetails.BlockwiseQuantization
    op.inputs[1] = replace(
        Tensor("int4", numbers.shape, data=pack_fields(numbers, 4)),
        parts={"scales": Tensor.of(scales.reshape(len(numbers), -1))},
        extras={"quantization": table("QuantizationParameters", detailsType=kind, details=details)},
    )
    op.version, op.options.asymmetricQuantizeInputs = _BLOCKS_VERSION, True


def needs_a_recent_runtime(model: Model) -> bool:
    """Whether a Dense layer multiplies weights of 2 bits, or blocks."""
    dense = (op for op in model.operators() if op.code == "FULLY_CONNECTED")
    return any(op.version >= _BLOCKS_VERSION for op in dense)


def is_hybrid(op: Operator) -> bool:
    is_layer = op.code in traits.PLAIN_LAYERS
    return is_layer and op.input(0).dtype == "float32" and op.input(1).dtype in ("int8", *BITS)


def rounds_its_input(op: Operator) -> bool:
    """Whether an op has float results and integer weights, as a hybrid layer does."""
    has_weights = op.code in traits.WEIGHTED or op.code == "UNIDIRECTIONAL_SEQUENCE_LSTM"
    return has_weights and op.output.dtype == "float32" and op.input(1).dtype in ("int8", *BITS)


def computes_in_integers(model: Model) -> bool:
    operators = model.operators()
    return any(rounds_its_input(op) or any(y.quantization for y in op.outputs) for op in operators)


def has_integer_kernels(model: Model) -> bool:
    """Whether an op computes on integers, and does not only round, move or widen them."""
    moves = traits.PICKS | traits.PADS | traits.SPLITS | traits.LOOKUPS
    return any(
        rounds_its_input(op) or (op.code not in moves and _are_codes(op.operands, op.outputs))
        for op in model.operators()
    )


def _are_codes(*sides: list[Tensor]) -> bool:
    return all(any(tensor.quantization for tensor in side) for side in sides)


def narrowest_type(codes: Array) -> str:
    """The narrowest type in which each row is whole bytes. An older LiteRT has no int2."""
    for dtype, bits in BITS.items():
        fits = signed_bits(codes) <= bits
        if fits and codes.shape[1] * bits % 8 == 0 and (RUNS_INT2 or dtype != "int2"):
            return dtype
    return "int8"
