"""Layers that read and write floats, but multiply integers. LiteRT calls them hybrid.

The runtime rounds their input to 8 bits in each call, over the range that it then has.
"""

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.fields import pack_fields, signed_bits
from lce_convert.flatbuffer.model import BITS, Model, Operator, Quantization, Tensor
from lce_convert.flatbuffer.schema import schema

_DENSE_VERSIONS = {"int2": 14, "int4": 12, "int8": 12}


def can_multiply_integers(op: Operator, kernel: Tensor) -> bool:
    is_kernel = op.inputs[1:2] == [kernel] and op.input(0).dtype == "float32"
    is_whole = op.code == "CONV_2D" and op.input(0).shape[-1] == kernel.shape[-1]
    return is_kernel and (is_whole or op.code == "FULLY_CONNECTED")


def multiply_integers(op: Operator, codes: Array, scale: Array) -> None:
    """Give a float CONV_2D or FULLY_CONNECTED the kernel `codes * scale`, with a row a channel."""
    scales = tuple(scale.ravel().tolist())
    kernel = op.inputs[1] = Tensor.of(codes, Quantization(scales, (0,) * len(scales)))
    op.version = 5
    if op.code == "FULLY_CONNECTED":  # XNNPACK takes narrower codes for nothing else
        kernel.dtype = _narrowest(codes)
        kernel.data = pack_fields(codes, BITS.get(kernel.dtype, 8))
        op.version, op.options.asymmetricQuantizeInputs = _DENSE_VERSIONS[kernel.dtype], True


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


def _narrowest(codes: Array) -> str:
    """The narrowest type in which each row is whole bytes. An older LiteRT has no int2."""
    for dtype, bits in BITS.items():
        fits = signed_bits(codes) <= bits
        if fits and codes.shape[1] * bits % 8 == 0 and hasattr(schema.TensorType, dtype.upper()):
            return dtype
    return "int8"
