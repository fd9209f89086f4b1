"""The kernels of low-bit layers: finding them, splitting them into planes, and summing them."""

from collections.abc import Iterator

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.grids import FEW_STEPS
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.graph import Graph, Value, evaluate, ops
from lce_convert.graph.levels import FEWEST, has_few_values
from lce_convert.targets.low_bit import LowBit, signs_kernel, whole_kernel
from lce_convert.targets.lowering import planes


def low_bit_kernel(
    graph: Graph, kernel: Value, most_steps: int = FEW_STEPS, *, transposed: bool = False
) -> Encoding | None:
    """The even levels of a kernel that has its units last, as a matrix with a row for each."""
    if not kernel.is_constant or kernel.dtype != "float32" or len(kernel.dims) < 2:
        return None
    is_a_sign = kernel.op == "Bsign" and kernel.node.inputs[0].dtype == "float32"
    array = ~(evaluate(graph, kernel.node.inputs[0]) < 0) if is_a_sign else evaluate(graph, kernel)
    rows = array if transposed else array.reshape(-1, array.shape[-1]).T
    if is_a_sign:  # whose floats would take four times the memory
        return Encoding.of_levels(rows, 1, np.full((len(rows), 1), 2.0), np.zeros((len(rows), 1)))
    return next(iter(find_encodings(rows, Scheme.UNIFORM, most_steps)), None)


def has_few_weights(graph: Graph, layer: Value) -> bool:
    """Whether a layer's first channel has few values, however they are spaced."""
    _, w = ops.operand_and_kernel(layer)
    if not w.is_constant or w.dtype != "float32" or len(w.dims) < 2:
        return False
    attrs = layer.node.attrs
    is_transposed = attrs.get("transpose_b") or attrs.get("adj_y") or "Backprop" in layer.op
    first = np.take(evaluate(graph, w), 0, -2 if is_transposed else -1)
    return first.size >= FEWEST and bool(first.any()) and has_few_values(first)


def as_planes(kernel: Encoding) -> Iterator[tuple[Encoding, Array]]:
    """Kernels of signs and their scales, which add up to the kernel less its middle."""
    left, step = kernel.codes, kernel.scales.ravel()
    for weight, least in planes.of(kernel.steps):
        is_negative = left < least
        yield signs_kernel(is_negative), step * weight / 2
        if weight > 1 or least > 1:
            left = np.where(is_negative, left, left - np.uint8(weight))


def as_integers(kernel: Encoding) -> tuple[Encoding, Array]:
    """One kernel of the smallest whole numbers and its scales, which give it less its middle."""
    halves = 1 + kernel.steps % 2
    numbers = (2 * kernel.codes.astype(np.int8) - np.int8(kernel.steps)) * halves // 2
    return whole_kernel(numbers, kernel.level_bits), kernel.scales.ravel() / halves


def tap_sums(kernel: Encoding) -> Array:
    """The sum of the whole numbers at each position of the window, as OHW."""
    return np.asarray(kernel.codes.sum(axis=-1, dtype=np.int64))


def border_sums(layer: LowBit, size: tuple[int, int]) -> tuple[Array, Array, Array]:
    """The sum of the weights that lie on padding, at each output position.

    Most positions are alike, so it is a small table and an index into its rows and its columns.
    """
    patterns, indices = [], []
    for axis in (0, 1):
        before, after = layer.pads[axis]
        taps = np.arange(layer.window[axis]) * layer.dilations[axis]
        starts = np.arange(-before, size[axis] + after - taps[-1], layer.strides[axis])
        inside = (starts[:, None] + taps >= 0) & (starts[:, None] + taps < size[axis])
        pattern, index = np.unique(inside, axis=0, return_inverse=True)
        patterns.append(pattern)
        indices.append(index.reshape(-1).astype(np.int32))
    on_padding = ~(patterns[0][:, None, :, None] & patterns[1][None, :, None, :])
    table = np.einsum("rchw,ohw->rco", on_padding, tap_sums(layer.kernel))
    return table, indices[0], indices[1]
