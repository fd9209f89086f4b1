"""Look ids up in one table where TensorFlow splits them among its shards.

Before: DynamicStitch(positions..., Gather(shard, DynamicPartition(ids // n, ids % n))...)
After:  Gather(table, ids)
"""

import numpy as np

from lce_convert.graph import Graph, Value, evaluate, ops, traits, walk

_ID_BY_ID = traits.CASTS | traits.ARITHMETIC | traits.EXTREMES | traits.CHOICES
_ID_BY_ID |= {"FloorMod", "FloorDiv", "Less"}


def merged_lookup(graph: Graph, stitched: Value) -> Value | None:
    """One lookup in a whole table that replaces a stitch of its shards, if that is possible."""
    count = len(stitched.node.inputs) // 2
    places, parts = stitched.node.inputs[:count], stitched.node.inputs[count:]
    if stitched.is_constant or any(
        p.op != "GatherV2" or not p.node.inputs[0].is_constant for p in parts
    ):
        return None
    shares = [part.node.inputs[1] for part in parts]
    split, numbered = shares[0].node, places[0].node
    if not (
        split.op == numbered.op == "DynamicPartition"
        and (shares, places) == (split.outputs, numbered.outputs)
        and split.inputs[1] is numbered.inputs[1]
        and all(part.node.inputs[2].is_constant for part in parts)
        and not any(evaluate(graph, part.node.inputs[2]) for part in parts)
    ):
        return None
    region = walk(
        split.inputs, lambda v: v.node.inputs if v.op in _ID_BY_ID and not v.is_constant else ()
    )
    sources = [v for v in region if v.op not in _ID_BY_ID or v.is_constant]
    varying = [v for v in sources if not v.is_constant or v.shape != ()]
    if (
        len(varying) != 1
        or len(varying[0].dims) != 1
        or not _counts_up(graph, numbered.inputs[0], varying[0])
    ):
        return None
    # The table is what looking up every id gives, so the rule that splits them does not matter.
    every = np.arange(sum(part.node.inputs[0].dims[0] or 0 for part in parts))
    given = {varying[0]: every.astype(varying[0].dtype), numbered.inputs[0]: every.astype(np.int32)}
    try:
        return ops.gather(graph, graph.constant(evaluate(graph, stitched, given)), varying[0])
    except graph.kernels.errors:
        return None  # the shards do not hold every id below their total


def _counts_up(graph: Graph, positions: Value, ids: Value) -> bool:
    """Whether the positions are `range(len(ids))`."""
    trial = np.zeros(ids.dims[0] or 3, ids.dtype)
    try:
        return np.array_equal(evaluate(graph, positions, {ids: trial}), np.arange(len(trial)))
    except graph.kernels.errors:
        return False
