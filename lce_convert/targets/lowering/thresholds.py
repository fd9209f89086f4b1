"""Move each binarization as far upstream as it goes, solving for its threshold on the way.

Before: Step(Bsign(BatchNorm(MaxPool(LowBit(x)))))
After:  Flip(MaxPool(Bsign(LowBit(x) + 0.5 - threshold)))

A channel that the batch norm scales by a negative number comes out flipped, after the pool.
"""

from dataclasses import dataclass

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import WORD, Array
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Node, Skip, Value, evaluate, monotone, op, ops, rule
from lce_convert.graph.levels import levels
from lce_convert.targets.lowering.layouts import MergesLayouts, carry, is_layout, rearrange
from lce_convert.targets.lowering.nodes import (
    channels_of,
    flip,
    is_on_signs,
    layer_of,
    step,
    with_layer,
)
from lce_convert.targets.target import Target


@dataclass(frozen=True)
class PushThresholds(MergesLayouts):
    name = "push_thresholds"
    target: Target

    @rule(op.Bsign(Capture("x")))
    def solve_float_sign(self, graph: Graph, x: Value) -> Value | None:
        """Give a sign that a float layer reads exact ties too, if a binary layer made it."""
        origin = _origin(graph, x)
        if not is_on_signs(origin) or _is_fused(origin):
            return None
        return step(graph, x, np.asarray(0.5 if x.dtype == "bool" else 0))

    @rule(op.Step(Capture("y")))
    def drop_second_sign(self, root: Value, y: Value) -> Value | None:
        threshold = _threshold(root)
        is_idle = ((threshold > -1) & (threshold <= 1)).all() and y.op in ("Step", "Flip", "Bsign")
        return y if is_idle and (y.op != "Bsign" or _is_fused(y.node.inputs[0])) else None

    @rule(op.Step(op(*traits.MONOTONE).named("y")))
    def solve_threshold(self, graph: Graph, root: Value, y: Value) -> Value | None:
        link = monotone.as_monotone(graph, y)
        if link is None or (_is_needed(y) and y.dtype != "bool" and not levels(graph, y)):
            return None  # it has to be computed anyway
        threshold, falling = monotone.crossing(link, _threshold(root))
        return flip(graph, step(graph, link.operand, threshold), falling)

    @rule(op("AvgPool", "Mean")(op(*traits.AFFINE).named("y")))
    def average_before_affine(self, graph: Graph, root: Value, y: Value) -> Value | None:
        """Average first, so that a batch norm that a sign also reads sees only the small tensor."""
        others = [user for user in y.users if user is not root.node]
        link = monotone.as_monotone(graph, y)
        if link is None or len(link.shape) > 1 or not _averages_pixels(graph, root):
            return None
        if not others or not all(_is_sign_of_a_binary_layer(user) for user in others):
            return None
        scale, offset = link.slope_and_offset()
        return ops.affine(graph, ops.like(graph, root, link.operand), scale, offset)

    @rule(op.Step(op(*traits.LAYOUTS)(Capture("x")).named("y")))
    def binarize_before_layout(self, graph: Graph, root: Value, y: Value, x: Value) -> Value | None:
        if not is_layout(y) or not channels_of(x) or (_is_needed(y) and not levels(graph, y)):
            return None
        threshold = carry(graph, _threshold(root), [y], back=True)
        return None if threshold is None else rearrange(graph, step(graph, x, threshold), [y])

    @rule(op.Step(op.MaxPool(Capture("x")).named("y")))
    def binarize_before_pool(self, graph: Graph, root: Value, y: Value, x: Value) -> Value | None:
        threshold = _threshold(root)
        if threshold.ndim > 1 or not is_spatial_pool(y):
            return None
        if not levels(graph, y):
            if lce.POOL in self.target.lacks:
                return None  # signs would be pooled as floats, where their operand may be int8
            # Anywhere else the shift would be an op of its own, on the larger tensor.
            origin = _origin(graph, x)
            takes_a_shift = is_on_signs(origin) or origin.op == "Conv2D"
            if y.is_shared or (threshold.any() and not takes_a_shift):
                return None
        return ops.like(graph, y, step(graph, x, threshold))

    @rule(op.Step(op.ConcatV2.named("y")))
    def binarize_before_concat(self, graph: Graph, root: Value, y: Value) -> Value | None:
        parts, threshold = y.node.inputs[:-1], _threshold(root)
        if not joins_whole_words(graph, y) or threshold.ndim > 1:
            return None
        if not levels(graph, y) and (
            y.is_shared or not all(is_on_signs(_origin(graph, part)) for part in parts)
        ):
            return None
        ends = np.cumsum([channels_of(part) for part in parts])
        shares = np.split(np.broadcast_to(threshold, ends[-1]), ends[:-1])
        return ops.like(graph, y, *(step(graph, *pair) for pair in zip(parts, shares, strict=True)))

    @rule(op.Step(op.LowBit.named("y")))
    def fuse_threshold(self, graph: Graph, root: Value, y: Value) -> Value | None:
        threshold, layer = _threshold(root), layer_of(y)
        if y.is_shared or _is_fused(y) or layer.pad_value % 1 or not layer.is_binary:
            return None
        if threshold.ndim > 1:
            raise Skip("its output is float, because its threshold differs from place to place")
        reach = layer.depth * max(1, abs(layer.pad_value))
        # The dot product is a whole number, so half a unit away no rounding can matter.
        lowest = np.clip(np.ceil(threshold.astype(np.float64)), -reach, reach + 1)
        return ops.bsign(graph, with_layer(graph, y, bias=0.5 - lowest, is_threshold=True))


def is_spatial_pool(pool: Value) -> bool:
    attrs = pool.node.attrs
    is_plain = attrs.get("data_format", "NHWC") == "NHWC" and attrs["padding"] != "EXPLICIT"
    return is_plain and bool(attrs["ksize"][::3] == attrs["strides"][::3] == [1, 1])


def joins_whole_words(graph: Graph, joined: Value) -> bool:
    *parts, axis = joined.node.inputs
    is_last = axis.is_constant and evaluate(graph, axis).item() in (-1, len(joined.dims) - 1)
    return is_last and all(channels_of(part) and channels_of(part) % WORD == 0 for part in parts)


def _averages_pixels(graph: Graph, average: Value) -> bool:
    if average.op == "AvgPool":
        return is_spatial_pool(average)
    x, axes = average.node.inputs
    return axes.is_constant and not np.isin(evaluate(graph, axes), (-1, len(x.dims) - 1)).any()


def _is_sign_of_a_binary_layer(node: Node) -> bool:
    readers = node.output.users if node.op == "Bsign" else ()
    return node.op == "Step" or (bool(readers) and all(user.op == "Step" for user in readers))


def _is_needed(value: Value) -> bool:
    """Whether anything but steps reads the value. Three levels have two steps."""
    return any(user.op != "Step" for user in value.users)


def _threshold(value: Value) -> Array:
    threshold: Array = value.node.attrs["threshold"]
    return threshold


def _is_fused(value: Value) -> bool:
    return value.op == "LowBit" and layer_of(value).is_threshold


def _origin(graph: Graph, value: Value) -> Value:
    """The value on which a threshold on this one would end up."""
    while not value.is_shared:
        link = monotone.as_monotone(graph, value)
        if link is None and not is_layout(value) and value.op != "MaxPool":
            break
        value = link.operand if link else value.node.inputs[0]
    return value
