"""Find the layer that each op of MLIR's file came from."""

import re

from lce_convert.bridge.grappler import CALLS
from lce_convert.common import traits
from lce_convert.flatbuffer import Model, Operator, Subgraph
from lce_convert.graph import Node, walk

_NUMBERED = re.compile(r"\bnode(\d+)x")


def number(nodes: list[Node]) -> None:
    """MLIR joins the names of the ops that it fuses, and these can be found again."""
    for position, node in enumerate(nodes):
        node.name = f"node{position}x"
        if "shared_name" in node.attrs:  # MLIR looks for a variable's node by this
            node.attrs["shared_name"] = node.name


def named_in(text: str, nodes: list[Node]) -> list[Node]:
    return [nodes[int(n)] for n in _NUMBERED.findall(text) if int(n) < len(nodes)]


def origin_in(text: str, nodes: list[Node]) -> Node | None:
    """The node that a fused name stands for, which is the one with weights if there is one."""
    named = named_in(text, nodes)
    weighted = [node for node in named if node.op in traits.WEIGHTED]
    return next((node for node in (*weighted, *named) if node.layer), None)


def name_layers(model: Model, nodes: list[Node]) -> None:
    for subgraph in model.subgraphs:
        for operator, node in _origins(subgraph, nodes).items():
            operator.layer = node.layer if node else ""
    for caller in [op for op in model.operators() if op.code != "CALL_ONCE"]:
        for operator in (op for body in model.called_by([caller]) for op in body.operators):
            operator.layer = operator.layer or caller.layer


def _origins(subgraph: Subgraph, nodes: list[Node]) -> dict[Operator, Node | None]:
    """What MLIR makes of a Keras RNN has no name. It comes from the call that its reader read."""
    found = {
        op: origin_in(";".join(t.name for t in op.outputs), nodes) for op in subgraph.operators
    }
    writers = subgraph.writers()
    if not any(node.op in CALLS for node in nodes):
        return found
    for reader in reversed(subgraph.operators):
        for index, tensor in enumerate(reader.operands):
            if (node := found[reader]) and tensor in writers and not found[writers[tensor]]:
                is_inside = node.op in CALLS and reader.code not in traits.RECURRENT
                inputs = node.inputs[index:] if node.op == "ConcatV2" else node.inputs
                found[writers[tensor]] = (
                    node if is_inside else _call_before([v.node for v in inputs])
                )
    return found


def _call_before(starts: list[Node]) -> Node | None:
    for start in starts:
        earlier = walk(
            [start], lambda node: () if node.op in CALLS else (v.node for v in node.inputs)
        )
        if call := next((node for node in earlier if node.op in CALLS), None):
            return call
    return None
