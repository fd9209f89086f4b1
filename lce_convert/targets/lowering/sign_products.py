"""Multiply two tensors of signs as bits, as in the attention of a binary transformer.

Before: BatchMatMul(a * signs, b * other signs)
After:  LceBmatmul(LceQuantize(signs), LceQuantize(Transpose(other signs))) * (a * b)
"""

import math

import numpy as np

from lce_convert.common import traits
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Value, op, ops, rule
from lce_convert.graph.levels import levels
from lce_convert.targets.lowering.contraction import contraction
from lce_convert.targets.lowering.layouts import MergesLayouts
from lce_convert.targets.lowering.nodes import channels_of, quantize, step

MOST_BATCH_AXES = 3  # of LiteRT's own product, which stands in where our kernels are missing


class PackSignProducts(MergesLayouts):
    name = "pack_sign_products"

    @rule(op(*traits.PRODUCTS, "Einsum")(Capture("a"), Capture("b")))
    def pack_product(self, graph: Graph, root: Value, a: Value, b: Value) -> Value | None:
        scale = math.prod(_magnitude(graph, operand) for operand in (a, b))
        if not scale or not (found := contraction(root)) or len(found.batch) > MOST_BATCH_AXES:
            return None
        first = found.arranged(graph, 0, *found.batch, found.rows, found.summed)
        second = found.arranged(graph, 1, *found.batch, found.units, found.summed)
        bits = [quantize(graph, step(graph, x, np.zeros(()))) for x in (first, second)]
        shape = (*(found.sizes[axis] for axis in found.batch), first.dims[-2], second.dims[-2])
        attrs = {"channels_in": channels_of(first)}
        dots = graph.node(lce.PRODUCT, bits, attrs, [("float32", shape)]).output
        return ops.affine(graph, found.restored(graph, dots), scale, 0)


def _magnitude(graph: Graph, x: Value) -> float:
    """The magnitude of computed floats that differ only in their signs, or else 0."""
    known = levels(graph, x) if x.dtype == "float32" and not x.is_constant else None
    return float(known[1]) if known and len(known) == 2 and known[0] == -known[1] else 0.0
