"""Build nodes. Operands may be values, arrays or numbers."""

import functools
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array, Shape
from lce_convert.graph.evaluation import ELEMENTWISE, evaluate
from lce_convert.graph.ir import Graph, Value


def build(graph: Graph, op: str, *operands: Any, **attrs: Any) -> Value:
    """Add any op, by its `tf.raw_ops` name. Type attributes and the shape are inferred."""
    inputs = [x if isinstance(x, Value) else graph.constant(x) for x in operands]
    if op in ELEMENTWISE:
        dtype = (
            "bool" if op in traits.COMPARISONS else "float32" if op == "Bsign" else inputs[-1].dtype
        )
        return graph.node(op, inputs, attrs, [(dtype, _broadcast(inputs))]).output
    return graph.node(op, inputs, attrs, graph.kernels.infer(op, inputs, attrs)).output


def like(graph: Graph, original: Value, *operands: Value) -> Value:
    """The same op with the same result type, on other leading operands."""
    node = original.node
    inputs = [*operands, *node.inputs[len(operands) :]]
    types = [(value.dtype, value.shape) for value in node.outputs]
    twin = graph.node(node.op, inputs, node.attrs, types)
    twin.layer = node.layer
    return twin.outputs[original.index]


def bsign(graph: Graph, x: Value) -> Value:
    """+1 where x is at least zero (or true), else -1."""
    return build(graph, "Bsign", x)


def affine(graph: Graph, x: Value, scale: Array | float, offset: Array | float) -> Value:
    if np.any(scale != 1):
        x = build(graph, "Mul", x, graph.constant(scale, x.dtype))
    if np.any(offset != 0):
        x = build(graph, "AddV2", x, graph.constant(offset, x.dtype))
    return x


def cast(graph: Graph, x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    return graph.node("Cast", [x], {"DstT": dtype}, [(dtype, x.shape)]).output


def reshape(graph: Graph, x: Value, shape: Shape) -> Value:
    """Reshape a value to a shape of which one size may be None."""
    while x.shape != shape and x.op in traits.RESHAPES:
        x = x.node.inputs[0]
    if x.shape == shape:
        return x
    sizes = graph.constant([-1 if size is None else size for size in shape], "int32")
    return graph.node("Reshape", [x, sizes], {}, [(x.dtype, shape)]).output


def transpose(graph: Graph, x: Value, order: Sequence[int]) -> Value:
    if x.op == "Transpose" and x.node.inputs[1].is_constant:
        x, inner = x.node.inputs
        order = (evaluate(graph, inner)[list(order)] % len(order)).tolist()
    if list(order) == sorted(order):
        return x
    shape = None if x.shape is None else tuple(x.shape[axis] for axis in order)
    permutation = graph.constant(order, "int32")
    return graph.node("Transpose", [x, permutation], {}, [(x.dtype, shape)]).output


def concat(graph: Graph, parts: Sequence[Value]) -> Value:
    """Along the last axis."""
    if len(parts) == 1:
        return parts[0]
    return build(graph, "ConcatV2", *parts, len(parts[0].dims) - 1, N=len(parts))


def part(graph: Graph, x: Value, axis: int, start: int, stop: int) -> Value:
    """`x[start:stop]` along one axis."""
    if (start, stop) == (0, x.dims[axis]):
        return x
    bounds = [np.array([0] * axis + [end], np.int32) for end in (start, stop)]
    whole = (1 << axis) - 1
    return build(
        graph,
        "StridedSlice",
        x,
        *bounds,
        np.ones(axis + 1, np.int32),
        begin_mask=whole,
        end_mask=whole,
    )


def total(graph: Graph, terms: Sequence[Value]) -> Value:
    return functools.reduce(lambda a, b: build(graph, "AddV2", a, b), terms)


def gather(graph: Graph, table: Value, indices: Any, axis: int = 0) -> Value:
    return build(graph, "GatherV2", table, indices, axis)


def sealed(graph: Graph, array: Array, table_bits: int = 0) -> Value:
    """A constant that reaches the file as it is: MLIR neither folds nor copies it.

    A table whose elements hold numbers of another width gives that width, for the report.
    """
    attrs = {"value": array, "table_bits": table_bits}
    return graph.node("Sealed", [], attrs, [(array.dtype.name, array.shape)]).output


def behind(value: Value, *kinds: str) -> Value:
    """What is left once ops of these kinds are peeled off, by their first operand."""
    while value.op in kinds:
        value = value.node.inputs[0]
    return value


def operand_and_kernel(layer: Value) -> tuple[Value, Value]:
    """The activations and the weights of a `WEIGHTED` op."""
    inputs = layer.node.inputs
    return inputs[2 if layer.op == "Conv2DBackpropInput" else 0], inputs[min(1, len(inputs) - 1)]


def _broadcast(values: Sequence[Value]) -> Shape | None:
    if any(value.shape is None for value in values):
        return None
    shape = []
    for sizes in zip_longest(*(reversed(value.dims) for value in values), fillvalue=1):
        fixed = [size for size in sizes if size not in (1, None)]
        shape.append(fixed[0] if fixed else None if None in sizes else 1)
    return tuple(reversed(shape))
