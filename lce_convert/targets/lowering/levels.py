"""Which values are known to take only two values."""

from lce_convert.common.diagnostics import Code
from lce_convert.graph import Graph, Skip, Value, broadcast_constant, monotone, ops

Levels = tuple[float, float]
_SELECTING = (
    *(*ops.LAYOUTS, "MaxPool", "StridedSlice", "Slice", "Tile", "SpaceToDepth", "DepthToSpace"),
)


def levels(graph: Graph, value: Value) -> Levels | None:
    """The lower and the higher value, if this is an affine map of a `Bsign`, rearranged."""
    node = value.node
    if value.op in ("Bsign", "Step", "Flip"):
        return -1.0, 1.0
    if value.op in _SELECTING:
        return levels(graph, node.inputs[0])
    if value.op == "Split":
        return levels(graph, node.inputs[1])
    if value.op == "ConcatV2":
        first = levels(graph, node.inputs[-2])
        return first if first and all(levels(graph, v) == first for v in node.inputs[:-2]) else None
    if value.op in ("Pad", "PadV2"):
        inner = levels(graph, node.inputs[0])
        return inner if inner and pad_value(graph, value) in inner else None
    link = monotone.as_monotone(graph, value)
    inner = levels(graph, link.operand) if link and not link.shape else None
    if link is None or inner is None or value.dtype != "float32":
        return None
    low, high = sorted(link.at(inner).tolist())
    return (low, high) if low < high else None


def pad_value(graph: Graph, padded: Value) -> float | None:
    if padded.op == "Pad":
        return 0.0
    constant = broadcast_constant(graph, padded.node.inputs[2])
    return None if constant is None else float(constant)


def why_not_levels(graph: Graph, value: Value) -> Skip | None:
    """If the value was meant to be binary, what stands in the way."""
    while value.op in (*_SELECTING, "Pad", "PadV2", "SpaceToBatchND", *monotone.MONOTONE):
        if value.op == "Bsign":
            cause = "its input is scaled by channel, or padded unevenly, after the sign"
            return Skip(cause, code=Code.UNEVEN_INPUT)
        if monotone.find_step(graph, value):
            return Skip("its sign is not fused", "add fuse_bsign to the passes", Code.UNFUSED_SIGN)
        operands = [v for v in value.node.inputs if not v.is_constant and v.dtype == "float32"]
        if value.op == "Mul" and len(operands) == 2 and any(levels(graph, v) for v in operands):
            cause = "its signs are scaled by a factor that depends on the input"
            return Skip(cause, code=Code.UNEVEN_INPUT)
        if len(operands) != 1:
            break
        value = operands[0]
    return None
