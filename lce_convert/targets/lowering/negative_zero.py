"""On AArch64 LceQuantize reads the sign bit, so -0.0 is -1 there and +1 everywhere else."""

from lce_convert.graph import Graph, Value, monotone, ops

_MAKES_IT = ("Mul", "Neg", "RealDiv", "DivNoNan", "Round", "Rint", "Ceil", "Prod", "Reciprocal")
_KEEPS_IT = (
    *(*ops.LAYOUTS, "MaxPool", "ConcatV2", "StridedSlice", "Slice", "Split", "Pad", "PadV2", "Max"),
    *("Relu", "Relu6", "LeakyRelu", "Elu", "Tanh", "Floor", "Minimum", "Maximum"),
    *("Select", "SelectV2"),
)


def may_be_negative_zero(graph: Graph, value: Value) -> bool:
    """Whether the model itself can turn an ordinary number or +0.0 into -0.0 here."""
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        if value in seen or value.dtype != "float32":
            continue
        seen.add(value)
        link = monotone.as_monotone(graph, value) if value.op in monotone.AFFINE else None
        if link is not None:
            slope, offset = link.slope_and_offset()
            if (offset == 0).all():  # else the addition, of +0.0 too, clears the sign
                if (slope <= 0).any():
                    return True
                pending.append(link.operand)
        elif value.op in _MAKES_IT:
            return True
        elif value.op in _KEEPS_IT:
            pending += value.node.inputs
    return False
