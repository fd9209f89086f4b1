"""Which ops learn the size of their result only while running."""

from lce_convert.flatbuffer import lce
from lce_convert.flatbuffer.model import Operator, Tensor

# An op in neither list counts as sized late, which is the safe guess.
_SIZED_BY_SHAPES = """
    ABS ADD ADD_N ASSIGN_VARIABLE ATAN2 AVERAGE_POOL_2D BATCH_MATMUL BIDIRECTIONAL_SEQUENCE_LSTM
    BITCAST BITWISE_XOR CALL_ONCE CAST CEIL CONCATENATION CONV_2D CONV_3D COS CUMSUM DEPTH_TO_SPACE
    DEPTHWISE_CONV_2D DEQUANTIZE DIV ELU EMBEDDING_LOOKUP EQUAL EXP FAKE_QUANT FLOOR FLOOR_DIV
    FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GELU GREATER GREATER_EQUAL HARD_SWISH
    L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOCAL_RESPONSE_NORMALIZATION LOG
    LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAX_POOL_2D MAXIMUM MINIMUM MUL NEG
    NOT_EQUAL PACK POW PRELU QUANTIZE RANK RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 REVERSE_V2
    RIGHT_SHIFT ROUND RSQRT SELECT SELECT_V2 SHAPE SIGN SIN SOFTMAX SPACE_TO_DEPTH SQRT SQUARE
    SQUARED_DIFFERENCE SQUEEZE SUB TANH UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK VAR_HANDLE ZEROS_LIKE
"""
# These are sized early if the operands that give sizes and axes are constants.
_SIZED_BY_LATER_OPERANDS = """
    ARG_MAX ARG_MIN BATCH_TO_SPACE_ND BROADCAST_TO EXPAND_DIMS MEAN MIRROR_PAD ONE_HOT PAD PADV2
    REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RESHAPE RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR SLICE SPACE_TO_BATCH_ND SPLIT_V STRIDED_SLICE SUM TILE TOPK_V2 TRANSPOSE
    UNSORTED_SEGMENT_SUM
"""
_SIZED_BY_FIRST_OPERAND = "CONV_3D_TRANSPOSE FILL SPLIT TRANSPOSE_CONV"
# These also wait if their input is resizable, even when nobody resizes it.
_NEEDS_A_FIXED_INPUT = ("SLICE", "TOPK_V2")
_DECIDING_OPERANDS = {
    **dict.fromkeys((*_SIZED_BY_SHAPES.split(), *lce.OPS, "READ_VARIABLE"), slice(0)),
    **dict.fromkeys(_SIZED_BY_LATER_OPERANDS.split(), slice(1, None)),
    **dict.fromkeys(_SIZED_BY_FIRST_OPERAND.split(), slice(1)),
}


def deciding_operands(op: Operator) -> list[Tensor] | None:
    """Those whose values set the size of the result, or None if that is not known."""
    return op.operands[_DECIDING_OPERANDS[op.code]] if op.code in _DECIDING_OPERANDS else None


def is_sized_late(op: Operator) -> bool:
    deciding = deciding_operands(op)
    if deciding is None or any(t.dtype == "string" for t in op.outputs):
        return True
    if op.code in _NEEDS_A_FIXED_INPUT and op.input(0).resizable:
        return True
    if op.code == "READ_VARIABLE":
        return not op.output.shape  # the runtime takes a scalar for a shape it does not know yet
    return not all(tensor.is_constant for tensor in deciding)
