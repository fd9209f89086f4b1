"""Report a low-bit layer whatever its quantizer is made of, by running that quantizer.

The ops between the layer and the layers before it are run on noise. If they give few values, and
no proof says so, then the layer will stay float for want of that proof.
"""

import math

import numpy as np

from lce_convert.common import traits
from lce_convert.common.diagnostics import Code
from lce_convert.graph import Array, Graph, Pass, Skip, Value, evaluate, op, ops, rule, walk
from lce_convert.targets.lowering.levels import ladder, why_not_levels
from lce_convert.targets.lowering.planes import FEWEST, has_few_values
from lce_convert.targets.lowering.weights import has_few_weights

_SPREADS = (0.1, 1, 1, 30)
_FEWEST_A_CHANNEL = 64
_OPAQUE = traits.WEIGHTED | traits.LOOKUPS | traits.CALLS | traits.TF1_CONTROL
_OPAQUE |= {"TensorListGetItem", "TensorListStack"}


class FindMissedLayers(Pass):
    name = "find_missed_layers"

    @rule(op(*traits.WEIGHTED))
    def explain(self, graph: Graph, root: Value) -> None:
        x, _ = ops.operand_and_kernel(root)
        x = ops.behind(x, *traits.PADS, "SpaceToBatchND", *traits.LAYOUTS)
        if x.is_constant or ladder(graph, x) or not has_few_weights(graph, root):
            return
        region = [v for v in walk([x], _operands) if not v.is_constant]
        if not why_not_levels(graph, x) and _shows_few_values(graph, x, region):
            kinds = dict.fromkeys(v.op for v in region if v is x or not _is_source(v))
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


def _shows_few_values(graph: Graph, x: Value, region: list[Value]) -> bool:
    sources, rng = list(filter(_is_source, region)), np.random.default_rng(0)
    if any(v.shape is None or v.dtype != "float32" for v in sources):
        return False
    results = []
    for spread in _SPREADS:
        given = {v: _stand_in(graph, v, spread, rng) for v in sources}
        try:
            results.append(evaluate(graph, x, given))
        except graph.kernels.errors:
            return False
        if not _is_coarse(results[-1]):
            return False
    return any(np.ptp(y) > 0 for y in results)


def _stand_in(graph: Graph, source: Value, spread: float, rng: np.random.Generator) -> Array:
    shape = [size or 1 for size in source.dims]
    if source.op == "GatherV2" and source.node.inputs[0].is_constant:
        return rng.choice(evaluate(graph, source.node.inputs[0]).ravel(), shape)
    return spread * rng.standard_normal(shape, np.float32)


def _is_coarse(y: Array) -> bool:
    """In all, or in each channel."""
    rows = y.reshape(-1, *y.shape[-1:]).T
    by_channel = math.prod(rows.shape[1:]) >= _FEWEST_A_CHANNEL and all(map(has_few_values, rows))
    return by_channel or (y.size >= FEWEST and has_few_values(y[y != 0]) and has_few_values(y))
