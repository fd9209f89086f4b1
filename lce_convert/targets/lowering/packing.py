"""Keep activations packed between binary layers, by moving each LceQuantize upstream.

Before: LowBit(Flip(MaxPool(Bsign(LowBit(x)))))
After:  LowBit(FlipBits(LceBMaxPool2d(LowBit(x), which writes bits)))
"""

from dataclasses import dataclass

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import WORD, Array, as_signs, pack_bits
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Pass, Skip, Value, op, ops, rule
from lce_convert.graph.levels import levels
from lce_convert.targets.low_bit import NO_PADS
from lce_convert.targets.lowering.layouts import MergesLayouts, carry, is_layout, peel, rearrange
from lce_convert.targets.lowering.nodes import (
    channels_of,
    flip,
    is_on_signs,
    layer_of,
    packed_shape,
    pads_as_same,
    quantize,
    with_layer,
)
from lce_convert.targets.lowering.thresholds import is_spatial_pool, joins_whole_words
from lce_convert.targets.target import ZERO_PADDED_BITS, Target


class PackInputs(Pass):
    """Have each layer on signs read packed bits, padded as its op cannot pad them itself."""

    name = "pack_inputs"

    @rule(op.LowBit(Capture("x")))
    def read_bits(self, graph: Graph, root: Value, x: Value) -> Value | None:
        if x.dtype != "float32":
            return None
        bits, pads = quantize(graph, x), layer_of(root).pads
        if pads != NO_PADS and not pads_as_same(root):  # a word of zeros is all +1
            bits = ops.build(graph, "Pad", bits, np.array([(0, 0), *pads, (0, 0)], np.int32))
            pads = NO_PADS
        packed = with_layer(graph, root, pads=pads)
        graph.set_input(packed.node, 0, bits)
        return packed


@dataclass(frozen=True)
class KeepPacked(MergesLayouts):
    name = "keep_packed"
    target: Target

    @rule(op.LceQuantize(Capture("y")))
    def quantize_in_place_of_sign(self, graph: Graph, y: Value) -> Value | None:
        sign, layouts = peel(y)
        if sign.op not in ("Bsign", "Flip"):
            return None
        x = sign.node.inputs[0]
        if sign.op == "Bsign":
            return quantize(graph, rearrange(graph, x, layouts))
        mask = carry(graph, sign.node.attrs["mask"], layouts)
        if mask is None:
            return None
        mask = np.broadcast_to(mask, (*mask.shape[:-1], channels_of(y)))
        return flip(graph, quantize(graph, rearrange(graph, x, layouts)), mask, "FlipBits")

    @rule(op.LceQuantize(op(*traits.RESHAPES)(Capture("x")).named("y")))
    def reshape_packed(self, graph: Graph, y: Value, x: Value) -> Value | None:
        old, new = channels_of(x), channels_of(y)
        if not is_layout(y) or not old or (old != new and (old % WORD or new % WORD)):
            return None
        return ops.reshape(graph, quantize(graph, x), packed_shape(y))

    @rule(op.LceQuantize(op.MaxPool(Capture("x")).named("y")))
    def pool_packed(self, graph: Graph, y: Value, x: Value) -> Value | None:
        if lce.POOL in self.target.lacks or not is_spatial_pool(y) or not levels(graph, x):
            return None
        given = y.node.attrs
        attrs = {
            "padding": lce.SAME if given["padding"] == "SAME" else lce.VALID,
            "stride_height": given["strides"][1],
            "stride_width": given["strides"][2],
            "filter_height": given["ksize"][1],
            "filter_width": given["ksize"][2],
        }
        pool = graph.node(lce.POOL, [quantize(graph, x)], attrs, [("int32", packed_shape(y))])
        pool.layer = y.node.layer
        return pool.output

    @rule(op.LceQuantize(Capture("y")))
    def split_packed(self, graph: Graph, y: Value) -> Value | None:
        if y.op != "Split" or not channels_of(y) or channels_of(y) % WORD or not levels(graph, y):
            return None
        axis, x = y.node.inputs
        bits = quantize(graph, x)
        twins = (n for n in bits.users if n.op == "Split" and n.inputs[0] is axis)
        count = len(y.node.outputs)
        split = next(twins, None) or ops.build(graph, "Split", axis, bits, num_split=count).node
        return split.outputs[y.index]

    @rule(op.LceQuantize(op.ConcatV2.named("y")))
    def concatenate_packed(self, graph: Graph, y: Value) -> Value | None:
        parts = y.node.inputs[:-1]
        are_bits = levels(graph, y) or (not y.is_shared and all(map(is_on_signs, parts)))
        if not are_bits or not joins_whole_words(graph, y):
            return None
        return ops.concat(graph, [quantize(graph, part) for part in parts])

    @rule(op.LceQuantize(op.LowBit.named("y")))
    def write_packed(self, graph: Graph, y: Value) -> Value | None:
        layer = layer_of(y)
        if y.is_shared or not layer.is_threshold:
            return None
        # With zeros for an odd number of channels, a sum's parity varies and no threshold fits.
        is_odd = layer.channels * layer.groups % 2
        if layer.pad_value == 0 and (is_odd or ZERO_PADDED_BITS in self.target.lacks):
            cure = "use pad_values=1" if is_odd else "use --target delegate"
            raise Skip("its input passes through float, as the layer before pads with zeros", cure)
        bits = ops.like(graph, y)
        bits.dtype, bits.shape = "int32", packed_shape(y)
        return bits

    @rule(op.FlipBits(op.FlipBits.named("y")))
    def merge_flips(self, graph: Graph, root: Value, y: Value) -> Value:
        return flip(graph, y, _mask(root), "FlipBits")


@dataclass(frozen=True)
class MaterializeFlips(Pass):
    """Make an op of each flip that no kernel could take."""

    name = "materialize_flips"
    target: Target

    @rule(op.FlipBits(Capture("x")))
    def flip_bits(self, graph: Graph, root: Value, x: Value) -> Value:
        mask = _mask(root)
        if "BitwiseXor" not in self.target.lacks:
            words = ops.sealed(graph, pack_bits(np.ascontiguousarray(mask)))
            return graph.node("BitwiseXor", [x, words], {}, [("int32", x.shape)]).output
        if x.op == lce.QUANTIZE and (v := x.node.inputs[0]).dtype == "float32":
            # v < 0 where -v - tiny >= 0. Sealed, or MLIR would round the tiny away.
            shift = np.where(mask, -np.finfo(np.float32).tiny, np.float32(0))
            negated = ops.build(graph, "Mul", v, ops.sealed(graph, as_signs(mask)))
            return quantize(graph, ops.build(graph, "AddV2", negated, ops.sealed(graph, shift)))
        signs = graph.node(lce.DEQUANTIZE, [x], {}, [("float32", (*x.dims[:-1], mask.shape[-1]))])
        return quantize(graph, ops.build(graph, "Mul", signs.output, as_signs(mask)))

    @rule(op.Flip(Capture("x")))
    def flip_floats(self, graph: Graph, root: Value, x: Value) -> Value:
        return ops.build(graph, "Mul", x, as_signs(_mask(root)))


def _mask(flipped: Value) -> Array:
    mask: Array = flipped.node.attrs["mask"]
    return mask
