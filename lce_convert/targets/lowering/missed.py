"""Report a low-bit layer whatever its quantizer is made of, by running that quantizer.

The ops between the layer and the layers before it are run on noise. If they give few values, and
no proof says so, then the layer will stay float for want of that proof.
"""

import math

import numpy as np

from lce_convert.common.diagnostics import Code
from lce_convert.graph import Array, Graph, Pass, Skip, Value, evaluate, op, ops, rule, walk
from lce_convert.targets.lowering.levels import ladder, why_not_levels
from lce_convert.targets.lowering.planes import has_few_values
from lce_convert.targets.lowering.weights import low_bit_kernel

_SPREADS = (0.1, 1, 1, 30)
_FEWEST = 8  # elements, for few values to mean anything
_FEWEST_A_CHANNEL = 64
_OPAQUE = (
    *(*ops.WEIGHTED, "GatherV2", "TensorListGetItem", "TensorListStack", "PartitionedCall"),
    *("StatelessWhile", "StatelessIf", "Switch", "Merge", "Enter"),
)


class FindMissedLayers(Pass):
    name = "find_missed_layers"

    @rule(op(*ops.WEIGHTED))
    def explain(self, graph: Graph, root: Value) -> None:
        x, w = ops.operand_and_kernel(root)
        x = ops.behind(x, "Pad", "PadV2", "SpaceToBatchND", *ops.LAYOUTS)
        if (
            x.is_constant
            or _is_source(x)
            or not w.is_constant
            or not _has_few_weights(graph, root, w)
        ):
            return
        if ladder(graph, x):
            if root.op != "Conv2DBackpropInput" and not low_bit_kernel(graph, w):
                raise Skip(
                    "its kernel has few values, but they are unevenly spaced",
                    code=Code.TOO_MANY_LEVELS,
                )
            return
        region = [v for v in walk([x], _operands) if not v.is_constant]
        if not why_not_levels(graph, x) and _shows_few_values(graph, x, region):
            kinds = dict.fromkeys(v.op for v in region if not _is_source(v))
            raise Skip(
                "its input shows few values, but they are not provably even steps of one "
                f"tensor; in the way are {', '.join(list(kinds)[:6])}",
                "write its quantizer with elementwise ops, or use ste_sign",
                Code.UNKNOWN_SPELLING,
            )


def _is_source(value: Value) -> bool:
    node = value.node
    return not value.is_constant and (not node.inputs or node.is_stateful or node.op in _OPAQUE)


def _operands(value: Value) -> list[Value]:
    return [] if value.is_constant or _is_source(value) else value.node.inputs


def _has_few_weights(graph: Graph, layer: Value, w: Value) -> bool:
    if w.op == "Bsign":
        return True
    kernel, attrs = evaluate(graph, w), layer.node.attrs
    is_transposed = attrs.get("transpose_b") or attrs.get("adj_y")
    first = np.take(kernel, 0, -2 if is_transposed or layer.op == "Conv2DBackpropInput" else -1)
    return first.size >= _FEWEST and first.any() and has_few_values(first)


def _shows_few_values(graph: Graph, x: Value, region: list[Value]) -> bool:
    sources, rng = list(filter(_is_source, region)), np.random.default_rng(0)
    if any(v.shape is None or v.dtype != "float32" for v in sources):
        return False
    results = []
    for spread in _SPREADS:
        shapes = {v: [size or 1 for size in v.dims] for v in sources}
        given = {v: spread * rng.standard_normal(shape, np.float32) for v, shape in shapes.items()}
        try:
            results.append(evaluate(graph, x, given))
        except graph.kernels.errors:
            return False
        if not _is_coarse(results[-1]):
            return False
    return any(np.ptp(y) > 0 for y in results)


def _is_coarse(y: Array) -> bool:
    """In all, or in each channel."""
    rows = y.reshape(-1, *y.shape[-1:]).T
    by_channel = math.prod(rows.shape[1:]) >= _FEWEST_A_CHANNEL and all(map(has_few_values, rows))
    return by_channel or (y.size >= _FEWEST and has_few_values(y[y != 0]) and has_few_values(y))
