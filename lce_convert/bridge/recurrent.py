"""Tell a Keras RNN its batch size. It was saved for any, and shape inference does not enter it."""

import numpy as np
import tensorflow as tf

from lce_convert.bridge.grappler import CALLS
from lce_convert.graph import Array, Graph, evaluate, ops

_KERAS_LIST = "TensorArrayV2"


def fix_recurrent_batches(graph: Graph) -> None:
    batches = {x.output.dims[:1] for s in graph.signatures.values() for x in s.inputs.values()}
    if len(batches) != 1 or not (batch := next(iter(batches.pop()), None)):
        return
    cells = {f.signature.name: f for f in graph.library.function if "api_implements" in f.attr}
    for node in graph.nodes():
        graph.layer = node.layer
        is_keras_list = _KERAS_LIST in node.name
        if is_keras_list and node.op == "TensorListReserve" and node.inputs[0].is_constant:
            graph.set_input(node, 0, graph.constant(_with_batch(evaluate(graph, node.inputs[0]), batch)))
        is_stack = is_keras_list and node.op == "TensorListStack"
        if is_stack or (node.op in CALLS and node.attrs["f"].func.name in cells):
            for value in node.outputs:
                # Time comes first in a stack. The reshape also checks our guess while running.
                if value.users and value.dims.count(None) == 1 and value.dims.index(None) == is_stack:
                    readers, shape = list(value.users), tuple(size or batch for size in value.dims)
                    graph.replace(value, ops.reshape(graph, value, shape), readers)
    for node in (node for function in cells.values() for node in function.node_def):
        if node.op == "Const" and node.name.startswith(_KERAS_LIST) and node.name.endswith("element_shape"):
            tensor = node.attr["value"].tensor
            tensor.CopyFrom(tf.make_tensor_proto(_with_batch(tf.make_ndarray(tensor), batch)))


def _with_batch(element_shape: Array, batch: int) -> Array:
    if element_shape.shape != (2,) or element_shape[0] != -1:
        return element_shape
    return np.array([batch, element_shape[1]], element_shape.dtype)
