"""Remove what only TensorFlow's executor needs, so that no pattern has to look past it."""

from lce_convert.graph.ir import Graph, Node

HINT = "_tflite_function_name"
PASS_THROUGH = (
    "Identity",
    "IdentityN",
    "StopGradient",
    "PreventGradient",
    "Snapshot",
    "CheckNumerics",
)
HANDLES = ("VarHandleOp", "HashTableV2", "MutableHashTableV2", "MutableHashTableOfTensorsV2")
_DIAGNOSTICS = ("Assert", "PrintV2")  # which the stock converter drops too


def tidy(graph: Graph) -> Graph:
    nodes = graph.nodes()
    if any(node.op == "Switch" for node in nodes):
        _keep_order(nodes)
    else:
        _order_effects_only(nodes)
    anchors = {earlier for node in nodes for earlier in node.after}
    for node in nodes:
        if _passes_through(node) and not (node.after or node in anchors or node.is_removed):
            node.is_pinned = False
            for output, source in zip(node.outputs, list(node.inputs), strict=False):
                graph.replace(output, source)
    graph.sweep(nodes)
    return graph


def _passes_through(node: Node) -> bool:
    if node.op == "EnsureShape":
        return node.output.shape == node.inputs[0].shape
    return node.op in (*PASS_THROUGH, "PlaceholderWithDefault") and HINT not in node.attrs


def _order_effects_only(nodes: list[Node]) -> None:
    """Keep a control edge only from an effect, and to an effect or an output."""
    latest: dict[Node, dict[Node, None]] = {}
    for node in nodes:
        earlier: dict[Node, None] = {}
        for source in (*(value.node for value in node.inputs), *node.after):
            earlier.update(latest[source])
        is_effect = node.is_stateful and not node.is_removed
        is_effect = is_effect and node.op not in (*HANDLES, *_DIAGNOSTICS, "CheckNumerics")
        node.after = list(earlier) if is_effect or node.op == "Output" else []
        latest[node] = {node: None} if is_effect else earlier


def _keep_order(nodes: list[Node]) -> None:
    """Pin the control edges of TF1's control flow, which say what branch a node belongs to."""
    for node in nodes:
        node.after = [earlier for earlier in node.after if not earlier.is_removed]
        for earlier in node.after:
            earlier.is_pinned = True
