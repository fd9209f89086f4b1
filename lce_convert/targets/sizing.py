"""Which ops learn the size of their result only while running."""

from lce_convert.common import traits
from lce_convert.flatbuffer import lce, pseudo_ops
from lce_convert.flatbuffer.model import Operator, Tensor

# An op in neither list counts as sized late, which is the safe guess.
_SIZED_BY_SHAPES = """
    ADD_N ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BIDIRECTIONAL_SEQUENCE_LSTM BITCAST CALL_ONCE
    CAST CONV_3D CUMSUM FAKE_QUANT GATHER_ND L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOG_SOFTMAX MAX_POOL_2D RANK READ_VARIABLE REVERSE_V2 SHAPE SOFTMAX
    SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK VAR_HANDLE ZEROS_LIKE
"""
_ALIKE = traits.ELEMENTWISE | traits.PLAIN_LAYERS | traits.JOINS | traits.SHUFFLES | traits.LOOKUPS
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
    **dict.fromkeys((*_SIZED_BY_SHAPES.split(), *traits.of_files(_ALIKE)), slice(0)),
    **dict.fromkeys((*lce.OPS, *pseudo_ops.OPS), slice(0)),
    **dict.fromkeys(_SIZED_BY_LATER_OPERANDS.split(), slice(1, None)),
    **dict.fromkeys(_SIZED_BY_FIRST_OPERAND.split(), slice(1)),
}


def deciding_operands(op: Operator) -> list[Tensor] | None:
    """The operands whose values set the size of the result, or None if that is not known."""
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
