"""Let a kernel take the flips of signs next to it.

Before: Flip(Bsign(LowBit(x)))               LowBit(Flip(x))
After:  Bsign(LowBit(x)), units negated      LowBit(x), channels negated
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Log, Pass, Value, ops
from lce_convert.targets.low_bit import NO_PADS, LowBit, whole_kernel
from lce_convert.targets.lowering.layouts import carry, is_layout, peel, rearrange
from lce_convert.targets.lowering.nodes import digest_of, is_on_signs, layer_of, with_layer


class AbsorbFlips(Pass):
    name = "absorb_flips"

    def run(self, graph: Graph, log: Log) -> None:
        if not any(node.op == "Flip" for node in graph.nodes()):
            return
        shared = _with_shared_kernels(graph)
        for node in (node for node in graph.nodes() if node.op == "Flip"):
            if signs := _into_the_layer_before(graph, node.output, shared):
                graph.replace(node.output, signs)
        for node in (node for node in graph.nodes() if node.op == "LowBit"):
            if node.output not in shared and is_on_signs(node.output):
                _take_the_flip_before(graph, node.output)


def _with_shared_kernels(graph: Graph) -> set[Value]:
    """The layers whose kernel another has too. It would be stored twice if one were changed."""
    layers = (node.output for node in graph.nodes() if node.op == "LowBit")
    digests = {y: digest_of(layer_of(y).kernel.codes) for y in layers}
    counts = Counter(digests.values())
    return {y for y, digest in digests.items() if counts[digest] > 1}


def _into_the_layer_before(graph: Graph, flipped: Value, shared: set[Value]) -> Value | None:
    sign, layouts = peel(flipped.node.inputs[0])
    if sign.op != "Bsign" or sign.is_shared:
        return None
    (y,) = sign.node.inputs
    if y.op != "LowBit" or y.is_shared or y in shared or not layer_of(y).is_threshold:
        return None
    mask = carry(graph, flipped.node.attrs["mask"], layouts, back=True)
    if mask is None or mask.ndim > 1:
        return None
    layer = layer_of(y)
    kernel = _negated(layer, mask.reshape(-1, 1, 1, 1)).kernel
    negated = with_layer(graph, y, kernel=kernel, bias=np.where(mask, -layer.bias, layer.bias))
    return rearrange(graph, ops.like(graph, sign, negated), layouts)


def _take_the_flip_before(graph: Graph, y: Value) -> None:
    layer, flipped, layouts = layer_of(y), y.node.inputs[0], list[Value]()
    while is_layout(flipped):
        layouts.insert(0, flipped)
        flipped = flipped.node.inputs[0]
    if flipped.op != "Flip" or (layer.pads != NO_PADS and layer.pad_value != 0):
        return  # the padding would not be flipped along
    mask = carry(graph, flipped.node.attrs["mask"], layouts)
    if mask is None or mask.ndim > 1:
        return
    by_group = np.broadcast_to(mask, layer.groups * layer.channels).reshape(layer.groups, 1, 1, -1)
    y.node.attrs["layer"] = _negated(layer, by_group.repeat(layer.units // layer.groups, axis=0))
    graph.set_input(y.node, 0, rearrange(graph, flipped.node.inputs[0], layouts))


def _negated(layer: LowBit, mask: Array) -> LowBit:
    """The layer with its weights negated where the mask, which broadcasts to OHWI, is true."""
    numbers = layer.kernel.codes * np.where(mask, np.int8(-1), np.int8(1))
    return replace(layer, kernel=whole_kernel(numbers, layer.kernel.bits))
