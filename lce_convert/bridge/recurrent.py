"""Tell a Keras RNN its sizes. It was traced for any, and shape inference does not enter it."""

from typing import Any

import numpy as np
import tensorflow as tf

from lce_convert.bridge.graphdef import infer_shapes
from lce_convert.bridge.grappler import CALLS
from lce_convert.common.arrays import Array, Shape
from lce_convert.graph import Graph, Node, Value, evaluate, ops

_KERAS_LIST = "TensorArrayV2"
_LIST_OPS = ("TensorListReserve", "TensorListStack")


def fix_recurrent_sizes(graph: Graph) -> None:
    batches = {x.output.dims[:1] for s in graph.signatures.values() for x in s.inputs.values()}
    batch = next(iter(batches.pop()), None) if len(batches) == 1 else None
    layers = {f.signature.name: f for f in graph.library.function if "api_implements" in f.attr}
    if not graph.library.function:
        return
    for node in graph.nodes():
        if node.op in CALLS and node.attrs["f"].func.name in layers:
            infer_shapes(graph)  # an earlier RNN may have settled this one's input
            leading = node.inputs[0].dims[:2]
            for value in node.outputs:
                _settle(graph, value, leading if len(value.dims) == 3 else node.inputs[1].dims[:1])
        elif batch and _KERAS_LIST in node.name and node.op in _LIST_OPS:
            _fix_list(graph, node, batch)
    if batch:
        for function in layers.values():
            _fix_element_shapes(function, batch)


def keep_lstms_as_loops(graph: Graph) -> None:
    """Take away the mark by which MLIR would make one op of each."""
    for function in graph.library.function:
        if "api_implements" in function.attr:
            del function.attr["api_implements"]


def _fix_element_shapes(function: Any, batch: int) -> None:
    """Put the batch size into the element shapes of the lists in an RNN's function."""
    for node in function.node_def:
        is_shape = node.name.startswith(_KERAS_LIST) and node.name.endswith("element_shape")
        if is_shape and node.op == "Const":
            tensor = node.attr["value"].tensor
            tensor.CopyFrom(tf.make_tensor_proto(_with_batch(tf.make_ndarray(tensor), batch)))


def _fix_list(graph: Graph, node: Node, batch: int) -> None:
    is_stack = node.op == "TensorListStack"
    position = 1 if is_stack else 0  # of the element shape
    if node.inputs[position].is_constant:
        element_shape = _with_batch(evaluate(graph, node.inputs[position]), batch)
        graph.set_input(node, position, graph.constant(element_shape))
    if is_stack:
        _settle(graph, node.output, (None, batch))


def _settle(graph: Graph, value: Value, leading: Shape) -> None:
    """Give a value its leading sizes by a reshape, which also checks them while running."""
    known = (*leading, *(None,) * len(value.dims))
    shape = tuple(size or other for size, other in zip(value.dims, known, strict=False))
    if value.users and shape != value.dims and shape.count(None) <= 1:
        readers = list(value.users)
        graph.replace(value, ops.reshape(graph, value, shape), readers)


def _with_batch(element_shape: Array, batch: int) -> Array:
    if element_shape.shape != (2,) or element_shape[0] != -1:
        return element_shape
    return np.array([batch, element_shape[1]], element_shape.dtype)
