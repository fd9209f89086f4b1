"""What is known of a value that was scaled by a size taken from the data."""

import math

from lce_convert.common import traits
from lce_convert.graph.evaluation import broadcast_constant
from lce_convert.graph.ir import Graph, Value


def bounds(graph: Graph, value: Value) -> tuple[float, float]:
    """The range of a value: within 1 / c for `x / (c * max(abs(x)))`, and otherwise infinite."""
    factor = peak_factor(graph, *value.node.inputs) if value.op in traits.DIVISIONS else 0
    return (-1 / factor, 1 / factor) if factor else (-math.inf, math.inf)


def peak_factor(graph: Graph, x: Value, divisor: Value) -> float:
    """The c of a divisor `c * max(abs(x))` whose axes still line up with x, or else 0."""
    inputs = divisor.node.inputs
    if divisor.op == "Max" and inputs[0].op == "Abs" and inputs[0].node.inputs[0] is x:
        lines_up = divisor.shape == () or divisor.node.attrs.get("keep_dims", False)
        return 1.0 if lines_up else 0.0
    if divisor.op == "Mul":
        for scale, rest in (inputs, inputs[::-1]):
            constant = broadcast_constant(graph, scale)
            if constant is not None and not constant.ndim and constant > 0:
                return float(constant) * peak_factor(graph, x, rest)
    return 0


def least(graph: Graph, value: Value) -> float:
    """A lower bound of a value's elements if one from zero up is known, or else -inf."""
    if (constant := broadcast_constant(graph, value)) is not None:
        return float(constant.min()) if constant.size and constant.min() >= 0 else -math.inf
    inputs = value.node.inputs
    if value.op in ("Abs", "Square", "Relu", "Relu6", "Exp", "Sigmoid"):
        return 0
    if value.op in ("Max", "Mean", "Sum", *traits.LAYOUTS):
        return least(graph, inputs[0])
    if value.op == "Sqrt":
        return math.sqrt(max(0, least(graph, inputs[0])))
    if value.op in ("Add", "AddV2", "Maximum", "Mul"):
        a, b = (least(graph, v) for v in inputs)
        if value.op == "Mul":
            return a * b if min(a, b) >= 0 else -math.inf
        return max(a, b) if value.op == "Maximum" else a + b
    return -math.inf
