"""Run a pass, and name it if it goes wrong."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import tensorflow as tf

from lce_convert import flatbuffer
from lce_convert.bridge.graphdef import infer_shapes, to_graph, to_serialized
from lce_convert.bridge.tidying import tidy
from lce_convert.errors import PassError
from lce_convert.graph import Graph, Log, Pass
from lce_convert.pass_list import GraphDefFunction, Step, name_of
from lce_convert.passes import BUILT_IN
from lce_convert.text import gist


def rewrite(step: Step, graph: Graph, log: Log) -> Graph:
    with _blaming(step, "failed"):
        interface = _interface(graph)
        if isinstance(step, Pass):
            graph.layer = ""
            step.run(graph, log)
        else:
            graph = _apply_function(step, graph, log)
    with _blaming(step, "left a broken graph"):
        if type(step) not in BUILT_IN:
            _check_graph(graph, interface)
        if log.changes and any(
            v.shape is None or None in v.shape for n in graph.nodes() for v in n.outputs
        ):
            infer_shapes(graph)
    return graph


def finish(step: Step, model: flatbuffer.Model, log: Log) -> None:
    if isinstance(step, Pass) and type(step).finish is not Pass.finish:
        with _blaming(step, "failed"):
            step.finish(model, log)
        with _blaming(step, "left a broken file"):
            for subgraph in model.subgraphs:
                _check_subgraph(subgraph)


@contextlib.contextmanager
def _blaming(step: Step, what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise PassError(
            f"The pass {name_of(step)!r} {what} ({type(error).__name__}: {gist(error)}). "
            "Leave it out of --passes, or see where with --debug."
        ) from error


def _apply_function(function: GraphDefFunction, graph: Graph, log: Log) -> Graph:
    serialized, _ = to_serialized(graph, whole=True)
    before = hash(serialized.graph_def.SerializeToString(deterministic=True))
    result = function(serialized.graph_def)
    if not isinstance(result, tf.compat.v1.GraphDef):
        raise TypeError(f"it returned {type(result).__name__}, not a GraphDef")
    if hash(result.SerializeToString(deterministic=True)) == before:
        return graph
    log.changed("edit graph")
    return tidy(to_graph(replace(serialized, graph_def=result)))


def _interface(graph: Graph) -> list[str]:
    ends = (node for s in graph.signatures.values() for node in s.outputs.values())
    return [node.inputs[0].dtype for node in ends]


def _check_graph(graph: Graph, interface: list[str]) -> None:
    if _interface(graph) != interface:
        raise TypeError("an output has changed its type")
    inputs = {node for signature in graph.signatures.values() for node in signature.inputs.values()}
    for node in graph.nodes():
        if node.op == "Placeholder" and node not in inputs:
            raise ValueError(f"{node.name!r} is a placeholder, but not an input")
    with tf.Graph().as_default():  # TensorFlow checks ops, types, shapes and cycles
        tf.import_graph_def(to_serialized(graph, whole=False)[0].graph_def)


def _check_subgraph(subgraph: flatbuffer.Subgraph) -> None:
    known = set(subgraph.inputs)
    for operator in subgraph.operators:
        for tensor in operator.operands:
            if not (tensor in known or tensor.is_constant or tensor.is_variable or not tensor.size):
                raise ValueError(f"{operator.code} reads a tensor that nothing has written")
        known.update(operator.outputs)
    if not all(
        tensor in known or tensor.is_constant or not tensor.size for tensor in subgraph.outputs
    ):
        raise ValueError("an output is never written")
