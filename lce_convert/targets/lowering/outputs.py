"""Fuse bias, batch norm and ReLU into a low-bit convolution whose output is float.

Before: BatchNorm(Relu(LowBit(x)))
After:  LowBit(x), with an activation, a multiplier and a bias
"""

import numpy as np

from lce_convert.common import traits
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Skip, Value, monotone, op, rule
from lce_convert.targets.lowering.layouts import MergesLayouts, carry, peel, rearrange
from lce_convert.targets.lowering.nodes import layer_of, with_layer


class FuseOutputs(MergesLayouts):
    name = "fuse_outputs"

    @rule(op(*traits.AFFINE))
    def fuse_affine(self, graph: Graph, root: Value) -> Value | None:
        is_fed = any(peel(operand)[0].op == "LowBit" for operand in root.node.inputs)
        link = monotone.as_monotone(graph, root) if is_fed else None
        if link is None:
            return None
        y, layouts = peel(link.operand)
        if y.op != "LowBit" or y.is_shared:
            return None
        layer = layer_of(y)
        if layer.reads_codes and layer.activation:
            return None
        scale, offset = (carry(graph, a, layouts, back=True) for a in link.slope_and_offset())
        if scale is None or offset is None or max(scale.ndim, offset.ndim) > 1:
            raise Skip("it is not fused into the binary layer, as it differs from place to place")
        fused = with_layer(
            graph, y, multiplier=layer.multiplier * scale, bias=layer.bias * scale + offset
        )
        return rearrange(graph, fused, layouts)

    @rule(op("Relu", "Relu6")(Capture("x")))
    def fuse_activation(self, graph: Graph, root: Value, x: Value) -> Value | None:
        y, layouts = peel(x)
        if y.op != "LowBit" or y.is_shared:
            return None
        layer = layer_of(y)
        if layer.reads_codes and layer.activation:
            return None
        if not layer.reads_codes:
            commutes = layer.multiplier > 0 if root.op == "Relu" else layer.multiplier == 1
            if layer.activation or np.any(layer.bias) or not np.all(commutes):
                raise Skip("its ReLU is an op of its own: LCE applies a ReLU only before the bias")
            if layer.pad_value != 1:
                raise Skip(
                    "its ReLU is an op of its own, because it pads with zeros; use pad_values=1"
                )
        activation = lce.RELU if root.op == "Relu" else lce.RELU6
        return rearrange(graph, with_layer(graph, y, activation=activation), layouts)
