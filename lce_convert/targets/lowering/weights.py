"""Arithmetic on low-bit kernels. A packed filter is int32, laid out as OHWI."""

from dataclasses import dataclass

import numpy as np

from lce_convert.common.arrays import Array, all_finite, pack_bits, two_levels, unpack_bits
from lce_convert.graph import Graph, Value, evaluate, ops
from lce_convert.targets.lowering import planes
from lce_convert.targets.lowering.nodes import Conv


@dataclass(frozen=True)
class Kernel:
    """The sum of `scale * sign` over its planes, plus `offset`. Both go by the last axis."""

    planes: list[tuple[Array, Array]]  # where the sign is negative, and the scale
    offset: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.planes[0][0].shape

    def reshaped(self, *shape: int) -> "Kernel":
        return Kernel([(signs.reshape(shape), scale) for signs, scale in self.planes], self.offset)


def low_bit_kernel(graph: Graph, kernel: Value, *, transposed: bool = False) -> Kernel | None:
    """Judged by its values, so it does not matter which quantizer made them."""
    if not kernel.is_constant or kernel.dtype != "float32" or len(kernel.dims) < 2:
        return None
    if kernel.op == "Bsign" and kernel.node.inputs[0].dtype == "float32" and not transposed:
        negative = evaluate(graph, kernel.node.inputs[0]) < 0  # a quarter of the memory
        return Kernel([(negative, np.ones(negative.shape[-1]))], np.zeros(negative.shape[-1]))
    array = evaluate(graph, kernel).T if transposed else evaluate(graph, kernel)
    rows = array.reshape(-1, array.shape[-1]).T
    if (found := two_levels(rows)) is None:
        return _in_planes(array, rows)
    low, high = (level.astype(np.float64) for level in found)
    low, high = np.where(low == high, -abs(low), low), np.where(low == high, abs(low), high)
    return Kernel([(array < high.astype(np.float32), (high - low) / 2)], (high + low) / 2)


def has_few_weights(graph: Graph, layer: Value) -> bool:
    """However they are spaced. The first channel stands for all."""
    _, w = ops.operand_and_kernel(layer)
    if not w.is_constant or w.dtype != "float32" or len(w.dims) < 2:
        return False
    attrs = layer.node.attrs
    is_transposed = attrs.get("transpose_b") or attrs.get("adj_y") or "Backprop" in layer.op
    first = np.take(evaluate(graph, w), 0, -2 if is_transposed else -1)
    return first.size >= planes.FEWEST and bool(first.any()) and planes.has_few_values(first)


def _in_planes(array: Array, rows: Array) -> Kernel | None:
    """A channel need not use every level, so the whole kernel's range is tried, and its own."""
    if rows.shape[1] <= 2 or not all_finite(array) or not planes.has_few_values(rows[0]):
        return None
    low, high = rows.min(axis=1).astype(np.float64), rows.max(axis=1).astype(np.float64)
    reach = np.maximum(-low, high)
    ranges = [(low * 0 + low.min(), high * 0 + high.max()), (-reach, reach), (low, high)]
    fits = [(planes.steps_between(rows, *ends), *ends) for ends in ranges]
    if not (fits := [fit for fit in fits if fit[0].all()]):
        return None
    steps, low, high = min(fits, key=lambda fit: int(fit[0].max()).bit_length())
    most = int(steps.max())
    steps = np.where(most % steps, steps, most)  # which keeps a channel centred
    step = (high - low) / steps
    left = np.rint((array - low.astype("f")) / np.where(step, step, 1).astype("f")).astype(np.int8)
    found = []
    for weight, least in planes.of(most):
        negative = left < least
        left -= ~negative * np.int8(weight)
        found.append((negative, step * weight / 2))
    offset = low + step * most / 2
    return Kernel(found, np.where(np.abs(offset) > planes.TOLERANCE * (high - low), offset, 0))


def pack_kernel(negative_hwio: Array) -> Array:
    return pack_bits(negative_hwio.transpose(3, 0, 1, 2))


def tap_sums(packed: Array, channels: int) -> Array:
    """The sum of the signs at each position of the window, as OHW."""
    return np.asarray(channels - 2 * unpack_bits(packed, channels).sum(axis=-1, dtype=np.int64))


def negate(packed: Array, mask: Array) -> Array:
    """Negate the weights where the mask, which broadcasts to OHWI and spans I, is true."""
    return np.asarray(packed ^ pack_bits(np.ascontiguousarray(mask)))


def border_sums(packed: Array, conv: Conv, size: tuple[int, int]) -> tuple[Array, Array, Array]:
    """The sum of the weights that lie on padding, at each output position.

    Most positions are alike, so it is a small table and an index into its rows and its columns.
    """
    patterns, indices = [], []
    for axis in (0, 1):
        before, after = conv.pads[axis]
        taps = np.arange(packed.shape[1 + axis]) * conv.dilations[axis]
        starts = np.arange(-before, size[axis] + after - taps[-1], conv.strides[axis])
        inside = (starts[:, None] + taps >= 0) & (starts[:, None] + taps < size[axis])
        pattern, index = np.unique(inside, axis=0, return_inverse=True)
        patterns.append(pattern)
        indices.append(index.reshape(-1).astype(np.int32))
    on_padding = ~(patterns[0][:, None, :, None] & patterns[1][None, :, None, :])
    table = np.einsum("rchw,ohw->rco", on_padding, tap_sums(packed, conv.channels))
    return table, indices[0], indices[1]
