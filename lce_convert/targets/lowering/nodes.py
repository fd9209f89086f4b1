"""The ops that exist only during lowering. Until packing, a bit is a float of ±1.

LowBit(x)          a layer whose input and kernel have few levels
Step(x)            +1 where x >= threshold, else -1
Flip(signs)        negated where mask is true
FlipBits(packed)   the same on packed bits
"""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array, Shape, compact, words
from lce_convert.flatbuffer import lce
from lce_convert.graph import Graph, Value, ops
from lce_convert.targets.low_bit import LowBit


def low_bit(graph: Graph, x: Value, layer: LowBit, like: Shape) -> Value:
    """A node for the layer, whose result is shaped `like` this but for its units."""
    result = "float32", (*like[:-1], layer.units)
    return graph.node("LowBit", [x], {"layer": layer}, [result]).output


def layer_of(y: Value) -> LowBit:
    layer: LowBit = y.node.attrs["layer"]
    return layer


def with_layer(graph: Graph, y: Value, **changes: Any) -> Value:
    """The same LowBit with other settings."""
    twin = ops.like(graph, y)
    twin.node.attrs["layer"] = replace(layer_of(y), **changes)
    return twin


def is_on_signs(y: Value) -> bool:
    """Whether it is a LowBit that multiplies signs, and not codes."""
    return y.op == "LowBit" and not layer_of(y).reads_codes


def pads_as_same(y: Value) -> bool:
    return layer_of(y).pads == layer_of(y).same_pads(y.node.inputs[0].dims)


def digest_of(array: Array) -> tuple[bytes, tuple[int, ...]]:
    return hashlib.blake2b(np.ascontiguousarray(array).data).digest(), array.shape


def step(graph: Graph, x: Value, threshold: Array) -> Value:
    """Two layers that binarize one value in the same way share the result."""
    threshold = compact(np.asarray(threshold, np.float32))
    for user in x.users:
        if user.op == "Step" and np.array_equal(user.attrs["threshold"], threshold):
            return user.output
    return graph.node("Step", [x], {"threshold": threshold}, [("float32", x.shape)]).output


def flip(graph: Graph, x: Value, mask: Array, op: str = "Flip") -> Value:
    if x.op == op:
        x, mask = x.node.inputs[0], mask ^ x.node.attrs["mask"]
    if not mask.any():
        return x
    mask = compact(mask) if op == "Flip" else mask  # FlipBits needs every channel spelled out
    return graph.node(op, [x], {"mask": mask}, [(x.dtype, x.shape)]).output


def quantize(graph: Graph, x: Value) -> Value:
    for user in x.users:
        if user.op == lce.QUANTIZE:
            return user.output
    return graph.node(lce.QUANTIZE, [x], {}, [("int32", packed_shape(x))]).output


def packed_shape(x: Value) -> tuple[int | None, ...]:
    return (*x.dims[:-1], words(channels_of(x)))


def channels_of(x: Value) -> int:
    """The size of the last axis, or 0 if it is unknown."""
    return (x.dims[-1] or 0) if x.dims else 0
