"""Rewrite each BinaryConv that the file format cannot hold as some that it can.

Before: BinaryConv(x), padded with 0.5        BinaryConv(x), in 2 groups of 20 channels
After:  BinaryConv(x) + a constant border     Concat(BinaryConv(x[:20]), BinaryConv(x[20:]))

A target's faults use the same rewrites for more.
"""

from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import WORD, Array
from lce_convert.graph import Graph, Pass, Value, op, ops, rule
from lce_convert.targets.lowering import weights
from lce_convert.targets.lowering.nodes import (
    binary_conv,
    contents,
    conv_of,
    pads_as_same,
    with_conv,
)


class Legalize(Pass):
    name = "legalize"

    @rule(op.BinaryConv)
    def legalize(self, graph: Graph, root: Value) -> Value | None:
        conv = conv_of(root)
        if conv.pad_value != 1 and not (conv.pad_value == 0 and pads_as_same(root)):
            return padded_with_ones(graph, root)
        return one_for_each_group(graph, root) if conv.channels % WORD else None


def padded_with_ones(graph: Graph, y: Value) -> Value | None:
    """The same result from padding with ones and a correction, or None if it pads so already."""
    conv, (x, w) = conv_of(y), y.node.inputs
    if conv.pad_value == 1:
        return None
    table, *indices = weights.border_sums(contents(w), conv, (x.dims[1] or 0, x.dims[2] or 0))
    correction = (table * (conv.pad_value - 1) * conv.multiplier + 0.0).astype(np.float32)
    return ops.build(
        graph, "AddV2", with_conv(graph, y, pad_value=1), _spread(graph, correction, indices)
    )


def one_for_each_group(graph: Graph, y: Value) -> Value | None:
    conv, (x, w) = conv_of(y), y.node.inputs
    if conv.groups == 1:
        return None
    by_channel = (np.zeros(len(contents(w))) + part for part in (conv.multiplier, conv.bias))
    shares = (np.split(part, conv.groups) for part in (contents(w), *by_channel))
    inputs = ops.build(graph, "Split", 3, x, num_split=conv.groups).node.outputs
    parts = [
        binary_conv(graph, signs, rows, replace(conv, groups=1, multiplier=m, bias=b), y.dims)
        for signs, rows, m, b in zip(inputs, *shares, strict=True)
    ]
    return ops.concat(graph, parts)


def _spread(graph: Graph, table: Array, indices: list[Array]) -> Value:
    """`table[rows][:, columns]`. The runtime looks it up once, as all of it is constant."""
    value = ops.sealed(graph, table)
    for axis, index in enumerate(indices):
        if table.shape[axis] > 1:
            value = ops.gather(graph, value, index, axis)
    return value
