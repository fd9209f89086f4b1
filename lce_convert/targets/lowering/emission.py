"""Emit the ops of the file for each BinaryConv and Step.

Before: BinaryConv(Step(x))
After:  LceBconv2d(LceQuantize(Bsign(x - threshold)))
"""

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.floats import LIMIT
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Value, op, ops, rule
from lce_convert.targets.lowering import integers
from lce_convert.targets.lowering.layouts import MergesLayouts
from lce_convert.targets.lowering.nodes import NO_PADS, contents, conv_of, pads_as_same, quantize


class EmitKernels(MergesLayouts):
    name = "emit_kernels"

    @rule(op.Step(Capture("x")))
    def shift_to_zero(self, graph: Graph, root: Value, x: Value) -> Value:
        threshold = np.clip(root.node.attrs["threshold"], -LIMIT, LIMIT)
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
        conv, bits, is_same = conv_of(root), quantize(graph, x), pads_as_same(root)
        if not is_same and conv.pads != NO_PADS:  # a word of zeros is all +1
            bits = ops.build(graph, "Pad", bits, np.array([(0, 0), *conv.pads, (0, 0)], np.int32))
        attrs = {
            "channels_in": conv.channels * conv.groups,
            "stride_height": conv.strides[0],
            "stride_width": conv.strides[1],
            "dilation_height_factor": conv.dilations[0],
            "dilation_width_factor": conv.dilations[1],
            "padding": lce.SAME if is_same and conv.pads != NO_PADS else lce.VALID,
            "pad_values": int(conv.pad_value),
            "fused_activation_function": conv.activation,
        }
        if conv.widths != (1, 1):  # for the report
            attrs["input_bits"], attrs["weight_bits"] = conv.widths
        by_channel = (np.zeros(len(contents(w))) + part for part in (conv.multiplier, conv.bias))
        floats = [ops.sealed(graph, part.astype(np.float32)) for part in by_channel]
        return graph.node(lce.CONV, [bits, w, *floats], attrs, [("float32", root.shape)]).output

    @rule(op.IntegerConv)
    def emit_integers(self, graph: Graph, root: Value) -> Value:
        return integers.emit(graph, root)


def _excludes_a_tie(threshold: Array) -> bool:
    """Whether a threshold lies just above a number that sums of whole numbers may hit."""
    above = threshold - np.floor(threshold * 2) / 2
    return bool(((above > 0) & (above <= 1e-6 * np.maximum(1, np.abs(threshold)))).any())
