"""A graph is a program. Refuse one that would touch any file but the model's own."""

import re
from collections.abc import Collection
from typing import Any

from lce_convert.bridge.grappler import inline_calls
from lce_convert.bridge.protos import all_nodes, extract
from lce_convert.bridge.traced import Serialized, node_name
from lce_convert.errors import ModelError

_READS_A_PATH = re.compile(r"Restore(V2|Slice)?|InitializeTableFromTextFile(V2)?")
_REACHES_OUT = re.compile(
    r"File|Reader|Dataset|Summary|Checkpoint|PyFunc|^Save|^Restore|^Debug|^ImmutableConst|Rpc"
    r"|^LoadAndRemap|^GenerateVocab|^Skipgram|^_?(Host)?Send|^Abort"
)
_FORWARDS = ("Identity", "IdentityN", "PlaceholderWithDefault", "ReadVariableOp")


def refuse_file_access(serialized: Serialized) -> None:
    for node in all_nodes(extract(serialized.graph_def, serialized.ends())):
        _check(node)


def refuse_foreign_paths(graph_def: Any, steps: list[str], fed: Collection[str]) -> None:
    """Refuse restoring and initializing steps that read any path but those that we feed them."""
    inlined = inline_calls(Serialized(graph_def, {}, {}, [*steps, *fed])).graph_def
    by_name = {node.name: node for node in inlined.node}
    assigned: dict[str, list[str]] = {}  # TF2 passes an asset's path through a variable
    for node in inlined.node:
        if node.op == "AssignVariableOp":
            assigned.setdefault(_behind(by_name, node.input[0], fed), []).append(node.input[1])
    for node in all_nodes(inlined):
        if _READS_A_PATH.fullmatch(node.op) and by_name.get(node.name) == node:
            path = node.input[1] if node.op.startswith("Init") else node.input[0]
            origin = _behind(by_name, path, fed)
            sources = [_behind(by_name, tensor, fed) for tensor in assigned.get(origin, [])]
            if origin in fed or any(source in fed for source in sources):
                continue
        _check(node)


def _behind(by_name: dict[str, Any], tensor: str, fed: Collection[str]) -> str:
    while (name := node_name(tensor)) not in fed and by_name[name].op in _FORWARDS:
        tensor = by_name[name].input[int(tensor.partition(":")[2] or 0)]
    return name


def _check(node: Any) -> None:
    prints_to_file = node.op == "PrintV2" and b"file:" in node.attr["output_stream"].s
    if prints_to_file or (_REACHES_OUT.search(node.op) and not node.op.startswith("__")):
        raise ModelError(
            f"The model's op {node.op!r} ({node.name!r}) would reach outside the model, to a file "
            "or to Python. A .tflite cannot do that; export the model without it."
        )
