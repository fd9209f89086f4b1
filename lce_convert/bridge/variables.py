"""Remove writes to variables that are not really state.

Clustering and pruning wrappers, metrics and TFRA's shadow variables all write while they infer.
"""

import numpy as np

from lce_convert.bridge.tidying import tidy
from lce_convert.graph import Graph, Node, Value, evaluate
from lce_convert.graph.ir import upstream

READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape")
_WRITES = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")


def remove_idle_writes(graph: Graph) -> None:
    fills = [node for node in graph.initializers if node.op == "AssignVariableOp"]
    written = [fill for fill in fills if _writes(fill)]
    for fill in written:
        _forward_write(graph, fill)
    if written:
        _drop_unobserved(graph, fills)


def read_from(graph: Graph, use: Node, contents: Value) -> None:
    """Replace one of the `READS` by what it gives for these contents."""
    graph.layer, result = use.layer, contents
    if use.op == "VariableShape":
        result = graph.node("Shape", [contents], use.attrs, [(use.output.dtype, None)]).output
    elif use.op == "ResourceGatherNd":
        result = graph.node(
            "GatherNd", [contents, use.inputs[1]], {}, [(contents.dtype, None)]
        ).output
    elif use.op == "ResourceGather":
        batch_dims = use.attrs.get("batch_dims", 0)
        inputs = [contents, use.inputs[1], graph.constant(batch_dims)]
        result = graph.node(
            "GatherV2", inputs, {"batch_dims": batch_dims}, [(contents.dtype, None)]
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


def _forward_write(graph: Graph, fill: Node) -> None:
    """A read that follows a write gets the written value itself."""
    handle, writes = fill.inputs[0], _writes(fill)
    reads = [use for use in handle.users if use.op in READS]
    loops = [use for use in handle.users if use not in (fill, *writes, *reads)]
    if any(write.op != "AssignVariableOp" for write in writes) or (
        loops and _any_body_writes(graph)
    ):
        return
    if any(use.op not in ("While", "If", "StatefulPartitionedCall") for use in loops):
        return
    early = []
    for read in reads:
        earlier = [node for node in upstream([read]) if node in writes]
        if earlier:
            read_from(graph, read, earlier[-1].inputs[1])
        else:
            early.append(read)
    # Pruning writes `weight * mask` back. Doing so again changes nothing, so once is enough.
    if early and all(_is_masked_back(graph, read) for read in early) and len(early) == len(writes):
        for read in early:
            read_from(graph, read, fill.inputs[1])
        graph.set_input(fill, 1, writes[0].inputs[1])
        for write in writes:
            retire(graph, write)


def _is_masked_back(graph: Graph, read: Node) -> bool:
    if read.op != "ReadVariableOp" or [user.op for user in read.output.users] != ["Mul"]:
        return False
    product = next(iter(read.output.users))
    masks = [value for value in product.inputs if value.is_constant]
    goes_back = any(
        u.op == "AssignVariableOp" and u.inputs[0] is read.inputs[0] for u in product.output.users
    )
    return goes_back and bool(masks) and bool(np.isin(evaluate(graph, masks[0]), (0, 1)).all())


def _any_body_writes(graph: Graph) -> bool:
    return any(
        n.op.startswith(("Assign", "ResourceScatter"))
        for f in graph.library.function
        for n in f.node_def
    )


def _drop_unobserved(graph: Graph, fills: list[Node]) -> None:
    """A variable matters only if its contents can reach an output."""
    nodes = graph.nodes()
    pending = [
        n
        for n in nodes
        if n.op == "Output" or (n.is_stateful and n.op not in (*READS, *_WRITES, "VarHandleOp"))
    ]
    needed: set[Node] = set()
    while pending:
        node = pending.pop()
        if node not in needed and not node.is_removed:
            needed.add(node)
            pending += [value.node for value in node.inputs]
            if node.op == "VarHandleOp":
                pending += [use for use in node.output.users if use.op in _WRITES]
    for node in reversed(nodes):
        if node not in needed and node.op in (*READS, *_WRITES):
            node.is_removed = True
            for value in node.inputs:
                value.users.pop(node, None)
    graph.initializers = [
        node for node in graph.initializers if node in needed or node not in fills
    ]
    tidy(graph)
