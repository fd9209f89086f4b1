"""Work out the reshapes whose target is computed from a shape, as in `tf.tensordot`.

If one size of that shape is unknown, TensorFlow's inference forgets all the others too.
"""

import numpy as np

from lce_convert.bridge.graphdef import infer_shapes
from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Node, Value, evaluate

_UNKNOWN = -1


def settle_shapes(graph: Graph) -> None:
    while True:
        infer_shapes(graph)
        settled = [_settle(graph, node) for node in graph.nodes() if node.op == "Reshape"]
        if not any(settled):
            return


def fill_in_shapes(graph: Graph) -> None:
    """Infer shapes, but only if a size is unknown, since inference is slow."""
    if any(y.shape is None or None in y.shape for node in graph.nodes() for y in node.outputs):
        infer_shapes(graph)


def _settle(graph: Graph, reshape: Node) -> bool:
    """Make a reshape's target a constant if that is possible, and return whether it was."""
    if reshape.inputs[1].is_constant or reshape.output.dims.count(None) < 2:
        return False
    sizes = _sizes(graph, reshape.inputs[1])
    if sizes is None or np.count_nonzero(sizes == _UNKNOWN) > 1 or not sizes.all():
        return False
    graph.set_input(reshape, 1, graph.constant(sizes))
    return True


def _sizes(graph: Graph, value: Value) -> Array | None:
    """The sizes that a value holds, or None unless its ops only move sizes around."""
    # Any other op would lose the mark of an unknown size.
    node = value.node
    if value.is_constant:
        return evaluate(graph, value)
    if node.op == "Shape" and (shape := node.inputs[0].shape) is not None:
        return np.array([_UNKNOWN if size is None else size for size in shape], value.dtype)
    moved = {"GatherV2": 1, "StridedSlice": 1, "ConcatV2": -1, "Pack": len(node.inputs)}
    if node.op not in moved or not all(v.is_constant for v in node.inputs[moved[node.op] :]):
        return None
    operands = [sizes for v in node.inputs if (sizes := _sizes(graph, v)) is not None]
    return graph.kernels.run(node, operands)[0] if len(operands) == len(node.inputs) else None
