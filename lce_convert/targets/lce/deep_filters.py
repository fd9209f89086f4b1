"""On AArch64 LCE sums in 16 bits, and both of its kernels are wrong where that is too few.

The default kernel's fallback skips part of a filter from 65,024 weights a channel, and the indirect
kernel overflows from 65,536. So such a filter is cut up.

Before: LowBit(x)
After:  LowBit(x[..., :n]) + LowBit(x[..., n:])
"""

import math
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import WORD, words
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Value, op, ops, rule
from lce_convert.targets.low_bit import NO_PADS, whole_kernel
from lce_convert.targets.lowering.legal import padded_with_ones
from lce_convert.targets.lowering.nodes import layer_of, low_bit
from lce_convert.targets.target import Workaround

DEEPEST = 2028  # words; LCE rounds a filter up to blocks of four, and 2,032 are too many
_ACTIVATIONS = {lce.RELU: "Relu", lce.RELU6: "Relu6"}


class DeepFilters(Workaround):
    name = "deep_filters"

    @rule(op.LowBit(Capture("x")))
    def cut_filter(self, graph: Graph, root: Value, x: Value) -> Value | None:
        layer = layer_of(root)
        sizes = *layer.window, words(layer.channels)
        if math.prod(sizes) <= DEEPEST:
            return None
        if layer.pad_value != 1:
            return padded_with_ones(graph, root)
        if layer.pads != NO_PADS:
            x = ops.build(graph, "PadV2", x, np.array([(0, 0), *layer.pads, (0, 0)], np.int32), 1.0)
        axis = int(np.argmax(sizes))
        length = max(1, DEEPEST * sizes[axis] // math.prod(sizes)) * (WORD if axis == 2 else 1)
        taps = range(layer.kernel.shape[1 + axis])
        parts = [_part(graph, root, x, axis, taps[i : i + length]) for i in taps[::length]]
        y = ops.total(graph, parts)
        if layer.activation:
            y = ops.build(graph, _ACTIVATIONS[layer.activation], y)
        return ops.affine(graph, y, layer.multiplier, layer.bias)


def _part(graph: Graph, y: Value, padded: Value, axis: int, taps: range) -> Value:
    """The bare sums over these taps of the height, the width or the channels."""
    layer, start, stop = layer_of(y), taps.start, taps.stop
    if axis < 2:
        reach = ((y.dims[1 + axis] or 1) - 1) * layer.strides[axis] + 1
        start, stop = taps[0] * layer.dilations[axis], taps[-1] * layer.dilations[axis] + reach
    bare = replace(
        layer,
        kernel=whole_kernel(np.take(layer.kernel.codes, taps, 1 + axis), 1),
        pads=NO_PADS,
        activation=lce.NO_ACTIVATION,
        multiplier=1.0,
        bias=0.0,
        is_threshold=False,
    )
    return low_bit(graph, ops.part(graph, padded, 1 + axis, start, stop), bare, y.dims)
