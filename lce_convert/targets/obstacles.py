"""What keeps a runtime from running a file, or from getting it right."""

from collections.abc import Iterator

from lce_convert.common import traits
from lce_convert.flatbuffer import Model, Operator, Tensor
from lce_convert.flatbuffer.options import is_a_plain_lstm
from lce_convert.flatbuffer.quantization import QuantizationKind, kind_of, scale_and_zero
from lce_convert.targets.sizing import deciding_operands

# TFLite Micro's ops, by the types of their data. The tests run each op on the real one.
_MICRO_OPS = {
    "float32": "ADD_N CEIL COS CUMSUM EXP FLOOR FLOOR_DIV FLOOR_MOD LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": """
        ARG_MAX ARG_MIN BATCH_TO_SPACE_ND DEPTH_TO_SPACE ELU GATHER GATHER_ND HARD_SWISH
        L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR
        SELECT_V2 SPACE_TO_BATCH_ND SPACE_TO_DEPTH SVDF UNIDIRECTIONAL_SEQUENCE_LSTM""",
    "float32 int8 int16": """
        ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED
        LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SOFTMAX SUM
        TANH TRANSPOSE TRANSPOSE_CONV""",
    "float32 int8 int32": "DIV FILL PADV2 SQUARED_DIFFERENCE",
    "float32 int8 int16 int32": "ADD MUL PAD SPLIT SPLIT_V SUB UNPACK",
    "float32 int8 int16 int32 bool": "CAST SLICE STRIDED_SLICE",
    "float32 int8 int16 int32 int64": "MAXIMUM MINIMUM PACK",
    "float32 int8 int32 int64": "GREATER GREATER_EQUAL LESS LESS_EQUAL",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 int16 int32 int64 bool uint8": "BROADCAST_TO RESHAPE REVERSE_V2 SHAPE SQUEEZE",
    "float32 int8 int16 uint8": "QUANTIZE",
    "int8 int16 uint8": "DEQUANTIZE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
    "resource": "ASSIGN_VARIABLE CALL_ONCE READ_VARIABLE VAR_HANDLE",
}
MICRO_TYPES = {code: types.split() for types, codes in _MICRO_OPS.items() for code in codes.split()}
_DATA_OPERAND = {"SPLIT": 1, "SELECT_V2": 1, "FILL": 1, "TRANSPOSE_CONV": 2}
_WITH_WEIGHTS = traits.WEIGHTED | {"SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"}
_MOST_JOINED = 10
_MOST_AXES = {
    "L2_NORMALIZATION": 4,
    "STRIDED_SLICE": 4,
    "SLICE": 5,
    "TRANSPOSE": 5,
    "BROADCAST_TO": 5,
}
_USUAL_AXES = 6


def on_micro(model: Model) -> str | None:
    """The first op that TFLite Micro lacks."""
    return next((f"{op.code}{how}" for op in model.operators() for how in _micro_lacks(op)), None)


def on_litert(model: Model) -> str | None:
    """Files that were made for TFLite Micro may have these."""
    if any(map(has_a_stray_axis, (t for graph in model.subgraphs for t in graph.tensors()))):
        return "scales along an axis that their tensor lacks"
    if any(op.code == "SVDF" and op.input(4).dtype == "int8" for op in model.operators()):
        return "SVDF with an int8 state"
    return None


def xnnpack_refuses(model: Model) -> bool:
    """Whether a layer has pruned integer weights, which XNNPACK claims and then fails on."""
    dense = {op.output for op in model.operators() if op.code == "DENSIFY"}
    kernels = (op.input(1) for op in model.operators() if op.code == "FULLY_CONNECTED")
    return any(w.dtype == "int8" and (w in dense or "sparsity" in w.extras) for w in kernels)


def has_a_stray_axis(tensor: Tensor) -> bool:
    found = tensor.quantization
    return bool(found and len(tensor.shape) == 1 and found.axis)


def has_a_scale_for_each_channel(op: Operator) -> bool:
    return op.code == "DEQUANTIZE" and kind_of(op.input(0)) is QuantizationKind.PER_AXIS


def is_a_rescaling_relu6(op: Operator) -> bool:
    return op.code == "RELU6" and op.input(0).quantization != op.output.quantization


def _micro_lacks(op: Operator) -> Iterator[str]:
    """The forms of an op that TFLite Micro lacks, each as words that complete its name."""
    if op.code not in MICRO_TYPES:
        yield ""
    tensors, data = [*op.operands, *op.outputs], op.operands[_DATA_OPERAND.get(op.code, 0) :][:1]
    for x in data:
        if x.dtype not in MICRO_TYPES[op.code]:
            yield f" for {x.dtype}"
        if op.code in _WITH_WEIGHTS and (x.dtype == "float32") != (op.input(1).dtype == "float32"):
            yield " with these weights"
        if op.code == "SPACE_TO_BATCH_ND" and scale_and_zero(x)[1] and op.input(2).array.any():
            yield " that pads with a zero point"
    if any(
        kind_of(t) in (QuantizationKind.BLOCKWISE, QuantizationKind.UNKNOWN) or t.dtype == "int2"
        for t in tensors
    ):
        yield " with these weights"
    if has_a_scale_for_each_channel(op):
        yield " with these weights"
    if op.code in ("CAST", "ARG_MAX", "ARG_MIN", "SHAPE"):
        for y in op.outputs:
            if y.dtype not in (*MICRO_TYPES["CAST"], "uint32"):
                yield f" to {y.dtype}"
    if op.code in ("GATHER", "GATHER_ND") and op.input(1).dtype != "int32":
        yield f" for {op.input(1).dtype} ids"
    if op.code == "CONCATENATION" and len(op.inputs) > _MOST_JOINED:
        yield f" of more than {_MOST_JOINED} tensors"
    if op.code == "UNIDIRECTIONAL_SEQUENCE_LSTM" and not is_a_plain_lstm(op):
        yield " of this kind"
    if is_a_rescaling_relu6(op):
        yield " that changes the scale"
    limited = op.outputs if op.code == "BROADCAST_TO" else op.operands
    if any(len(t.shape) > _MOST_AXES.get(op.code, _USUAL_AXES) for t in limited):
        yield " for so many axes"
    is_as_written = op.code == "RESHAPE" and op.input(0).size == op.output.size
    if not (is_as_written or all(t.is_constant for t in deciding_operands(op) or ())):
        yield " with sizes that are computed"
