"""Freeze hash tables of rows, as TFRA's are, into a constant table and a search for the row.

Before: DynamicStitch(LookupTableFind(shard, DynamicPartition(Unique(keys)))...), gathered back
After:  Gather(rows, the position of each key among the sorted keys)
"""

from dataclasses import dataclass, field

import numpy as np

from lce_convert.bridge.graphdef import infer_shapes
from lce_convert.bridge.tidying import tidy
from lce_convert.bridge.variables import retire
from lce_convert.common.arrays import Array, compact
from lce_convert.errors import ModelError
from lce_convert.graph import (
    Capture,
    Context,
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
    walk,
)
from lce_convert.graph.ir import upstream

TABLE = "MutableHashTableOfTensorsV2"


@dataclass(eq=False)
class _Lookup:
    """A lookup in a table: each shard's keys and rows, and the row for any other key."""

    shards: tuple[Node, ...]
    default: Array


def settle_default_rows(graph: Graph, log: Log) -> list[Node]:
    """Give every lookup one constant default row, and return the lookups."""
    finds = [n for n in graph.nodes() if n.op == "LookupTableFindV2" and n.inputs[0].op == TABLE]
    for find in finds:
        graph.set_input(find, 2, graph.constant(_default_row(graph, find, log)))
    if finds:
        for node in graph.nodes():  # a stateful random default is still among the effects
            if node.op.startswith(("Random", "Truncated")) and not node.output.users:
                node.is_removed = True
        tidy(graph)
    return finds


def freeze_lookups(graph: Graph, log: Context) -> None:
    finds = settle_default_rows(graph, log)
    if not finds:
        return
    for find in finds:
        handle, keys, default = find.inputs
        for user in handle.users:
            if user.op != "LookupTableFindV2" and user not in graph.initializers:
                raise ModelError(
                    f"Layer {user.layer!r} uses its table for {user.op}, which cannot be frozen. "
                    "Export a signature that only looks rows up."
                )
        lookup = _Lookup((_fill_of(handle),), evaluate(graph, default))
        retire(graph, find, _frozen(graph, keys, lookup))
    graph.initializers = [node for node in graph.initializers if node.inputs[0].op != TABLE]
    tidy(graph)
    _SimplifyLookups().run(graph, Context(""))
    _SearchTables().run(graph, log)
    infer_shapes(graph)


class _SimplifyLookups(Pass):
    name = "simplify_lookups"

    @rule(op("DynamicStitch", "ParallelDynamicStitch"))
    def merge_shards(self, graph: Graph, root: Value) -> Value | None:
        count = len(root.node.inputs) // 2
        places, parts = root.node.inputs[:count], root.node.inputs[count:]
        if any(part.op != "FrozenLookup" for part in parts):
            return None
        keys = [part.node.inputs[0] for part in parts]
        split, numbered = keys[0].node, places[0].node
        lookups = [_lookup_of(part) for part in parts]
        if not (
            split.op == numbered.op == "DynamicPartition"
            and (keys, places) == (split.outputs, numbered.outputs)
            and split.inputs[1] is numbered.inputs[1]
            and numbered.inputs[0].op == "Range"
            and all(np.array_equal(lookup.default, lookups[0].default) for lookup in lookups)
        ):
            return None
        shards = tuple(shard for lookup in lookups for shard in lookup.shards)
        return _frozen(graph, split.inputs[0], _Lookup(shards, lookups[0].default))

    @rule(
        op.GatherV2(
            op.FrozenLookup(op.Unique.named("unique")).named("rows"),
            Capture("index"),
            Scalar("axis"),
        )
    )
    def drop_unique(
        self, graph: Graph, unique: Value, rows: Value, index: Value, axis: int
    ) -> Value | None:
        """Drop a Unique, which saves TFRA lookups but gives every later tensor a varying size."""
        if axis or index is not unique.node.outputs[1]:
            return None
        return _frozen(graph, unique.node.inputs[0], _lookup_of(rows))


@dataclass(frozen=True)
class _SearchTables(Pass):
    name = "search_tables"
    tables: dict[object, tuple[Value, Value]] = field(default_factory=dict)

    @rule(op.FrozenLookup(Capture("keys")))
    def freeze_table(self, graph: Graph, root: Value, keys: Value) -> Value:
        lookup = _lookup_of(root)
        identity = lookup.shards, lookup.default.tobytes()
        if identity not in self.tables:
            known, rows = _contents(graph, lookup)
            if keys.dtype == "string":
                index = _string_index(graph, known, lookup.shards[0])
            else:
                index = ops.sealed(graph, known)
            self.tables[identity] = index, graph.constant(rows)
        index, table = self.tables[identity]
        missing = (table.dims[0] or 0) - 1
        if keys.dtype != "string":
            return ops.gather(graph, table, _binary_search(graph, index, keys, missing))
        inputs = [index, keys, graph.constant(missing, "int64")]
        find = graph.node("LookupTableFindV2", inputs, {}, [("int64", keys.shape)])
        return ops.gather(graph, table, find.output)


def _binary_search(graph: Graph, known: Value, keys: Value, missing: int) -> Value:
    """The position of each key among the sorted `known` ones, or `missing`."""
    # It is unrolled, as HASHTABLE_LOOKUP takes only int32 keys and a loop would cost XNNPACK.
    last = (known.dims[0] or 1) - 1
    position = graph.constant(0)
    for bit in reversed(range(last.bit_length())):
        ahead = ops.build(graph, "Minimum", ops.build(graph, "AddV2", position, 1 << bit), last)
        is_past = ops.build(graph, "Less", keys, ops.gather(graph, known, ahead))
        position = ops.build(graph, "SelectV2", is_past, position, ahead)
    found = ops.build(graph, "Equal", keys, ops.gather(graph, known, position))
    return ops.build(graph, "SelectV2", found, position, missing)


def _string_index(graph: Graph, known: Array, fill: Node) -> Value:
    name = fill.inputs[0].node.attrs["shared_name"]
    attrs = {"key_dtype": "string", "value_dtype": "int64", "shared_name": name}
    handle = graph.node("HashTableV2", [], attrs, [("resource", ())]).output
    positions = graph.constant(np.arange(len(known), dtype=np.int64))
    inputs = [handle, graph.constant(known), positions]
    graph.initializers.append(graph.node("LookupTableImportV2", inputs, {}, [], fill.layer))
    graph.initializers[-1].is_pinned = True
    return handle


def _contents(graph: Graph, lookup: _Lookup) -> tuple[Array, Array]:
    """The sorted keys, and their rows followed by the default."""
    keys = np.concatenate([evaluate(graph, fill.inputs[1]) for fill in lookup.shards])
    rows = np.concatenate(
        [*(evaluate(graph, fill.inputs[2]) for fill in lookup.shards), lookup.default[None]]
    )
    if not len(keys):
        return np.full(1, b"" if keys.dtype == object else 0, keys.dtype), rows
    if len(lookup.shards) == 1:
        return keys, rows
    order = np.argsort(keys)
    return keys[order], rows[np.append(order, len(keys))]


def _default_row(graph: Graph, find: Node, log: Log) -> Array:
    rows = evaluate(graph, _fill_of(find.inputs[0]).inputs[2])
    default = find.inputs[2]
    sizes = _sizes_behind(find.inputs[2])
    made_by = list(upstream([default.node], known=(value.node for value in sizes)))
    if any("Random" in node.op or "TruncatedNormal" in node.op for node in made_by):
        log.warn(
            f"Layer {find.layer!r} gave unknown keys a random row. In the file they get zeros."
        )
        return np.zeros(rows.shape[1:], rows.dtype)
    try:
        return np.broadcast_to(compact(evaluate(graph, default, sizes)), rows.shape[1:]).copy()
    except ValueError as error:
        raise ModelError(
            f"The default row of layer {find.layer!r} depends on the input. "
            "Use a constant initializer."
        ) from error


def _sizes_behind(default: Value) -> dict[Value, Array]:
    """Made-up values for the shapes and sizes from which a default row is computed."""
    # TFRA makes as many default rows as there are keys. Any count shows what they hold.
    sizes = {}
    kinds = ("Shape", "Size")
    for value in walk([default], lambda v: [] if v.op in kinds else v.node.inputs):
        if value.op in kinds:
            shape = [size or 2 for size in value.node.inputs[0].shape or (None,)]
            sizes[value] = np.asarray(shape if value.op == "Shape" else np.prod(shape), value.dtype)
    return sizes


def _fill_of(handle: Value) -> Node:
    return next(user for user in handle.users if user.op == "LookupTableImportV2")


def _frozen(graph: Graph, keys: Value, lookup: _Lookup) -> Value:
    shape = None if keys.shape is None else (*keys.shape, *lookup.default.shape)
    return graph.node(
        "FrozenLookup", [keys], {"lookup": lookup}, [(lookup.default.dtype.name, shape)]
    ).output


def _lookup_of(value: Value) -> _Lookup:
    lookup: _Lookup = value.node.attrs["lookup"]
    return lookup
