"""The ops that exist only during lowering. Until packing, a bit is a float of ±1.

BinaryConv(signs, filter)   activation(dot product) * multiplier + bias
Step(x)                     +1 where x >= threshold, else -1
Flip(signs)                 negated where mask is true
FlipBits(packed)            the same on packed bits
"""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lce_convert.arrays import Array, compact, words
from lce_convert.flatbuffer import lce
from lce_convert.graph import Graph, Value, ops

Pair = tuple[int, int]
NO_PADS = ((0, 0), (0, 0))


@dataclass(frozen=True, eq=False)
class Conv:
    channels: int  # of the input, in one group
    groups: int = 1
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    pads: tuple[Pair, Pair] = NO_PADS
    pad_value: float = 1  # on the scale of the signs; only 1 comes free
    activation: int = lce.NO_ACTIVATION
    multiplier: Any = 1.0
    bias: Any = 0.0


class Filters:
    """One node for each packed filter, so that a shared layer's filter has several users."""

    def __init__(self) -> None:
        self._known: dict[tuple[bytes, tuple[int, ...]], Value] = {}

    def of(self, graph: Graph, packed: Array) -> Value:
        key = hashlib.blake2b(np.ascontiguousarray(packed).data).digest(), packed.shape
        if key not in self._known or self._known[key].node.is_removed:
            self._known[key] = ops.sealed(graph, packed)
        return self._known[key]


def contents(sealed: Value) -> Array:
    array: Array = sealed.node.attrs["value"]
    return array


def conv_of(value: Value) -> Conv:
    conv: Conv = value.node.attrs["conv"]
    return conv


def with_conv(graph: Graph, value: Value, **changes: Any) -> Value:
    """The same BinaryConv with other settings."""
    twin = ops.like(graph, value)
    twin.node.attrs["conv"] = replace(conv_of(value), **changes)
    return twin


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
