"""TensorFlow's graph optimizer, with the weights kept out of its sight."""

from dataclasses import replace
from typing import Any

import tensorflow as tf

from lce_convert.bridge import private
from lce_convert.bridge.graphdef import reachable, to_graph, to_serialized
from lce_convert.bridge.source import Serialized
from lce_convert.bridge.tidying import HINT, tidy
from lce_convert.graph.ir import Graph

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_FUSED_BY_MLIR = ("api_implements", "_implements")
_AGAINST_INLINING = ("_XlaMustCompile", "_XlaCompile", "_noinline")


def inline_calls(serialized: Serialized) -> Serialized:
    """Inline every function but loops, branches and those that MLIR makes one op of (LSTM)."""
    source = serialized.graph_def
    nodes = reachable(source, serialized.ends())
    graph_def = tf.compat.v1.GraphDef(node=nodes, library=source.library, versions=source.versions)
    functions = graph_def.library.function
    for holder in (*functions, *graph_def.node, *(n for f in functions for n in f.node_def)):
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
    return replace(serialized, graph_def=graph_def)


def optimize(graph: Graph) -> Graph:
    """Fold shape arithmetic and other small constants."""
    serialized, names = to_serialized(graph, whole=False)
    hints = [name for node, name in names.items() if HINT in node.attrs]  # else they are deleted
    folded = _run(serialized.graph_def, [*serialized.ends(), *hints], "constfold")
    return tidy(to_graph(replace(serialized, graph_def=folded)))


def _run(graph_def: Any, keep: list[str], optimizer: str) -> Any:
    result = private.run_grappler(graph_def, keep, [optimizer])
    # Function bodies go to MLIR as they were written, as with the stock converter.
    originals = {function.signature.name: function for function in graph_def.library.function}
    for function in result.library.function:
        if function.signature.name in originals:
            function.CopyFrom(originals[function.signature.name])
    _restore_callees(result, originals)
    return result


def _restore_callees(graph_def: Any, originals: dict[str, Any]) -> None:
    """A restored body may call functions that Grappler had inlined and dropped."""
    functions = graph_def.library.function
    present = {function.signature.name for function in functions}
    pending = list(functions)
    while pending:
        for node in pending.pop().node_def:
            for name in set(callees(node)).intersection(originals).difference(present):
                present.add(name)
                functions.append(originals[name])
                pending.append(originals[name])


def callees(node: Any) -> list[str]:
    """The names under which a NodeDef may refer to functions."""
    referred = [f.name for attr in node.attr.values() for f in (attr.func, *attr.list.func)]
    return [node.op, *filter(None, referred)]
