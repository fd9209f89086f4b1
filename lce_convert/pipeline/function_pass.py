"""A function of a GraphDef, as a pass like any other."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lce_convert.graph import Graph, Log, Pass

GraphDefFunction = Callable[[Any], Any]


def name_of(each: Any) -> str:
    """A pass that is given as an object need not have a name."""
    return str(getattr(each, "name", None) or getattr(each, "__name__", type(each).__name__))


def as_pass(function: GraphDefFunction) -> Pass:
    class FunctionPass(Pass):
        name = name_of(function)
        lossy = getattr(function, "lossy", False)
        follows = getattr(function, "follows", ())

        def run(self, graph: Graph, log: Log) -> None:
            from lce_convert.bridge import graphdef, tidying  # listing passes needs no TensorFlow

            serialized, _ = graphdef.to_serialized(graph, whole=True)
            before = hash(serialized.graph_def.SerializeToString(deterministic=True))
            result = function(serialized.graph_def)
            if not isinstance(result, type(serialized.graph_def)):
                raise TypeError(f"it returned {type(result).__name__}, not a GraphDef")
            if hash(result.SerializeToString(deterministic=True)) != before:
                log.changed("edit graph")
                edited = tidying.tidy(graphdef.to_graph(replace(serialized, graph_def=result)))
                graph.become(edited)

    return FunctionPass()
