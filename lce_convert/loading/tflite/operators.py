"""The builtin ops that can be lifted, each as the TensorFlow ops that compute the same."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lce_convert.flatbuffer import Operator
from lce_convert.graph import Graph, Skip, Value, ops

Lifter = Callable[..., Value]  # of the graph, the op and its operands

_PADDINGS = ("SAME", "VALID")
_MASKS = {
    "begin_mask": "beginMask",
    "end_mask": "endMask",
    "ellipsis_mask": "ellipsisMask",
    "new_axis_mask": "newAxisMask",
    "shrink_axis_mask": "shrinkAxisMask",
}
_NAMED_ALIKE = """
    ABS CEIL EQUAL EXP FILL FLOOR GATHER_ND GREATER GREATER_EQUAL LESS LESS_EQUAL
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM MINIMUM MUL NEG NOT_EQUAL PAD RELU RELU6 ROUND RSQRT
    SELECT SIGN SLICE SQRT SQUARE SUB TANH TILE TRANSPOSE WHERE ZEROS_LIKE
"""


def _as(name: str, **options: str) -> Lifter:
    """A lifter to an op with the same operands. `options` maps its attributes to the file's."""

    def lift(graph: Graph, op: Operator, *operands: Value) -> Value:
        attrs = {attr: getattr(op.options, field) for attr, field in options.items()}
        return ops.build(graph, name, *operands, **attrs)

    return lift


def _require(condition: object) -> None:
    if not condition:
        raise Skip


def _clip(low: float, high: float) -> Lifter:
    return lambda graph, op, x: ops.build(
        graph, "Minimum", ops.build(graph, "Maximum", x, low), high
    )


def _divide(graph: Graph, op: Operator, x: Value, y: Value) -> Value:
    _require(x.dtype == "float32")
    return ops.build(graph, "RealDiv", x, y)


def _select(graph: Graph, op: Operator, mask: Value, then: Value, otherwise: Value) -> Value:
    """Lift a SELECT_V2, as a DivNoNan if it makes a division by zero give zero."""
    if (mask.op, otherwise.op) == ("Equal", "RealDiv") and otherwise.shape == op.output.dims:
        (tested, zero), (x, divisor) = mask.node.inputs, otherwise.node.inputs
        if tested is divisor and _is_zero(zero) and _is_zero(then):
            return ops.build(graph, "DivNoNan", x, divisor)
    return ops.build(graph, "SelectV2", mask, then, otherwise)


def _broadcast(graph: Graph, op: Operator, x: Value, shape: Value) -> Value:
    if x.shape == ():
        return ops.build(graph, "Fill", shape, x)
    return ops.build(graph, "BroadcastTo", x, shape)


def _is_zero(value: Value) -> bool:
    return value.op == "Const" and not np.any(value.node.attrs["value"])


def _softmax(graph: Graph, op: Operator, x: Value) -> Value:
    _require(op.options.beta == 1)
    return ops.build(graph, "Softmax", x)


def _reshape(graph: Graph, op: Operator, x: Value, *sizes: Value) -> Value:
    """Lift a reshape, and keep the Squeeze and ExpandDims of TensorFlow's 1D convolutions."""
    old, new = op.input(0).dims, op.output.dims
    if op.code == "EXPAND_DIMS":
        return ops.build(graph, "ExpandDims", x, *sizes)
    if op.code == "SQUEEZE" and new.count(None) > 1:
        dropped = [] if op.options.squeezeDims is None else list(map(int, op.options.squeezeDims))
        _require(dropped)  # or it would depend on which open sizes happen to be 1
        return graph.node("Squeeze", [x], {"squeeze_dims": dropped}, [(x.dtype, new)]).output
    for axis, size in enumerate(old):
        if axis == 0 or size != 1:
            continue
        if new == old[:axis] + old[axis + 1 :] and new.count(None) <= 1:  # two may have swapped
            return graph.node("Squeeze", [x], {"squeeze_dims": [axis]}, [(x.dtype, new)]).output
    if new.count(None) <= 1:
        return ops.reshape(graph, x, new)
    _require(sizes)
    return ops.build(graph, "Reshape", x, *sizes)


def _strided_slice(graph: Graph, op: Operator, *operands: Value) -> Value:
    given = op.options  # TensorFlow lets a shrunk axis ignore its other masks, and LiteRT does not
    _require(not given.shrinkAxisMask & (given.beginMask | given.newAxisMask | given.ellipsisMask))
    return _as("StridedSlice", **_MASKS)(graph, op, *operands)


def _mirror_pad(graph: Graph, op: Operator, x: Value, pads: Value) -> Value:
    return ops.build(graph, "MirrorPad", x, pads, mode=("REFLECT", "SYMMETRIC")[op.options.mode])


def _gather(graph: Graph, op: Operator, table: Value, ids: Value) -> Value:
    _require(not (table.is_constant and ids.is_constant))  # folded, it would be larger
    return ops.build(
        graph, "GatherV2", table, ids, op.options.axis, batch_dims=op.options.batchDims
    )


def _sparse_to_dense(
    graph: Graph, op: Operator, places: Value, shape: Value, *rest: Value
) -> Value:
    return ops.build(graph, "SparseToDense", places, ops.cast(graph, shape, places.dtype), *rest)


def _window(op: Operator) -> dict[str, Any]:
    given = op.options
    attrs = {"padding": _PADDINGS[given.padding], "strides": [1, given.strideH, given.strideW, 1]}
    if hasattr(given, "dilationHFactor"):
        attrs["dilations"] = [1, given.dilationHFactor, given.dilationWFactor, 1]
    if hasattr(given, "filterHeight"):
        attrs["ksize"] = [1, given.filterHeight, given.filterWidth, 1]
    return attrs


def _pool(name: str) -> Lifter:
    return lambda graph, op, x: ops.build(graph, name, x, **_window(op))


def _kernel(graph: Graph, w: Value, order: tuple[int, ...]) -> Value:
    _require(w.is_constant and w.dtype == "float32")
    if w.op == "Const":
        return graph.constant(w.node.attrs["value"].transpose(order))
    return ops.transpose(graph, w, order)


def _biased(graph: Graph, y: Value, bias: Value | None) -> Value:
    return y if bias is None or _is_zero(bias) else ops.build(graph, "BiasAdd", y, bias)


def _convolution(graph: Graph, op: Operator, x: Value, w: Value, b: Value | None = None) -> Value:
    y = ops.build(graph, "Conv2D", x, _kernel(graph, w, (1, 2, 3, 0)), **_window(op))
    return _biased(graph, y, b)


def _depthwise(graph: Graph, op: Operator, x: Value, w: Value, b: Value | None = None) -> Value:
    _, height, width, units = op.input(1).shape
    channels = op.input(0).shape[-1]
    kernel = _kernel(graph, w, (1, 2, 3, 0))
    kernel = ops.reshape(graph, kernel, (height, width, channels, units // channels))
    return _biased(graph, ops.build(graph, "DepthwiseConv2dNative", x, kernel, **_window(op)), b)


def _transposed(
    graph: Graph, op: Operator, sizes: Value, w: Value, x: Value, b: Value | None = None
) -> Value:
    kernel = _kernel(graph, w, (1, 2, 0, 3))
    return _biased(
        graph, ops.build(graph, "Conv2DBackpropInput", sizes, kernel, x, **_window(op)), b
    )


def _dense(graph: Graph, op: Operator, x: Value, w: Value, b: Value | None = None) -> Value:
    _require(op.output.dims.count(None) <= 1)
    rows = None if None in x.dims else op.input(0).size // op.input(1).shape[1]
    matrix = ops.reshape(graph, x, (rows, op.input(1).shape[1]))
    y = ops.build(graph, "MatMul", matrix, _kernel(graph, w, (1, 0)))
    return ops.reshape(graph, _biased(graph, y, b), op.output.dims)


LIFTERS: dict[str, Lifter] = {
    **{code: _as(code.title().replace("_", "")) for code in _NAMED_ALIKE.split()},
    "ADD": _as("AddV2"),
    "DIV": _divide,
    "LOGISTIC": _as("Sigmoid"),
    "LEAKY_RELU": _as("LeakyRelu", alpha="alpha"),
    "RELU_N1_TO_1": _clip(-1.0, 1.0),
    "RELU_0_TO_1": _clip(0.0, 1.0),
    "SOFTMAX": _softmax,
    "CAST": lambda graph, op, x: ops.cast(graph, x, op.output.dtype),
    "MEAN": _as("Mean", keep_dims="keepDims"),
    "REDUCE_PROD": _as("Prod", keep_dims="keepDims"),
    "BROADCAST_TO": _broadcast,
    "SELECT_V2": _select,
    "SUM": _as("Sum", keep_dims="keepDims"),
    "REDUCE_MAX": _as("Max", keep_dims="keepDims"),
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), _reshape),
    "SHAPE": lambda graph, op, x: ops.build(graph, "Shape", x, out_type=op.output.dtype),
    "PACK": _as("Pack", axis="axis"),
    "PADV2": _as("PadV2"),
    "MIRROR_PAD": _mirror_pad,
    "REVERSE_V2": _as("ReverseV2"),
    "RESIZE_NEAREST_NEIGHBOR": _as(
        "ResizeNearestNeighbor", align_corners="alignCorners", half_pixel_centers="halfPixelCenters"
    ),
    "CONCATENATION": lambda graph, op, *x: ops.build(graph, "ConcatV2", *x, op.options.axis),
    "SPLIT": _as("Split", num_split="numSplits"),
    "STRIDED_SLICE": _strided_slice,
    "SPACE_TO_BATCH_ND": _as("SpaceToBatchND"),
    "BATCH_TO_SPACE_ND": _as("BatchToSpaceND"),
    "SPACE_TO_DEPTH": _as("SpaceToDepth", block_size="blockSize"),
    "DEPTH_TO_SPACE": _as("DepthToSpace", block_size="blockSize"),
    "SPARSE_TO_DENSE": _sparse_to_dense,
    "GATHER": _gather,
    "EMBEDDING_LOOKUP": lambda graph, op, ids, table: ops.gather(graph, table, ids),
    "MAX_POOL_2D": _pool("MaxPool"),
    "AVERAGE_POOL_2D": _pool("AvgPool"),
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transposed,
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _as("BatchMatMulV2", adj_x="adjX", adj_y="adjY"),
}
