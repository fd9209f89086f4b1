"""Keep activations packed between binary layers, by moving each LceQuantize upstream.

Before: LceQuantize(Flip(MaxPool(Bsign(LceBconv2d(x)))))
After:  FlipBits(LceBMaxPool2d(LceBconv2d(x) with thresholds))

A flip then vanishes into the filter before or after it, where it can.
"""

from dataclasses import dataclass

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import WORD, Array, as_signs, pack_bits
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Pass, Skip, Value, op, ops, rule
from lce_convert.graph.levels import levels
from lce_convert.targets.lowering import weights
from lce_convert.targets.lowering.layouts import MergesLayouts, carry, is_layout, peel, rearrange
from lce_convert.targets.lowering.nodes import (
    channels_of,
    contents,
    flip,
    has_packed_filter,
    packed_shape,
    quantize,
    shared_filter,
)
from lce_convert.targets.lowering.thresholds import is_spatial_pool, joins_whole_words
from lce_convert.targets.target import ZERO_PADDED_BITS, Target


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
        are_bits = levels(graph, y) or (not y.is_shared and all(p.op == lce.CONV for p in parts))
        if not are_bits or not joins_whole_words(graph, y):
            return None
        return ops.concat(graph, [quantize(graph, part) for part in parts])

    @rule(
        op.LceQuantize(
            op.LceBconv2d(Capture("x"), Capture("w"), Capture("m"), Capture("b")).named("y")
        )
    )
    def write_packed(
        self, graph: Graph, y: Value, x: Value, w: Value, m: Value, b: Value
    ) -> Value | None:
        attrs, bias = y.node.attrs, contents(b).astype(np.float64)
        is_threshold = has_packed_filter(y) and (contents(m) == 1).all() and (bias % 1 == 0.5).all()
        if y.is_shared or attrs["fused_activation_function"] or not is_threshold:
            return None
        # With zeros for an odd number of channels, a sum's parity varies and no threshold fits.
        is_refused = ZERO_PADDED_BITS in self.target.lacks or attrs["channels_in"] % 2
        if attrs["pad_values"] == 0 and is_refused:
            cure = "use pad_values=1" if attrs["channels_in"] % 2 else "use --target delegate"
            raise Skip("its input passes through float, as the layer before pads with zeros", cure)
        # A bit is set where K - 2n + bias < 0, for n differing bits.
        thresholds = np.floor((_depth(y) + bias) / 2).astype(np.int32)
        conv = graph.node(
            lce.CONV, [x, w, ops.sealed(graph, thresholds)], attrs, [("int32", packed_shape(y))]
        )
        conv.layer = y.node.layer
        return conv.output

    @rule(op.FlipBits(op.FlipBits.named("y")))
    def merge_flips(self, graph: Graph, root: Value, y: Value) -> Value:
        return flip(graph, y, _mask(root), "FlipBits")

    @rule(op.FlipBits(op.LceBconv2d(Capture("x"), Capture("w"), Capture("thresholds")).named("y")))
    def flip_filter_rows(
        self, graph: Graph, root: Value, y: Value, x: Value, w: Value, thresholds: Value
    ) -> Value | None:
        mask = _mask(root)
        if y.is_shared or w.is_shared or mask.ndim > 1:
            return None
        rows = np.repeat(mask[:, None, None, None], _channels_a_group(y), axis=-1)
        negated = shared_filter(graph, weights.negate(contents(w), rows))
        mirrored = np.where(mask, _depth(y) - 1 - contents(thresholds), contents(thresholds))
        return ops.like(graph, y, x, negated, ops.sealed(graph, mirrored.astype(np.int32)))


@dataclass(frozen=True)
class MaterializeFlips(Pass):
    """A flip that no filter before it could take goes into the next, or becomes an op."""

    name = "materialize_flips"
    target: Target

    @rule(op.LceBconv2d(op.FlipBits(Capture("x")).named("flipped"), Capture("w")))
    def flip_filter_channels(
        self, graph: Graph, root: Value, flipped: Value, x: Value, w: Value
    ) -> Value | None:
        if not _absorbs(root, flipped):
            return None
        return ops.like(
            graph, root, x, ops.sealed(graph, weights.negate(contents(w), _mask(flipped)))
        )

    @rule(op.FlipBits(Capture("x")))
    def flip_bits(self, graph: Graph, root: Value, x: Value) -> Value | None:
        if any(user.op == lce.CONV and _absorbs(user.output, root) for user in root.users):
            return None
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


def _absorbs(conv: Value, flipped: Value) -> bool:
    """Padding with ones is not flipped along, and a shared filter must stay one filter."""
    attrs = conv.node.attrs
    pads_ones = attrs["padding"] == lce.SAME and attrs["pad_values"] == 1
    fits = _mask(flipped).shape == (_channels_a_group(conv),)
    return fits and not pads_ones and not conv.node.inputs[1].is_shared


def _mask(flipped: Value) -> Array:
    mask: Array = flipped.node.attrs["mask"]
    return mask


def _depth(conv: Value) -> int:
    _, height, width, _ = contents(conv.node.inputs[1]).shape
    return int(height * width * _channels_a_group(conv))


def _channels_a_group(conv: Value) -> int:
    """Groups are whole words."""
    return int(min(conv.node.attrs["channels_in"], WORD * contents(conv.node.inputs[1]).shape[-1]))
