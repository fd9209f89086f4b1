"""What TensorFlow Lite for Microcontrollers lacks or gets wrong."""

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Emitter, Model, Operator, Quantization, Tensor
from lce_convert.graph import Log
from lce_convert.targets.rescaling import SCALABLE, scale_output
from lce_convert.targets.target import Fault

# The ops that we know it to have, by the types of their data. Any other counts as missing.
_OPS = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": """
        ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTH_TO_SPACE DEPTHWISE_CONV_2D ELU
        FULLY_CONNECTED GATHER HARD_SWISH LEAKY_RELU LOG_SOFTMAX LOGISTIC MAX_POOL_2D MEAN
        MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
        RSQRT SOFTMAX SPACE_TO_DEPTH SQUARED_DIFFERENCE SUM TANH TRANSPOSE TRANSPOSE_CONV""",
    "float32 int8 int32": """
        ADD ARG_MAX ARG_MIN CONCATENATION DIV EXPAND_DIMS MAXIMUM MINIMUM MUL PACK PAD PADV2 SLICE
        SPLIT SPLIT_V SUB UNPACK""",
    "float32 int8 int32 bool": """
        CAST EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL RESHAPE SQUEEZE STRIDED_SLICE""",
    "float32 int8 bool": "SELECT_V2",
    "float32 int8 uint8": "DEQUANTIZE QUANTIZE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR",
    "resource": "ASSIGN_VARIABLE CALL_ONCE READ_VARIABLE VAR_HANDLE",
}
_TYPES = {code: types.split() for types, codes in _OPS.items() for code in codes.split()}
_MOST_AXES = 4


def obstacle(model: Model) -> str | None:
    """The first op that it cannot run, or not correctly."""
    for op in model.operators():
        data = op.operands[op.code == "SPLIT" :][:1]
        tensors = [*op.operands, *op.outputs]
        if op.code not in _TYPES:
            return op.code
        for tensor in (*data, *(t for t in tensors if t.dtype == "int64")):
            if tensor.dtype not in _TYPES[op.code]:
                return f"{op.code} for {tensor.dtype}"
        if _has_scale_a_channel(op) or (op.code in SCALABLE and op.input(1).dtype != data[0].dtype):
            return f"{op.code} with these weights"
        if any(len(tensor.shape) > _MOST_AXES for tensor in tensors):
            return f"{op.code} for so many axes"
        if any(
            not t.is_constant and t.dtype == "int32" for t in op.operands[1:]
        ) and op.code not in ("ADD", "GATHER"):
            return f"{op.code} with sizes that are computed"
    return None


class FirstScaleOnly(Fault):
    """Its DEQUANTIZE uses the first scale for every channel. So the scales are applied later."""

    name = "first_scale_only"

    def finish(self, model: Model, log: Log) -> None:
        for subgraph in model.subgraphs:
            out, readers, later = Emitter(), subgraph.readers(), dict[Operator, Array]()
            for op in subgraph.operators:
                out.layer = op.layer
                out.operators.append(op)
                if op in later:
                    scale_output(out, op, later[op])
                elif _has_scale_a_channel(op):
                    scales = _take_scales(op.input(0))
                    if all(_is_kernel_of(r, op.output) for r in readers[op.output]):
                        later.update(dict.fromkeys(readers[op.output], scales.ravel()))
                    else:
                        weights, op.outputs = op.output, [op.output.twin()]
                        out.arithmetic("MUL", op.output, scales)
                        out.finish_in(weights)
            subgraph.operators = out.operators


def _has_scale_a_channel(op: Operator) -> bool:
    given = op.input(0).quantization if op.code == "DEQUANTIZE" else None
    return given is not None and len(given.scale) > 1


def _take_scales(codes: Tensor) -> Array:
    """Shaped to broadcast. The codes are left with a scale of 1."""
    assert codes.quantization
    given, codes.quantization = codes.quantization, Quantization((1.0,), (0,))
    return np.array(given.scale, np.float32).reshape(-1, *[1] * (len(codes.shape) - 1 - given.axis))


def _is_kernel_of(op: Operator, weights: Tensor) -> bool:
    return op.code in SCALABLE and op.input(0) is not weights is op.input(1)
