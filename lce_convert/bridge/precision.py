"""Undo mixed precision in a graph that was exported with it."""

import numpy as np

from lce_convert.common import traits
from lce_convert.graph import Graph

_NARROW = ("float16", "bfloat16")


def widen_mixed_precision(graph: Graph) -> None:
    """Use float32 in a graph whose layers compute in 16 bits. Casts that only round stay."""
    nodes = graph.nodes()
    if not any(node.op in traits.WEIGHTED and node.output.dtype in _NARROW for node in nodes):
        return
    if graph.library.function:
        return  # their bodies would still expect 16 bits; MLIR names the ops that it lacks
    for node in nodes:
        narrow = [name for name, v in node.attrs.items() if isinstance(v, str) and v in _NARROW]
        node.attrs = node.attrs | dict.fromkeys(narrow, "float32")
        for value in node.outputs:
            if value.dtype in _NARROW:
                value.dtype = "float32"
                if node.op == "Const":
                    node.attrs["value"] = node.attrs["value"].astype(np.float32)
        if node.op == "Cast" and node.inputs[0].dtype == node.output.dtype:
            graph.replace(node.output, node.inputs[0])
