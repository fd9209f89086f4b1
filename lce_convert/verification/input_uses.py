"""What a graph does with each of its inputs, which tells the values that are worth trying."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Node, Value, broadcast_constant, evaluate, monotone, walk
from lce_convert.graph.ir import upstream

# The operands whose values an op passes on.
_PASSES_ON = {
    **dict.fromkeys(traits.PICKS | traits.CASTS | traits.SPLITS | {"Pad"}, slice(1)),
    **dict.fromkeys(
        ("GatherNd", "GatherV2", "Unique", "TFRA>DynamicPartition", "DynamicPartition"), slice(1)
    ),
    **dict.fromkeys(("Split", "SparseFillEmptyRows", "SparseReorder"), slice(1, 2)),
    **dict.fromkeys(traits.CHOICES, slice(1, 3)),
    **dict.fromkeys(traits.JOINS | traits.EXTREMES, slice(None)),
}
# An integer that only reaches these decides no size and no count of steps.
_TAKE_ANY_INTEGER = traits.ELEMENTWISE | traits.CASTS | traits.JOINS | traits.LOOKUPS
_TAKE_ANY_INTEGER |= traits.named("FloorDiv FloorMod Shape")
_TIES = np.arange(-6, 7, dtype=np.float32) / 2
_MOST_LANDMARKS = 32
_FAINTEST = 1e-30  # below it products are subnormal, which only some runtimes take for zero


@dataclass
class InputUse:
    limit: int | None = None  # it holds ids below this
    keys: list[Array] = field(default_factory=list)  # it is looked up among these
    is_sparse: bool = False
    is_counted: bool = False  # it reaches an integer, which a large value would overflow
    sets_a_size: bool = False  # or may do so, since we cannot see all that reads it
    landmarks: list[Array] = field(default_factory=list)  # where a tie, a clip or a zero is reached


class InputUses:
    def __init__(self, graph: Graph, inputs: Iterable[Node]) -> None:
        self.graph = graph
        self.uses = {node: InputUse() for node in inputs}
        self.pairs: list[list[Node]] = []  # ids and weights, which must be zero in the same places
        nodes = graph.nodes()
        for node in nodes:
            self._note_lookup(node)
        casts = (n for n in nodes if n.op == "Cast" and "int" in n.output.dtype)
        for node in upstream(cast for cast in casts if cast.inputs[0].dtype == "float32"):
            if node in self.uses:
                self.uses[node].is_counted = True
        for node, use in self.uses.items():
            use.sets_a_size = _may_set_a_size(node.output)
            use.landmarks = _landmarks(graph, node.output)
        shapes = (node.output for node in nodes if node.op == "Shape")
        self.sizes = sorted({int(x.flat[0]) for y in shapes for x in _landmarks(graph, y)})

    def __getitem__(self, node: Node) -> InputUse:
        return self.uses[node]

    def _note_lookup(self, node: Node) -> None:
        if limit := _id_limit(self.graph, node):
            for use in self._behind(node.inputs[0 if node.op == "OneHot" else 1]):
                use.limit = min(use.limit or limit, limit)
        if node.op.startswith("LookupTableFind"):
            fills = [user for user in node.inputs[0].users if user.op == "LookupTableImportV2"]
            tables = [evaluate(self.graph, fill.inputs[1]) for fill in fills]
            for use in self._behind(node.inputs[1]):
                use.keys += [keys for keys in tables if keys.size]
        if node.op == "Where" and node.inputs[0].op == "NotEqual":
            for use in self._behind(node.inputs[0].node.inputs[0]):
                use.is_sparse = True
        if node.op == "SegmentSum":
            inputs = (n for n in upstream([node]) if n in self.uses)
            self.pairs.append([n for n in inputs if self.uses[n].is_sparse])

    def _behind(self, value: Value) -> list[InputUse]:
        sources = walk([value], _passed_on)
        return [self.uses[v.node] for v in sources if v.node in self.uses]


def _passed_on(value: Value) -> list[Value]:
    return value.node.inputs[_PASSES_ON.get(value.op, slice(0))]


def _id_limit(graph: Graph, node: Node) -> int | None:
    if node.op == "OneHot" and node.inputs[1].is_constant:
        return int(evaluate(graph, node.inputs[1]))
    if node.op == "GatherV2" and node.inputs[2].is_constant and node.inputs[0].dims:
        return node.inputs[0].dims[int(evaluate(graph, node.inputs[2]))]
    is_lookup = node.op in ("GatherNd", *traits.SPARSE_LOOKUPS) and node.inputs[1].op != "Where"
    if is_lookup and node.inputs[0].dims:
        depth = 1
        if node.op == "GatherNd" and node.inputs[1].dims:
            depth = node.inputs[1].dims[-1] or 1
        return min(size or 0 for size in node.inputs[0].dims[:depth]) or None
    return None


def _may_set_a_size(x: Value) -> bool:
    def later_integers(value: Value) -> Iterator[Value]:
        results = (y for user in value.users if user.op != "Shape" for y in user.outputs)
        return (y for y in results if "int" in y.dtype)

    def is_harmless(user: Node, value: Value) -> bool:
        is_data = user.op in (*_PASSES_ON, "OneHot", "Output") and user.inputs[0] is value
        return is_data or user.op in _TAKE_ANY_INTEGER

    reads = [(user, value) for value in walk([x], later_integers) for user in value.users]
    return not reads or not all(is_harmless(*read) for read in reads)


def _landmarks(graph: Graph, x: Value) -> list[Array]:
    """The values of `x` for which an op near it meets a constant, a zero or a half."""
    found: dict[bytes, Array] = {}
    pending = [(x, monotone.Monotone(x, lambda same: same, ()))]
    seen = {x}
    while pending and len(found) < _MOST_LANDMARKS:
        value, chain = pending.pop()
        for user in value.users:
            for level in _levels(graph, user, value):
                landmark, _ = monotone.crossing(chain, np.asarray(level, np.float32))
                is_usable = (np.abs(landmark) > _FAINTEST) & np.isfinite(landmark)
                landmark = np.where(is_usable, landmark, np.float32(0))
                if landmark.any():
                    found[landmark.tobytes()] = landmark
            for y in user.outputs:
                if y not in seen and (longer := _extended(graph, chain, value, y)):
                    seen.add(y)
                    pending.append((y, longer))
    return list(found.values())


def _levels(graph: Graph, user: Node, value: Value) -> list[Array]:
    """The values of an operand at which the op's result jumps, bends or cancels."""
    if user.op in traits.ROUNDINGS:
        return list(_TIES)
    if user.op in (*traits.RELUS, "Bsign"):
        return [np.asarray(6 if user.op == "Relu6" else 0)]
    if user.op not in traits.COMPARISONS | traits.EXTREMES | traits.SUMS | {"FloorMod"}:
        return []
    others = (broadcast_constant(graph, x) for x in user.inputs if x is not value)
    constants = [x for x in others if x is not None and x.dtype.kind in "iuf" and x.ndim < 2]
    return [-x if user.op in ("Add", "AddV2") else x for x in constants]


def _extended(
    graph: Graph, chain: monotone.Monotone, value: Value, y: Value
) -> monotone.Monotone | None:
    """The chain from the input to `y`, if that is an affine function of `value` or a part of it."""
    if value in _passed_on(y) and (y.op not in traits.PICKS or not chain.shape):
        return chain
    link = monotone.as_monotone(graph, y) if y.op in traits.AFFINE else None
    if link and link.operand is value and len(link.shape) < 2:
        return link.after(chain)
    return None
