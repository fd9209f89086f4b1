"""Make LiteRT's non-max suppression keep the boxes that TensorFlow's and ONNX's keep.

LiteRT's op always pads its result, breaks ties in no fixed order, suppresses from the given overlap
on and not only above it, and keeps a box without an area again and again.
"""

from functools import partial

import numpy as np

from lce_convert.graph import Context, Graph, Node, Pass, Value, ops

_OPS = tuple(f"NonMaxSuppressionV{version}" for version in (2, 3, 4, 5))
_FAR = 2.0**64  # from any real coordinate or rank


class LowerSuppression(Pass):
    name = "lower_suppression"

    def run(self, graph: Graph, context: Context) -> None:
        for node in graph.nodes():
            if node.op in _OPS and node.inputs[0].dtype == "float32":
                for old, new in zip(node.outputs, _results(graph, node), strict=True):
                    graph.replace(old, new)


def _results(graph: Graph, node: Node) -> list[Value]:
    """The indices, and where the op has them, the softened scores and the count."""
    build = partial(ops.build, graph)
    boxes, scores, limit, overlap, *rest = node.inputs
    lowest = rest[0] if rest else graph.constant(-np.inf, "float32")
    ids = _best_first(graph, scores, lowest)
    boxes = _with_areas(graph, ops.gather(graph, boxes, ids))
    if node.op == "NonMaxSuppressionV5":
        # Soft suppression, which has a sigma above zero, goes by no overlap.
        is_soft = build("Greater", sigma := rest[1], np.float32(0))
        overlap = _just_above(graph, build("SelectV2", is_soft, np.float32(1), overlap))
        op, operands = node.op, [ops.gather(graph, scores, ids), limit, overlap, lowest, sigma]
    else:
        ranks, overlap = build("Neg", _places(graph, ids)), _just_above(graph, overlap)  # no ties
        op, operands = (
            "NonMaxSuppressionV4",
            [ranks, limit, overlap, graph.constant(-_FAR, "float32")],
        )
    *padded, count = build(op, boxes, *operands, pad_to_max_output_size=True).node.outputs
    order, *softened = (build("Slice", y, [0], ops.reshape(graph, count, (1,))) for y in padded)
    lists = [ops.gather(graph, ids, order), *softened]
    if node.attrs.get("pad_to_max_output_size"):
        pads = build("Mul", build("Sub", limit, count), np.array([[0, 1]], np.int32))
        lists = [ops.reshape(graph, build("Pad", y, pads), node.outputs[0].dims) for y in lists]
    return [*lists, count][: len(node.outputs)]


def _just_above(graph: Graph, overlap: Value) -> Value:
    """The least overlap that suppresses a box, within the range that LiteRT takes."""
    build = partial(ops.build, graph)
    above = build("Mul", overlap, np.float32(1 + 2**-23))
    return build("Maximum", build("Minimum", above, np.float32(1)), np.finfo(np.float32).tiny)


def _best_first(graph: Graph, scores: Value, lowest: Value) -> Value:
    """The indices of the scores that are high enough. Of equal scores the first wins."""
    build = partial(ops.build, graph)
    found = ops.cast(graph, build("Where", build("Greater", scores, lowest)), "int32")
    ids = ops.reshape(graph, found, (None,))
    ranked = build("TopKV2", ops.gather(graph, scores, ids), _length(graph, ids))
    return ops.gather(graph, ids, ranked.node.outputs[1])


def _with_areas(graph: Graph, boxes: Value) -> Value:
    """A box without an area overlaps none, so it is exchanged for one that lies far from all."""
    build = partial(ops.build, graph)
    sides = build("Sub", ops.gather(graph, boxes, [2, 3], 1), ops.gather(graph, boxes, [0, 1], 1))
    area = build("Abs", build("Mul", *(ops.gather(graph, sides, [k], 1) for k in (0, 1))))
    column = ops.reshape(graph, _places(graph, boxes), (None, 1))
    step, first = np.array([[_FAR, 0, _FAR, 0], [_FAR, 0, 1.5 * _FAR, 1]])
    apart = ops.affine(graph, column, step, first)
    return build("SelectV2", build("Greater", area, np.float32(0)), boxes, apart)


def _length(graph: Graph, x: Value) -> Value:
    return ops.gather(graph, ops.build(graph, "Shape", x), 0)


def _places(graph: Graph, x: Value) -> Value:
    places = ops.build(graph, "Range", np.int32(0), _length(graph, x), np.int32(1))
    return ops.cast(graph, places, "float32")
