"""What must hold after each stage. These raise ValueError."""

import tensorflow as tf

from lce_convert.bridge import private
from lce_convert.bridge.graphdef import to_serialized
from lce_convert.flatbuffer import Model, Tensor
from lce_convert.graph import Graph


def check_graph(graph: Graph, *, with_tensorflow: bool) -> None:
    signatures, nodes = graph.signatures.values(), graph.nodes()
    if any(y.inputs[0].dtype != y.output.dtype for s in signatures for y in s.outputs.values()):
        raise ValueError("an output has changed its type")
    inputs = {node for signature in signatures for node in signature.inputs.values()}
    if strays := [node.name for node in nodes if node.op == "Placeholder" and node not in inputs]:
        raise ValueError(f"{strays[0]!r} is a placeholder, but not an input")
    if with_tensorflow and all(n.op in ("Output", "Sealed") or private.op_def(n.op) for n in nodes):
        with tf.Graph().as_default():  # which checks ops, types, shapes and cycles
            tf.import_graph_def(to_serialized(graph, whole=False)[0].graph_def)


def check_model(model: Model) -> None:
    for subgraph in model.subgraphs:
        known = set(subgraph.inputs)
        for operator in subgraph.operators:
            if any(t not in known and _needs_a_writer(t) for t in operator.operands):
                raise ValueError(f"{operator.code} reads a tensor that nothing has written")
            known.update(operator.outputs)
        if any(t not in known and _needs_a_writer(t) for t in subgraph.outputs):
            raise ValueError("an output is never written")


def _needs_a_writer(tensor: Tensor) -> bool:
    return bool(tensor.size) and not (tensor.is_constant or tensor.is_variable)
