"""The ops that exist only during lowering. Until packing, a bit is a float of ±1.

LowBit(x)                   a layer whose input and kernel have few levels, for any target
BinaryConv(signs, filter)   activation(dot product) * multiplier + bias
IntegerConv(codes, filter)  activation(dot product * multiplier + bias)
Step(x)                     +1 where x >= threshold, else -1
Flip(signs)                 negated where mask is true
FlipBits(packed)            the same on packed bits
"""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array, Shape, compact, words
from lce_convert.flatbuffer import lce
from lce_convert.graph import Graph, Value, ops
from lce_convert.graph.levels import Levels
from lce_convert.targets.lowering.kernel import Kernel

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
    widths: Pair = (
        1,
        1,
    )  # the bits of the input and of the kernel, of which this is one plane each


@dataclass(frozen=True, eq=False)
class LowBit:
    levels: Levels  # of the input, evenly spaced
    kernel: Kernel  # as HWIO
    conv: Conv  # whose `pad_value` is on the scale of the input

    @property
    def widths(self) -> Pair:
        return (len(self.levels) - 1).bit_length(), self.kernel.bits


def shared_filter(graph: Graph, packed: Array) -> Value:
    """The one node for a packed filter, so that a shared layer's filter has several users."""
    key = hashlib.blake2b(np.ascontiguousarray(packed).data).digest(), packed.shape
    if key not in graph.filters or graph.filters[key].node.is_removed:
        graph.filters[key] = ops.sealed(graph, packed)
    return graph.filters[key]


def binary_conv(graph: Graph, signs: Value, packed: Array, conv: Conv, shape: Shape) -> Value:
    """The first three sizes of `shape` are those of the result."""
    inputs, result = [signs, shared_filter(graph, packed)], ("float32", (*shape[:3], len(packed)))
    return graph.node("BinaryConv", inputs, {"conv": conv}, [result]).output


def contents(sealed: Value) -> Array:
    array: Array = sealed.node.attrs["value"]
    return array


def has_packed_filter(conv: Value) -> bool:
    """Whether a convolution's filter is packed, so that its sums are those of signs alone."""
    return conv.node.inputs[1].dtype == "int32"


def conv_of(value: Value) -> Conv:
    conv: Conv = value.node.attrs["conv"]
    return conv


def extents_of(y: Value) -> list[int]:
    """The height and the width that a BinaryConv's dilated window spans."""
    window = contents(y.node.inputs[1]).shape[1:3]
    return [(taps - 1) * rate + 1 for taps, rate in zip(window, conv_of(y).dilations, strict=True)]


def pads_as_same(y: Value) -> bool:
    conv, size = conv_of(y), [length or 0 for length in y.node.inputs[0].dims[1:3]]
    return conv.pads == tuple(map(lce.same_padding, size, extents_of(y), conv.strides))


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
