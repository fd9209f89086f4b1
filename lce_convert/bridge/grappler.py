"""TensorFlow's graph optimizer, with the weights kept out of its sight."""

from dataclasses import replace
from typing import Any

from lce_convert.bridge import private
from lce_convert.bridge.graphdef import to_graph, to_serialized
from lce_convert.bridge.protos import all_nodes, extract, functions_called, unshare_functions
from lce_convert.bridge.tidying import HINT, tidy
from lce_convert.bridge.traced import Serialized
from lce_convert.common import traits
from lce_convert.graph.ir import Graph, Node

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_FUSED_BY_MLIR = ("api_implements", "_implements")
_AGAINST_INLINING = ("_XlaMustCompile", "_XlaCompile", "_noinline")


def inline_calls(serialized: Serialized) -> Serialized:
    """Inline every function but loops, branches and those that MLIR makes one op of (LSTM)."""
    graph_def = extract(serialized.graph_def, serialized.ends())
    functions = graph_def.library.function
    for holder in (*functions, *all_nodes(graph_def)):
        for name in _AGAINST_INLINING:
            if name in holder.attr:
                del holder.attr[name]
        if "_lower_using_switch_merge" in holder.attr:
            holder.attr["_lower_using_switch_merge"].b = False
    for function in functions:
        if any(name in function.attr for name in _FUSED_BY_MLIR):
            function.attr["_nospecialize"].b = True
    names = {function.signature.name for function in functions}
    if any(node.op in CALLS or node.op in names for node in graph_def.node):
        graph_def = _run(graph_def, serialized.ends(), "function")
    unshare_functions(graph_def)
    return replace(serialized, graph_def=graph_def)


def optimize(graph: Graph) -> Graph:
    """Fold shape arithmetic and other small constants."""
    serialized, names = to_serialized(graph, whole=False)
    kept = [name for node, name in names.items() if HINT in node.attrs or _is_arithmetic(node)]
    folded = _run(serialized.graph_def, [*serialized.ends(), *kept], "constfold")
    return tidy(to_graph(replace(serialized, graph_def=folded)))


def _is_arithmetic(node: Node) -> bool:
    """Whether Grappler would regroup it. `(a - b) + eps` as `a + (eps - b)` loses the epsilon."""
    is_regrouped = node.op in (*traits.ARITHMETIC, "BiasAdd", "RealDiv") and not node.is_constant
    return is_regrouped and node.output.dtype == "float32"


def _run(graph_def: Any, keep: list[str], optimizer: str) -> Any:
    result = private.run_grappler(graph_def, keep, [optimizer])
    # Function bodies go to MLIR as they were written, as with the stock converter.
    functions = functions_called(
        result.node, [*result.library.function, *graph_def.library.function]
    )
    result.library.CopyFrom(type(result.library)(function=functions))
    return result
