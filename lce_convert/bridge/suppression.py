"""Guard LiteRT's suppression, which keeps a box without an area again and again.

It finds that a box is taken by its overlap with itself, and such a box has none. Since it overlaps
no other either, it is exchanged for one that lies far from them all.
"""

from functools import partial

import numpy as np

from lce_convert.graph import Context, Graph, Pass, Value, ops

_FAR = 2.0**64


class GuardEmptyBoxes(Pass):
    name = "guard_empty_boxes"

    def run(self, graph: Graph, context: Context) -> None:
        for node in graph.nodes():
            if node.op.startswith("NonMaxSuppressionV") and node.inputs[0].dtype == "float32":
                graph.set_input(node, 0, _with_areas(graph, node.inputs[0]))


def _with_areas(graph: Graph, boxes: Value) -> Value:
    build = partial(ops.build, graph)
    sides = build("Sub", ops.gather(graph, boxes, [2, 3], 1), ops.gather(graph, boxes, [0, 1], 1))
    area = build("Abs", build("Mul", *(ops.gather(graph, sides, [k], 1) for k in (0, 1))))
    places = build("Range", np.int32(0), ops.gather(graph, build("Shape", boxes), 0), np.int32(1))
    column = ops.reshape(graph, ops.cast(graph, places, "float32"), (None, 1))
    apart = ops.affine(
        graph, column, np.array([_FAR, 0, _FAR, 0]), np.array([_FAR, 0, 1.5 * _FAR, 1])
    )
    return build("SelectV2", build("Greater", area, np.float32(0)), boxes, apart)
