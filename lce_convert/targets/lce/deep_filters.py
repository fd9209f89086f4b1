"""On AArch64 LCE sums in 16 bits, and both of its kernels are wrong where that is too few.

The default kernel's fallback skips part of a filter from 65,024 weights a channel, and the indirect
kernel overflows from 65,536. So such a filter is cut up.

Before: BinaryConv(x, w)
After:  BinaryConv(x[..., :n], w[..., :n]) + BinaryConv(x[..., n:], w[..., n:])
"""

import math
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import WORD
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Value, op, ops, rule
from lce_convert.targets.lowering.legal import padded_with_ones
from lce_convert.targets.lowering.nodes import NO_PADS, binary_conv, contents, conv_of
from lce_convert.targets.target import Workaround

DEEPEST = 2028  # words; LCE rounds a filter up to blocks of four, and 2,032 are too many
_ACTIVATIONS = {lce.RELU: "Relu", lce.RELU6: "Relu6"}


class DeepFilters(Workaround):
    name = "deep_filters"

    @rule(op.BinaryConv(Capture("x"), Capture("w")))
    def cut_filter(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        conv, window = conv_of(root), contents(w).shape[1:]
        if math.prod(window) <= DEEPEST:
            return None
        if conv.pad_value != 1:
            return padded_with_ones(graph, root)
        if conv.pads != NO_PADS:
            x = ops.build(graph, "PadV2", x, np.array([(0, 0), *conv.pads, (0, 0)], np.int32), 1.0)
        plain = replace(conv, pads=NO_PADS, activation=lce.NO_ACTIVATION, multiplier=1.0, bias=0.0)
        axis = int(np.argmax(window))
        step = max(1, DEEPEST * window[axis] // math.prod(window))
        parts = []
        for first in range(0, window[axis], step):
            taps = range(first, min(first + step, window[axis]))
            if axis == 2:
                start, stop = WORD * first, min(WORD * taps.stop, conv.channels)
                plain = replace(plain, channels=stop - start)
            else:
                reach = ((root.dims[1 + axis] or 1) - 1) * conv.strides[axis] + 1
                start, stop = first * conv.dilations[axis], taps[-1] * conv.dilations[axis] + reach
            filters = np.take(contents(w), taps, 1 + axis)
            signs = ops.part(graph, x, 1 + axis, start, stop)
            parts.append(binary_conv(graph, signs, filters, plain, root.dims))
        y = ops.total(graph, parts)
        if conv.activation:
            y = ops.build(graph, _ACTIVATIONS[conv.activation], y)
        return ops.affine(graph, y, conv.multiplier, conv.bias)
