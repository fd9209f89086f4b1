"""Rewrite each layer on signs that the file format cannot hold as some that it can.

Before: LowBit(x), padded with 0.5        LowBit(x), in 2 groups of 20 channels
After:  LowBit(x) + a constant border     Concat(LowBit(x[:20]), LowBit(x[20:]))

A target's workarounds use the same rewrites for more.
"""

from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import WORD, Array
from lce_convert.graph import Graph, Pass, Value, op, ops, rule
from lce_convert.targets.low_bit import whole_kernel
from lce_convert.targets.lowering import weights
from lce_convert.targets.lowering.nodes import layer_of, low_bit, pads_as_same, with_layer


class Legalize(Pass):
    name = "legalize"

    @rule(op.LowBit)
    def legalize(self, graph: Graph, root: Value) -> Value | None:
        layer = layer_of(root)
        if layer.pad_value != 1 and not (layer.pad_value == 0 and pads_as_same(root)):
            return padded_with_ones(graph, root)
        return one_for_each_group(graph, root) if layer.channels % WORD else None


def padded_with_ones(graph: Graph, y: Value) -> Value | None:
    """The same result from padding with ones and a correction, or None if it needs none."""
    layer, (x,) = layer_of(y), y.node.inputs
    if layer.pad_value == 1 or layer.reads_codes:
        return None
    table, *indices = weights.border_sums(layer, (x.dims[1] or 0, x.dims[2] or 0))
    correction = (table * (layer.pad_value - 1) * layer.multiplier + 0.0).astype(np.float32)
    plain = with_layer(graph, y, pad_value=1, is_threshold=False)
    return ops.build(graph, "AddV2", plain, _spread(graph, correction, indices))


def one_for_each_group(graph: Graph, y: Value) -> Value | None:
    layer, (x,) = layer_of(y), y.node.inputs
    if layer.groups == 1:
        return None
    by_unit = layer.kernel.codes, layer.by_unit(layer.multiplier), layer.by_unit(layer.bias)
    shares = (np.split(part, layer.groups) for part in by_unit)
    inputs = ops.build(graph, "Split", 3, x, num_split=layer.groups).node.outputs
    parts = []
    for signs, numbers, multiplier, bias in zip(inputs, *shares, strict=True):
        kernel = whole_kernel(numbers, layer.kernel.bits)
        own = replace(layer, groups=1, kernel=kernel, multiplier=multiplier, bias=bias)
        parts.append(low_bit(graph, signs, own, y.dims))
    return ops.concat(graph, parts)


def _spread(graph: Graph, table: Array, indices: list[Array]) -> Value:
    """The value `table[rows][:, columns]`, which the runtime looks up only once."""
    value = ops.sealed(graph, table)
    for axis, index in enumerate(indices):
        if table.shape[axis] > 1:
            value = ops.gather(graph, value, index, axis)
    return value
