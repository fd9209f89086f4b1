"""The int8 forms of LiteRT's ops, by how the scale of a result follows from its operands'."""

from lce_convert.common import traits
from lce_convert.flatbuffer import Operator, Quantization, Tensor

LAYERS = traits.PLAIN_LAYERS | {"TRANSPOSE_CONV"}
# The result holds codes of the operands, or zeros.
COPY_CODES = traits.PICKS | traits.PADS | traits.JOINS | traits.SPLITS | traits.EXTREMES
COPY_CODES |= traits.named("""
    BATCH_TO_SPACE_ND BROADCAST_TO GATHER GATHER_ND REDUCE_MAX REDUCE_MIN SPACE_TO_BATCH_ND
    TOPK_V2""")
CLAMP = traits.named("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1")
INTERPOLATE = traits.named("AVERAGE_POOL_2D RESIZE_BILINEAR")  # and round to the operand's scale
KEEP_THE_SCALE = COPY_CODES | CLAMP | INTERPOLATE
JOIN = traits.JOINS | traits.EXTREMES | {"PADV2"}  # which need one scale on several operands
FIXED_SCALES = {
    "LOGISTIC": Quantization((1 / 256,), (-128,)),
    "SOFTMAX": Quantization((1 / 256,), (-128,)),
    "TANH": Quantization((1 / 128,), (0,)),
    "L2_NORMALIZATION": Quantization((1 / 128,), (0,)),
    "LOG_SOFTMAX": Quantization((1 / 16,), (127,)),
}
RESCALE = traits.ARITHMETIC | traits.named("""
    ABS BATCH_MATMUL ELU EXP GELU HARD_SWISH LEAKY_RELU LOG MEAN PRELU RSQRT SQUARED_DIFFERENCE
    SUM""")
ONLY_READ = traits.named("ARG_MAX ARG_MIN SHAPE")
# These make up a transformer's norms and attention. In int8 they are slower, or lose much.
BETTER_IN_FLOAT = traits.named("BATCH_MATMUL EXP GELU LOG RSQRT SQUARED_DIFFERENCE")

_VERSIONS = {
    **dict.fromkeys((*traits.RESHAPES, "ELU", "GATHER_ND", "HARD_SWISH", "LEAKY_RELU"), 1),
    **dict.fromkeys(("PRELU", "RELU_0_TO_1", "RELU_N1_TO_1", "SHAPE"), 1),
    **dict.fromkeys((*LAYERS, "BROADCAST_TO", "MUL", "REVERSE_V2", "TILE"), 3),
    "FULLY_CONNECTED": 4,
}
_ALL = LAYERS | KEEP_THE_SCALE | RESCALE | ONLY_READ | FIXED_SCALES.keys()


def has_int8_form(op: Operator) -> bool:
    if op.is_custom or op.code not in _ALL or not any(map(is_activation, op.operands)):
        return False
    if op.code in LAYERS:
        constants = [x for x in op.operands if x is not data_of(op) and x.dtype == "float32"]
        return op.input(1).is_matrix and all(x.is_constant for x in constants)
    return op.code != "CONCATENATION" or not op.options.fusedActivationFunction


def int8_version(op: Operator) -> int:
    return max(op.version, _VERSIONS.get(op.code, 2))


def is_activation(tensor: Tensor) -> bool:
    """Whether it holds floats that the model computes."""
    return tensor.dtype == "float32" and not tensor.is_constant and not tensor.is_variable


def data_of(layer: Operator) -> Tensor:
    return layer.input(2 if layer.code == "TRANSPOSE_CONV" else 0)
