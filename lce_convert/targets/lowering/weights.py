"""Arithmetic on filters. One is laid out as OHWI, and holds packed signs or whole numbers."""

import numpy as np

from lce_convert.common.arrays import Array, pack_bits, unpack_bits
from lce_convert.common.grids import FEW_STEPS
from lce_convert.graph import Graph, Value, evaluate, ops
from lce_convert.graph.levels import FEWEST, has_few_values
from lce_convert.targets.lowering.kernel import Kernel
from lce_convert.targets.lowering.nodes import Conv


def low_bit_kernel(
    graph: Graph, kernel: Value, most_steps: int = FEW_STEPS, *, transposed: bool = False
) -> Kernel | None:
    if not kernel.is_constant or kernel.dtype != "float32" or len(kernel.dims) < 2:
        return None
    if kernel.op == "Bsign" and kernel.node.inputs[0].dtype == "float32" and not transposed:
        negative = evaluate(graph, kernel.node.inputs[0]) < 0  # a quarter of the memory
        return Kernel(negative, 1, np.full(negative.shape[-1], 2.0), np.zeros(negative.shape[-1]))
    return Kernel.of(
        evaluate(graph, kernel).T if transposed else evaluate(graph, kernel), most_steps
    )


def has_few_weights(graph: Graph, layer: Value) -> bool:
    """However they are spaced. The first channel stands for all."""
    _, w = ops.operand_and_kernel(layer)
    if not w.is_constant or w.dtype != "float32" or len(w.dims) < 2:
        return False
    attrs = layer.node.attrs
    is_transposed = attrs.get("transpose_b") or attrs.get("adj_y") or "Backprop" in layer.op
    first = np.take(evaluate(graph, w), 0, -2 if is_transposed else -1)
    return first.size >= FEWEST and bool(first.any()) and has_few_values(first)


def tap_sums(w: Array, channels: int) -> Array:
    """The sum of the weights at each position of the window, as OHW."""
    if w.dtype == np.int8:
        return np.asarray(w.sum(axis=-1, dtype=np.int64))
    return np.asarray(channels - 2 * unpack_bits(w, channels).sum(axis=-1, dtype=np.int64))


def negate(w: Array, mask: Array) -> Array:
    """Negate the weights where the mask, which broadcasts to OHWI and spans I, is true."""
    if w.dtype == np.int8:
        return np.where(mask, -w, w)
    return np.asarray(w ^ pack_bits(np.ascontiguousarray(mask)))


def border_sums(w: Array, conv: Conv, size: tuple[int, int]) -> tuple[Array, Array, Array]:
    """The sum of the weights that lie on padding, at each output position.

    Most positions are alike, so it is a small table and an index into its rows and its columns.
    """
    patterns, indices = [], []
    for axis in (0, 1):
        before, after = conv.pads[axis]
        taps = np.arange(w.shape[1 + axis]) * conv.dilations[axis]
        starts = np.arange(-before, size[axis] + after - taps[-1], conv.strides[axis])
        inside = (starts[:, None] + taps >= 0) & (starts[:, None] + taps < size[axis])
        pattern, index = np.unique(inside, axis=0, return_inverse=True)
        patterns.append(pattern)
        indices.append(index.reshape(-1).astype(np.int32))
    on_padding = ~(patterns[0][:, None, :, None] & patterns[1][None, :, None, :])
    table = np.einsum("rchw,ohw->rco", on_padding, tap_sums(w, conv.channels))
    return table, indices[0], indices[1]
