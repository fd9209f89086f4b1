"""Compute in float what a quantizer computes in integers, so that its levels can be seen.

Before: Cast(Minimum(Cast(Round(x) to int8), 7) to float32)
After:  Minimum(Round(x), 7)
"""

import numpy as np

from lce_convert.common import traits
from lce_convert.graph import Capture, Graph, Pass, Value, evaluate, op, ops, rule
from lce_convert.graph.rounded import as_rounded

_LARGEST_CONSTANT = 1 << 16


class WholeNumbersInFloat(Pass):
    name = "whole_numbers_in_float"

    @rule(op.Cast(op.BatchMatMulV3(Capture("x"), Capture("w")).named("sums")))
    def multiply_in_float(
        self, graph: Graph, root: Value, sums: Value, x: Value, w: Value
    ) -> Value | None:
        """A quantized layer of Keras 3. MLIR would refuse its product of plain int8."""
        if (x.dtype, w.dtype, sums.dtype, root.dtype) != ("int8", "int8", "int32", "float32"):
            return None
        flags = {name: bool(sums.node.attrs.get(name)) for name in ("adj_x", "adj_y")}
        floats = (ops.cast(graph, factor, "float32") for factor in (x, w))
        return ops.build(graph, "BatchMatMulV2", *floats, **flags)

    @rule(op.Cast(Capture("x")))
    def stay_in_float(self, graph: Graph, root: Value, x: Value) -> Value | None:
        is_widening = root.dtype == "float32" and "int" in x.dtype and not x.is_constant
        return _in_float(graph, x) if is_widening else None


def _in_float(graph: Graph, value: Value) -> Value | None:
    """The same integers computed in float, or None unless each step is known to fit its type."""
    inputs = value.node.inputs
    if value.op == "Cast":
        x = inputs[0]
        found = x if x.dtype == "float32" else _in_float(graph, x) if "int" in x.dtype else None
    elif value.op in traits.EXTREMES | traits.SUMS and inputs[1].is_constant:
        constant, operand = evaluate(graph, inputs[1]).astype("f"), _in_float(graph, inputs[0])
        is_exact = operand and np.abs(constant).max(initial=0) <= _LARGEST_CONSTANT
        found = ops.build(graph, value.op, operand, constant) if is_exact else None
    else:
        return None
    rounded, limits = found and as_rounded(graph, found), np.iinfo(value.dtype)
    if not rounded or (rounded.values % 1).any():
        return None
    return (
        found if limits.min <= rounded.values.min() and rounded.values.max() <= limits.max else None
    )
