"""Make FULLY_CONNECTED of a large float layer ourselves. MLIR takes seconds for each 50 MB.

Before: Relu(BatchNorm(MatMul(x, w)))
After:  FULLY_CONNECTED(x, sealed w, sealed bias), with its activation
"""

import numpy as np

from lce_convert.common import traits
from lce_convert.flatbuffer.schema import schema
from lce_convert.graph import Array, Capture, Graph, Pass, Value, monotone, op, ops, rule

DENSE = "FULLY_CONNECTED"
LARGE = 1 << 20  # bytes


class BypassLargeDense(Pass):
    name = "bypass_large_dense"

    @rule(op.MatMul(Capture("x"), op.Const.named("w")))
    def seal_kernel(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        kernel: Array = w.node.attrs["value"]
        is_plain = (
            w.dtype == "float32" and not root.node.attrs.get("transpose_a") and len(root.dims) == 2
        )
        if not is_plain or kernel.nbytes < LARGE or w.is_shared:
            return None
        rows = kernel if root.node.attrs.get("transpose_b") else kernel.T
        inputs = [x, ops.sealed(graph, rows)]
        return graph.node(DENSE, inputs, {"activation": 0}, [("float32", root.shape)]).output

    @rule(op(*traits.AFFINE))
    def fold_affine(self, graph: Graph, root: Value) -> Value | None:
        link = monotone.as_monotone(graph, root) if any(map(_is_open, root.node.inputs)) else None
        if link is None or len(link.shape) > 1:
            return None
        (x, w, *b), (slope, offset) = link.operand.node.inputs, link.slope_and_offset()
        if (slope != 1).any():
            w = ops.sealed(graph, w.node.attrs["value"] * slope.astype(np.float32)[..., None])
        bias = (b[0].node.attrs["value"] if b else np.zeros(w.dims[0] or 0)) * slope + offset
        biases = [ops.sealed(graph, bias.astype(np.float32))] if b or bias.any() else []
        return ops.like(graph, link.operand, x, w, *biases)

    @rule(op("Relu", "Relu6")(Capture("y")))
    def fold_activation(self, graph: Graph, root: Value, y: Value) -> Value | None:
        if not _is_open(y):
            return None
        fused = ops.like(graph, y)
        fused.node.attrs["activation"] = getattr(schema.ActivationFunctionType, root.op.upper())
        return fused


def _is_open(value: Value) -> bool:
    return value.op == DENSE and not value.is_shared and not value.node.attrs["activation"]
