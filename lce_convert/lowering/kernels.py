"""Spell each BinaryConv with what every LCE kernel computes correctly.

Before: BinaryConv(Step(x))
After:  LceBconv2d(LceQuantize(Bsign(x - threshold))), one for each group
"""

from dataclasses import dataclass

import numpy as np

from lce_convert.arrays import WORD, Array
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Value, monotone, op, ops, rule
from lce_convert.lowering import weights
from lce_convert.lowering.layouts import MergesLayouts
from lce_convert.lowering.nodes import NO_PADS, Conv, Filters, contents, conv_of, quantize
from lce_convert.targets import Target


@dataclass(frozen=True)
class EmitKernels(MergesLayouts):
    name = "emit_kernels"
    target: Target
    filters: Filters

    @rule(op.Step(Capture("x")))
    def shift_to_zero(self, graph: Graph, root: Value, x: Value) -> Value:
        threshold = np.clip(root.node.attrs["threshold"], -monotone.LIMIT, monotone.LIMIT)
        if x.dtype == "bool":
            if ((threshold > 0) & (threshold <= 1)).all():
                return ops.bsign(graph, x)
            x = ops.cast(graph, x, "float32")
        if not threshold.any():
            return ops.bsign(graph, x)
        shift = np.asarray(0 - threshold, np.float32)  # -threshold could be -0.0
        # MLIR would add the shift to a convolution's bias, and so turn `x > 3` into `x >= 3`.
        constant = ops.sealed(graph, shift) if _excludes_a_tie(threshold) else graph.constant(shift)
        return ops.bsign(graph, ops.build(graph, "AddV2", x, constant))

    @rule(op.BinaryConv(Capture("x"), Capture("w")))
    def emit_convolution(self, graph: Graph, root: Value, x: Value, w: Value) -> Value:
        conv, packed = conv_of(root), contents(w)
        size = (x.dims[1] or 0, x.dims[2] or 0)
        extents = [(packed.shape[1 + a] - 1) * conv.dilations[a] + 1 for a in (0, 1)]
        is_same = conv.pads == tuple(map(lce.same_padding, size, extents, conv.strides))
        # LCE's zero padding is silently wrong if the window is larger than the input,
        # and its reference kernel refuses an odd number of channels.
        fits = extents[0] <= size[0] and extents[1] <= size[1] and conv.channels % 2 == 0
        pads_zeros = conv.pad_value == 0 and is_same and fits and self.target.zero_padding
        attrs = {
            "channels_in": conv.channels,
            "stride_height": conv.strides[0],
            "stride_width": conv.strides[1],
            "dilation_height_factor": conv.dilations[0],
            "dilation_width_factor": conv.dilations[1],
            "padding": lce.SAME if is_same and conv.pads != NO_PADS else lce.VALID,
            "pad_values": int(not pads_zeros),
            "fused_activation_function": conv.activation,
        }
        multiplier, bias = (np.zeros(len(packed)) + part for part in (conv.multiplier, conv.bias))
        shares = (np.split(part, conv.groups) for part in (packed, multiplier, bias))
        parts = []
        for bits, rows, *transform in zip(_groups(graph, x, conv), *shares, strict=True):
            padded = bits if is_same or conv.pads == NO_PADS else _pad_with_ones(graph, bits, conv)
            floats = [ops.sealed(graph, part.astype(np.float32)) for part in transform]
            inputs = [padded, self.filters.of(graph, rows), *floats]
            shape = (*root.dims[:3], len(rows))
            parts.append(graph.node(lce.CONV, inputs, attrs, [("float32", shape)]).output)
        y = ops.concat(graph, parts)
        if conv.pad_value == 1 or pads_zeros:
            return y
        table, rows, columns = weights.border_sums(packed, conv, size)
        correction = (table * (conv.pad_value - 1) * multiplier + 0.0).astype(np.float32)
        return ops.build(graph, "AddV2", y, _spread(graph, correction, rows, columns))


def _excludes_a_tie(threshold: Array) -> bool:
    """Whether a threshold lies just above a number that sums of whole numbers may hit."""
    above = threshold - np.floor(threshold * 2) / 2
    return bool(((above > 0) & (above <= 1e-6 * np.maximum(1, np.abs(threshold)))).any())


def _groups(graph: Graph, x: Value, conv: Conv) -> list[Value]:
    """The packed input of each group. LCE's default kernel refuses grouped filters."""
    if conv.groups == 1:
        return [quantize(graph, x)]
    aligned = conv.channels % WORD == 0
    whole = quantize(graph, x) if aligned else x
    parts = ops.build(graph, "Split", 3, whole, num_split=conv.groups).node.outputs
    return parts if aligned else [quantize(graph, part) for part in parts]


def _pad_with_ones(graph: Graph, bits: Value, conv: Conv) -> Value:
    return ops.build(graph, "Pad", bits, np.array([(0, 0), *conv.pads, (0, 0)], np.int32))


def _spread(graph: Graph, table: Array, rows: Array, columns: Array) -> Value:
    """`table[rows][:, columns]`. The runtime looks it up once, as all of it is constant."""
    value = ops.sealed(graph, table)
    for axis, index in enumerate((rows, columns)):
        if table.shape[axis] > 1:
            value = ops.gather(graph, value, index, axis)
    return value
