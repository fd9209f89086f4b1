"""Fuse bias, batch norm and ReLU into a low-bit convolution whose output is float.

Before: BatchNorm(Relu(BinaryConv(x)))
After:  BinaryConv(x), with an activation, a multiplier and a bias
"""

from functools import partial

import numpy as np

from lce_convert.common import traits
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Skip, Value, monotone, op, rule
from lce_convert.targets.lowering.layouts import MergesLayouts, carry, peel, rearrange
from lce_convert.targets.lowering.nodes import conv_of, with_conv

_LAYERS = ("BinaryConv", "IntegerConv")


class FuseOutputs(MergesLayouts):
    name = "fuse_outputs"

    @rule(op(*traits.AFFINE))
    def fuse_affine(self, graph: Graph, root: Value) -> Value | None:
        fed = (peel(operand)[0].op in _LAYERS for operand in root.node.inputs)
        link = monotone.as_monotone(graph, root) if any(fed) else None
        if link is None:
            return None
        y, layouts = peel(link.operand)
        if y.op not in _LAYERS or y.is_shared or (y.op == "IntegerConv" and conv_of(y).activation):
            return None
        scale, offset = (carry(graph, a, layouts, back=True) for a in link.slope_and_offset())
        if scale is None or offset is None or max(scale.ndim, offset.ndim) > 1:
            raise Skip("it is not fused into the binary layer, as it differs from place to place")
        conv = conv_of(y)
        fused = with_conv(
            graph, y, multiplier=conv.multiplier * scale, bias=conv.bias * scale + offset
        )
        return rearrange(graph, fused, layouts)

    @rule(op("Relu", "Relu6")(Capture("x")))
    def fuse_activation(self, graph: Graph, root: Value, x: Value) -> Value | None:
        y, layouts = peel(x)
        if y.op not in _LAYERS or y.is_shared:
            return None
        conv, activation = conv_of(y), lce.RELU if root.op == "Relu" else lce.RELU6
        fused = partial(with_conv, graph, y, activation=activation)
        if y.op == "IntegerConv":
            return None if conv.activation else rearrange(graph, fused(), layouts)
        commutes = conv.multiplier > 0 if root.op == "Relu" else conv.multiplier == 1
        if conv.activation or np.any(conv.bias) or not np.all(commutes):
            raise Skip("its ReLU is an op of its own: LCE applies a ReLU only before the bias")
        if conv.pad_value != 1:
            raise Skip("its ReLU is an op of its own, because it pads with zeros; use pad_values=1")
        return rearrange(graph, fused(), layouts)
