"""Remove writes to variables that are not really state.

Clustering and pruning wrappers, metrics and TFRA's shadow variables all write while they infer.
"""

import numpy as np

from lce_convert.bridge.tidying import tidy
from lce_convert.common.walks import walk
from lce_convert.graph import Array, Graph, Node, Value, evaluate
from lce_convert.graph.ir import upstream

READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_WRITES = (
    "AssignVariableOp",
    "AssignAddVariableOp",
    "AssignSubVariableOp",
    "ResourceStridedSliceAssign",
)


def remove_idle_writes(graph: Graph) -> None:
    fills = [node for node in graph.initializers if node.op == "AssignVariableOp"]
    written = [fill for fill in fills if _writes(fill)]
    plain = [fill for fill in written if _only_loops_read_besides(graph, fill)]
    for simplify in (_freeze_steady_state, _forward_writes):
        for fill in plain:
            simplify(graph, fill)
    if written:
        _drop_unobserved(graph, fills)


def read_from(graph: Graph, use: Node, contents: Value) -> None:
    """Replace one of the `READS` by what it gives for these contents."""
    result = contents
    if use.op == "VariableShape":
        result = graph.node("Shape", [contents], use.attrs, [(use.output.dtype, None)]).output
    elif use.op == "ResourceGatherNd":
        result = graph.node(
            "GatherNd", [contents, use.inputs[1]], {}, [(contents.dtype, use.output.shape)]
        ).output
    elif use.op == "ResourceGather":
        batch_dims = use.attrs.get("batch_dims", 0)
        inputs = [contents, use.inputs[1], graph.constant(batch_dims)]
        result = graph.node(
            "GatherV2", inputs, {"batch_dims": batch_dims}, [(contents.dtype, use.output.shape)]
        ).output
    retire(graph, use, result)


def retire(graph: Graph, node: Node, successor: Value | None = None) -> None:
    """Remove a stateful node."""
    node.is_pinned = False
    if successor is not None:
        graph.replace(node.output, successor)
    graph.discard(node)


def _writes(fill: Node) -> list[Node]:
    return [use for use in fill.inputs[0].users if use.op in _WRITES and use is not fill]


def _only_loops_read_besides(graph: Graph, fill: Node) -> bool:
    others = [use for use in fill.inputs[0].users if use.op not in (*READS, *_WRITES)]
    are_loops = all(use.op in ("While", "If", "StatefulPartitionedCall") for use in others)
    return not others or (are_loops and not _any_body_writes(graph))


def _freeze_steady_state(graph: Graph, fill: Node) -> None:
    """Freeze a variable that no input affects and that stops changing after one call."""
    # Pruning makes such variables, as it writes `weight * mask` back.
    if len(graph.signatures) > 1 and not _is_in_one_signature(graph, fill):
        return
    uses = [node for node in graph.nodes() if fill.inputs[0] in node.inputs and node is not fill]
    try:
        state, first = _simulate(graph, uses, evaluate(graph, fill.inputs[1]))
        again, second = _simulate(graph, uses, state)
    except ValueError:
        return
    unsettled = [read for read in first if not np.array_equal(first[read], second[read])]
    if not np.array_equal(state, again) or not all(
        _only_feeds(read.output, uses) for read in unsettled
    ):
        return
    graph.set_input(fill, 1, graph.constant(state))
    for read, contents in second.items():
        read_from(graph, read, fill.inputs[1] if contents is state else graph.constant(contents))
    for write in _writes(fill):
        retire(graph, write)


def _is_in_one_signature(graph: Graph, fill: Node) -> bool:
    """Whether one signature has all uses of a variable. If not, the caller decides their order."""
    uses = set(fill.inputs[0].users) - {fill}
    return any(uses.issubset(upstream(s.outputs.values())) for s in graph.signatures.values())


def _simulate(graph: Graph, uses: list[Node], state: Array) -> tuple[Array, dict[Node, Array]]:
    """The contents after one call, and at each read. ValueError if an input has a say."""
    found: dict[Node, Array] = {}
    for use in uses:
        seen = {read.output: found[read] for read in found if read.op == "ReadVariableOp"}
        if use.op in READS:
            found[use] = state
        elif use.op == "AssignVariableOp":
            state = evaluate(graph, use.inputs[1], seen)
        elif use.op == "ResourceStridedSliceAssign":
            inputs = [graph.constant(state), *use.inputs[1:]]
            update = graph.node(
                "TensorStridedSliceUpdate", inputs, use.attrs, [(inputs[0].dtype, None)]
            )
            try:
                state = evaluate(graph, update.output, seen)
            finally:
                graph.discard(update)
        elif use.op in _WRITES:
            raise ValueError(f"{use.op} is not simulated")
    return state, found


def _only_feeds(value: Value, writes: list[Node]) -> bool:
    readers = (user for user in value.users if user not in writes)
    return all(not r.is_pinned and all(_only_feeds(y, writes) for y in r.outputs) for r in readers)


def _forward_writes(graph: Graph, fill: Node) -> None:
    """Give each read that follows a write the written value itself."""
    writes = _writes(fill)
    if writes and all(write.op == "AssignVariableOp" for write in writes):
        for read in [use for use in fill.inputs[0].users if use.op in READS]:
            earlier = [node for node in upstream([read]) if node in writes]
            if earlier:
                read_from(graph, read, earlier[-1].inputs[1])


def _any_body_writes(graph: Graph) -> bool:
    inner = (node for function in graph.library.function for node in function.node_def)
    return any(node.op.startswith(("Assign", "ResourceScatter")) for node in inner)


def _drop_unobserved(graph: Graph, fills: list[Node]) -> None:
    """Remove each variable whose contents cannot reach an output."""
    nodes = graph.nodes()
    handling = (*READS, *_WRITES, "VarHandleOp")
    effects = (n for n in nodes if n.op == "Output" or (n.is_stateful and n.op not in handling))

    def sources(node: Node) -> list[Node]:
        uses = node.output.users if node.op == "VarHandleOp" else ()
        earlier = [*(value.node for value in node.inputs), *(u for u in uses if u.op in _WRITES)]
        return [source for source in earlier if not source.is_removed]

    needed = set(walk((node for node in effects if not node.is_removed), sources))
    for node in reversed(nodes):
        if node not in needed and node.op in (*READS, *_WRITES):
            node.is_removed = True
            for value in node.inputs:
                value.users.pop(node, None)
    graph.initializers = [
        node for node in graph.initializers if node in needed or node not in fills
    ]
    tidy(graph)
