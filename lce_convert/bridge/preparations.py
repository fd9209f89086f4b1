"""What is done to a graph just before MLIR, to spare it work and to keep clear of its faults."""

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import compact, element_count
from lce_convert.graph import (
    Array,
    Capture,
    Constant,
    Graph,
    Log,
    Node,
    Pass,
    Scalar,
    Value,
    evaluate,
    op,
    ops,
    rule,
)

FAKE_QUANT = ("FakeQuantWithMinMax", "QuantizeAndDequantize")
SEALED_TABLE_BYTES = 1 << 20
_LARGE_TERM, _MOST_BROADCAST_AXES = 1024, 4  # elements, and the axes that every runtime takes
_EPSILON = 1e-3  # of an earlier constant


def is_fake_quant(node: Node) -> bool:
    return node.op.startswith(FAKE_QUANT)


class FoldConstants(Pass):
    """Evaluate constants, so that only a weight's final value goes into the protobuf."""

    name = "fold_constants"

    def run(self, graph: Graph, log: Log) -> None:
        fake_quantized: set[Node] = set()  # MLIR must see these to learn the weight's scale
        for node in graph.nodes():
            if is_fake_quant(node) or any(value.node in fake_quantized for value in node.inputs):
                fake_quantized.add(node)
        for node in reversed(graph.nodes()):
            if not node.is_constant or node.is_removed or node in fake_quantized:
                continue
            for value in [value for value in node.outputs if value.users]:
                if _is_large_table(value):
                    graph.replace(value, ops.sealed(graph, evaluate(graph, value)))
                elif _is_a_large_term(value) and (smaller := _without_repeats(graph, value)):
                    graph.replace(value, smaller)
                elif node.op != "Const":
                    graph.replace(value, graph.constant(evaluate(graph, value)))


def _is_large_table(value: Value) -> bool:
    """MLIR has nothing to add to a table, and would copy it many times."""
    only_looked_up = all(u.op == "GatherV2" and u.inputs[0] is value for u in value.users)
    is_table = only_looked_up and value.op == "Const" and value.dtype != "string"
    return is_table and value.node.attrs["value"].nbytes >= SEALED_TABLE_BYTES


def _is_a_large_term(value: Value) -> bool:
    """Whether it is only read by arithmetic that would broadcast it, as an attention mask is."""

    def broadcasts(user: Node) -> bool:
        others = [x for x in user.inputs if not x.is_constant]
        return user.op in traits.ARITHMETIC and [x.dims for x in others] == [user.output.dims]

    is_large = (element_count(value.dims) or 0) >= _LARGE_TERM
    is_plain = value.dtype == "float32" and len(value.dims) <= _MOST_BROADCAST_AXES
    return is_large and is_plain and all(map(broadcasts, value.users))


def _without_repeats(graph: Graph, term: Value) -> Value | None:
    """The term without the axes along which it repeats, or as a sum of two much smaller ones."""
    whole = evaluate(graph, term)
    small = compact(whole)
    if term.op in traits.SUMS:
        parts = [compact(evaluate(graph, x)) for x in term.node.inputs]
        if 2 * sum(part.size for part in parts) <= small.size:
            return ops.build(graph, term.op, *(ops.sealed(graph, part) for part in parts))
    return graph.constant(small) if small.size < whole.size else None


class AvoidMlirFaults(Pass):
    """Rewrite what MLIR would refuse or get wrong."""

    name = "avoid_mlir_faults"

    @rule(op.TopKV2(Capture("x"), Constant("k")))
    def narrow_k(self, graph: Graph, root: Value, k: Array) -> None:
        """MLIR knows only an int32 k."""
        if k.dtype != "int32":
            graph.set_input(root.node, 1, graph.constant(k, "int32"))

    @rule(op.Mul(Constant("slope"), op.Relu(op.Neg(Capture("x"))).named("below")))
    def rank_slope(self, graph: Graph, root: Value, slope: Array, x: Value, below: Value) -> None:
        """MLIR makes one op of a PReLU only if the slope has all axes but the first."""
        if x.shape and 0 < slope.ndim < len(x.shape) - 1:
            ranked = slope.reshape((1,) * (len(x.shape) - 1 - slope.ndim) + slope.shape)
            graph.set_input(root.node, int(root.node.inputs[0] is below), graph.constant(ranked))

    @rule(op("Add", "AddV2", "Sub", "Mul"))
    def make_scalar(self, graph: Graph, root: Value) -> None:
        """MLIR folds a constant of shape [1] wrongly into a later Dense."""
        inputs = root.node.inputs
        for index, x in enumerate(inputs):
            if x.op == "Const" and x.shape == (1,) and inputs[1 - index].dims:
                graph.set_input(root.node, index, graph.constant(evaluate(graph, x).reshape(())))

    @rule(op("Add", "AddV2", "Sub")(Capture("codes"), Scalar("shift")))
    def keep_zero_point(self, graph: Graph, root: Value, codes: Value, shift: float) -> None:
        """MLIR folds a zero point into the next bias, so a sum of zeros gets either sign."""
        is_clamped_next = all(user.op in traits.EXTREMES for user in root.users)
        is_a_zero_point = (shift % 1 == 0 and _are_whole(codes)) or _are_signs(codes, abs(shift))
        if root.dtype == "float32" and is_a_zero_point and not is_clamped_next:
            _seal_term(graph, root, codes, shift)

    @rule(op("Add", "AddV2", "Sub")(Capture("x"), Scalar("epsilon")))
    def keep_epsilon(self, graph: Graph, root: Value, x: Value, epsilon: float) -> None:
        """MLIR adds a constant to an earlier one, beside which an epsilon vanishes."""
        if root.dtype == "float32" and 0 < abs(epsilon) < _EPSILON * _largest_shift(x):
            _seal_term(graph, root, x, epsilon)


def _seal_term(graph: Graph, total: Value, x: Value, number: float) -> None:
    """Hide from MLIR the number that a sum has beside `x`."""
    index = int(total.node.inputs[0] is x)
    graph.set_input(total.node, index, ops.sealed(graph, np.asarray(number, np.float32)))


def _largest_shift(x: Value) -> float:
    """The largest constant that is added to this value by the arithmetic just before it."""
    largest = 0.0
    while x.op in traits.ARITHMETIC and any(operand.op == "Const" for operand in x.node.inputs):
        other, constant = sorted(x.node.inputs, key=lambda operand: operand.op == "Const")
        if x.op in traits.SUMS:
            largest = max(largest, float(np.abs(constant.node.attrs["value"]).max(initial=0)))
        x = other
    return largest


def _are_whole(x: Value) -> bool:
    """Whether they are a quantizer's codes, as far as a glance tells."""
    x = ops.behind(x, *traits.EXTREMES, *traits.SUMS, *traits.RELUS, *traits.PICKS)
    is_an_integer = x.op == "Cast" and "int" in x.node.inputs[0].dtype
    return not x.is_constant and (is_an_integer or x.op in ("Round", "Rint", "Floor", "Ceil"))


def _are_signs(x: Value, magnitude: float) -> bool:
    """Whether they are signs of this magnitude, so that adding it gives zeros."""
    if ops.behind(x, "Mul", *traits.PICKS).op != "Bsign":
        return False
    scaled = ops.behind(x, *traits.PICKS).node
    factors = [
        c.node.attrs["value"] for c in scaled.inputs if scaled.op == "Mul" and c.op == "Const"
    ]
    return bool(np.all(np.abs(factors[0] if factors else 1) == np.float32(magnitude)))
