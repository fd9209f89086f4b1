"""Seeded inputs that suit what the graph does with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.data import Specs
from lce_convert.graph import Graph, Node, Value, evaluate, ops, walk
from lce_convert.graph.ir import upstream
from lce_convert.verification.hard_inputs import Hardship

Range = tuple[float, float]
GENTLE = (0.1, 1.0)  # for a source that rejects the usual inputs, which are normal around zero
OTHER_RANGES = ((0, 1), (-0.05, 0.05), (-30, 30), (0, 255), (-100, 0))  # for one that ignores them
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


@dataclass
class _Use:
    limit: int | None = None  # it holds ids below this
    keys: list[Array] = field(default_factory=list)  # it is looked up among these
    is_sparse: bool = False
    is_counted: bool = False  # it reaches an integer, which a large value would overflow


class InputMaker:
    def __init__(self, graph: Graph, names: Mapping[str, list[str]]) -> None:
        self.nodes = {
            key: {name: graph.signatures[key].inputs[name] for name in own}
            for key, own in names.items()
        }
        self.specs: dict[str, Specs] = {
            key: {name: (x.output.dtype, x.output.dims) for name, x in inputs.items()}
            for key, inputs in self.nodes.items()
        }
        self.uses = {node: _Use() for inputs in self.nodes.values() for node in inputs.values()}
        self.pairs: list[list[Node]] = []  # ids and weights, which must be zero in the same places
        for node in graph.nodes():
            self._learn(graph, node)
        casts = (n for n in graph.nodes() if n.op == "Cast" and "int" in n.output.dtype)
        for node in upstream(cast for cast in casts if cast.inputs[0].dtype == "float32"):
            self.uses.get(node, _Use()).is_counted = True

    def make(
        self,
        key: str,
        rng: np.random.Generator,
        spread: Range | None = None,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
    ) -> Arrays:
        """Without `shapes`, every open axis gets the same small size."""
        batch, inputs = 1 if shapes else int(rng.integers(1, 4)), {}
        for name, (dtype, shape) in self.specs[key].items():
            use = self.uses[self.nodes[key][name]]
            sizes = shapes[name] if shapes else tuple(size or batch for size in shape)
            values = _draw(rng, dtype, sizes, use, spread)
            inputs[name] = _thin_out(values, rng) if use.is_sparse else values
        return self.paired(key, inputs)

    def harden(self, key: str, like: Arrays, how: Hardship, rng: np.random.Generator) -> Arrays:
        """`like` is a call that the model takes. Ids must stay valid, so they come from there."""
        inputs, numbers = dict(like), self.numbers(key)
        for name, x in like.items():
            use = self.uses[self.nodes[key][name]]
            if name in numbers and not (how.is_large and use.is_counted):
                inputs[name] = _as_type(how.floats(rng, x.shape), x.dtype)
            elif how.is_steady and x.size and not use.is_sparse:
                is_zero = not how.size and x.dtype != object
                inputs[name] = np.full_like(x, 0 if is_zero else rng.choice(x.ravel()))
        return inputs

    def numbers(self, key: str) -> list[str]:
        """The inputs that may hold any value of their type."""
        uses = {name: self.uses[self.nodes[key][name]] for name in self.specs[key]}
        return [
            name
            for name, (dtype, _) in self.specs[key].items()
            if dtype in ("float32", "int8", "uint8", "int16")
            and not (uses[name].limit or uses[name].keys or uses[name].is_sparse)
        ]

    def paired(self, key: str, inputs: Arrays) -> Arrays:
        """An entry counts only if it has an id and a weight. TensorFlow would mispair the rest."""
        inputs = dict(inputs)
        for pair in self.pairs:
            names = [name for name, node in self.nodes[key].items() if node in pair]
            if len(names) > 1 and len({inputs[name].shape for name in names}) == 1:
                present = np.logical_and.reduce([inputs[name] != 0 for name in names])
                for name in names:
                    inputs[name] = np.where(present, inputs[name], 0).astype(inputs[name].dtype)
        return inputs

    def _learn(self, graph: Graph, node: Node) -> None:
        limit = _id_limit(graph, node)
        if limit:
            for use in self._behind(node.inputs[0 if node.op == "OneHot" else 1]):
                use.limit = min(use.limit or limit, limit)
        if node.op.startswith("LookupTableFind"):
            fills = [user for user in node.inputs[0].users if user.op == "LookupTableImportV2"]
            for use in self._behind(node.inputs[1]):
                use.keys += [
                    keys for fill in fills if (keys := evaluate(graph, fill.inputs[1])).size
                ]
        if node.op == "Where" and node.inputs[0].op == "NotEqual":
            for use in self._behind(node.inputs[0].node.inputs[0]):
                use.is_sparse = True
        if node.op == "SegmentSum":
            self.pairs.append(
                [n for n in upstream([node]) if n in self.uses and self.uses[n].is_sparse]
            )

    def _behind(self, value: Value) -> list[_Use]:
        sources = walk([value], lambda v: v.node.inputs[_PASSES_ON.get(v.op, slice(0))])
        return [self.uses[v.node] for v in sources if v.node in self.uses]


def _id_limit(graph: Graph, node: Node) -> int | None:
    if node.op == "OneHot" and node.inputs[1].is_constant:
        return int(evaluate(graph, node.inputs[1]))
    if node.op == "GatherV2" and node.inputs[2].is_constant and node.inputs[0].dims:
        return node.inputs[0].dims[int(evaluate(graph, node.inputs[2]))]
    is_lookup = node.op in ("GatherNd", *traits.SPARSE_LOOKUPS) and node.inputs[1].op != "Where"
    if is_lookup and node.inputs[0].dims:
        depth = (
            (node.inputs[1].dims[-1] or 1) if node.op == "GatherNd" and node.inputs[1].dims else 1
        )
        return min(size or 0 for size in node.inputs[0].dims[:depth]) or None
    return None


def _draw(
    rng: np.random.Generator, dtype: str, shape: tuple[int, ...], use: _Use, spread: Range | None
) -> Array:
    gentle = spread is GENTLE
    if use.keys:
        known = np.asarray(rng.choice(use.keys[int(rng.integers(len(use.keys)))], shape))
        unknown = np.asarray(b"no such key" if dtype == "string" else 1_000_003, known.dtype)
        return np.where(rng.random(shape) < 0.1, unknown, known).astype(
            object if dtype == "string" else dtype
        )
    if dtype == "string":
        words = np.array([b"1", b"2"] if gentle else [b"a", b"b c", b"1"], object)
        return np.asarray(rng.choice(words, shape), object)
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if np.dtype(dtype).kind in "iu":
        info = np.iinfo(dtype)
        is_bytes = info.bits == 8 and not use.limit
        low, high = (info.min, info.max + 1) if is_bytes else (0, min(use.limit or 10, info.max))
        return np.asarray(
            rng.integers(*((0, min(2, high)) if gentle else (low, high)), shape), dtype
        )
    if use.limit:
        return np.asarray(rng.integers(0, use.limit, shape), dtype)
    spread = GENTLE if use.is_sparse else spread
    return np.asarray(rng.uniform(*spread, shape) if spread else rng.normal(size=shape), dtype)


def _as_type(values: Array, dtype: Any) -> Array:
    if dtype.kind == "f":
        return values.astype(dtype)
    return np.asarray(np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def _thin_out(values: Array, rng: np.random.Generator) -> Array:
    """A third of the entries, and a tenth of the rows, become empty."""
    keep = rng.random(values.shape) < 2 / 3
    if values.ndim > 1:
        keep[rng.random(len(values)) < 0.1] = False
    return np.where(keep, values, np.asarray(b"" if values.dtype == object else 0, values.dtype))


def keep_trailing_rows(graph: Graph) -> bool:
    """Have sparse lookups return zeros for trailing empty rows, which TensorFlow leaves out."""
    sums = (node for node in graph.nodes() if node.op in ("SegmentSum", *traits.SPARSE_LOOKUPS))
    lookups = [(node, _mask_of_rows(node.inputs[-1])) for node in sums]
    for node, mask in lookups:
        if mask is not None:
            readers = list(node.output.users)
            have, want = (
                ops.gather(graph, ops.build(graph, "Shape", v), 0) for v in (node.output, mask)
            )
            rows = ops.build(graph, "Range", 0, have, 1)
            padded = ops.build(graph, "UnsortedSegmentSum", node.output, rows, want)
            graph.replace(node.output, padded, readers)
    return any(mask is not None for _, mask in lookups)


def _mask_of_rows(rows: Value) -> Value | None:
    rows = ops.behind(rows, "Cast", "StridedSlice", "SparseReorder", "GatherV2")
    return rows.node.inputs[0] if rows.op == "Where" and not rows.is_constant else None
