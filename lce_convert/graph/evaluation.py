"""Compute a weight's chain of ops when a pass asks for its value."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array, as_signs, compact
from lce_convert.graph.ir import Graph, Node, Value, upstream

# NumPy gives the same bits as TensorFlow for these, without copying the operands.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Bsign": lambda x: as_signs(~x if x.dtype == bool else x < 0),
    "Sign": np.sign,
    "Neg": np.negative,
    "Abs": np.abs,
    "Round": np.rint,
    "Rint": np.rint,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Relu": lambda x: np.maximum(x, x.dtype.type(0)),
    "Relu6": lambda x: np.clip(x, x.dtype.type(0), x.dtype.type(6)),
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Minimum": np.minimum,
    "Maximum": np.maximum,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "LogicalNot": np.logical_not,
    "SelectV2": np.where,
}


def evaluate(graph: Graph, value: Value, given: Mapping[Value, Array] | None = None) -> Array:
    """The value's contents, which must follow from constants and what is `given`."""
    if value.op == "Const":
        array: Array = value.node.attrs["value"]
        return array
    known = dict(given or {})
    order = list(upstream([value.node], known=(v.node for v in known)))
    reads = Counter(operand for node in order for operand in node.inputs)
    for node in order:
        results = run_node(graph, node, [known[operand] for operand in node.inputs])
        known.update(zip(node.outputs, results, strict=True))
        for operand in node.inputs:  # a kernel's chain would else hold many copies of it
            reads[operand] -= 1
            if not reads[operand]:
                del known[operand]
    return known[value]


def broadcast_constant(graph: Graph, value: Value) -> Array | None:
    """The smallest array that broadcasts to the value, if its contents are known.

    That includes `ones_like(x)` and its kin, whose shape is all that depends on an input.
    """
    inputs = value.node.inputs
    if value.op in ("ZerosLike", "OnesLike"):
        return np.asarray(value.op == "OnesLike", value.dtype)
    if value.op == "Fill":
        return broadcast_constant(graph, inputs[1])
    if value.is_constant:
        return compact(evaluate(graph, value))
    if value.op in ("Neg", "Mul") and all(
        v.is_constant or v.op in ("ZerosLike", "OnesLike", "Fill") for v in inputs
    ):
        operands = [broadcast_constant(graph, operand) for operand in inputs]
        if all(operand is not None for operand in operands):
            return np.asarray(ELEMENTWISE[value.op](*operands))
    return None


def run_node(graph: Graph, node: Node, inputs: list[Array]) -> list[Array]:
    if node.op == "Const":
        return [node.attrs["value"]]
    if not inputs or node.is_stateful or any(y.dtype == "variant" for y in node.outputs):
        raise ValueError(f"{node.name!r} ({node.op}) is not a constant")
    if node.op in ELEMENTWISE and node.output.dtype != "string":
        with np.errstate(all="ignore"):
            return [np.asarray(ELEMENTWISE[node.op](*inputs)).astype(node.output.dtype, copy=False)]
    if node.op == "Reshape":
        return [inputs[0].reshape(inputs[1])]
    return graph.kernels.run(node, inputs)
