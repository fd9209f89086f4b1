"""Lower a low-bit layer to one that multiplies codes.

Before: LowBit(Round(Clip(x) / step) * step)
After:  LowBit(LceEncode(x)), with a kernel of signed numbers
"""

from dataclasses import replace

import numpy as np

from lce_convert.graph import Graph, Value
from lce_convert.targets.low_bit import NO_PADS, LowBit
from lce_convert.targets.lowering.codes import codes_of
from lce_convert.targets.lowering.nodes import layer_of, low_bit
from lce_convert.targets.target import Target

MOST_PRODUCTS = 2  # of planes, which are then faster; docs/benchmarks.md has both
_DEEPEST = 1 << 16  # weights of a unit, so that no sum overflows
_WIDEST = 1 << 14


def takes_integers(target: Target, layer: LowBit) -> bool:
    sizes = *layer.window, *layer.strides, *layer.dilations, *layer.pads[0], *layer.pads[1]
    fits = layer.groups == 1 and layer.depth <= _DEEPEST and max(sizes) <= _WIDEST
    is_faster = np.prod(layer.widths) > MOST_PRODUCTS
    return bool(target.multiplies_codes and is_faster and fits and code_of_zero(layer) is not None)


def on_codes(graph: Graph, y: Value, x: Value) -> Value:
    """The layer on codes. With x = unit * (codes - first) + rest, the rest joins the bias."""
    layer = layer_of(y)
    known, first, kernel = layer.levels, code_of_zero(layer) or 0, layer.kernel.signed()
    unit = (known[-1] - known[0]) / (len(known) - 1)
    rest = np.round(known[first] / unit, 4)
    if 2 * rest % 1:
        rest = known[first] / unit
    sums = kernel.codes.sum(axis=(1, 2, 3)) - kernel.zero_points.ravel() * layer.depth
    multiplier = unit * kernel.scales.ravel()
    layer = replace(
        layer,
        kernel=replace(kernel, scale=None),
        multiplier=multiplier,
        bias=multiplier * rest * sums,
        reads_codes=True,
    )
    return low_bit(graph, codes_of(graph, x, known), layer, y.dims)


def code_of_zero(layer: LowBit) -> int | None:
    """The code of the padding, which must be a level, or else of the level nearest to 0."""
    if layer.pads == NO_PADS:
        return int(np.abs(layer.levels).argmin())
    distances = np.abs(np.array(layer.levels) - layer.pad_value)
    is_a_level = distances.min() <= 1e-4 * (layer.levels[1] - layer.levels[0])
    return int(distances.argmin()) if is_a_level else None
