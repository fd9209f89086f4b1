"""Turn every layer whose input and kernel have few values into one typed op.

Before: MatMul(x, w) or Conv2D(Pad(x), w)
After:  LowBit(x), with the levels of x, the codes of w, and a window
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import WORD, Shape, element_count, words
from lce_convert.common.diagnostics import Code
from lce_convert.flatbuffer import lce
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.graph import Capture, Graph, Skip, Value, evaluate, monotone, op, ops, rule
from lce_convert.graph.levels import Levels, ladder, pad_value
from lce_convert.targets.low_bit import LowBit
from lce_convert.targets.lowering import planes
from lce_convert.targets.lowering.contraction import transposes
from lce_convert.targets.lowering.integers import takes_integers
from lce_convert.targets.lowering.layouts import MergesLayouts, is_sized
from lce_convert.targets.lowering.missed import why_float, why_not_a_kernel
from lce_convert.targets.lowering.nodes import low_bit
from lce_convert.targets.lowering.weights import low_bit_kernel
from lce_convert.targets.target import LOOPS, Target

MOST_GROUPS = 64  # each becomes an op of its own
SPARE_BYTES = 1024  # what a filter may waste so that a flattened input can stay packed


@dataclass(frozen=True)
class FindLowBitLayers(MergesLayouts):
    name = "find_low_bit_layers"
    target: Target

    @rule(op(*traits.PRODUCTS)(Capture("x"), Capture("w")))
    def pack_dense(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        (flips_x, flips_w), known = transposes(root), self._input_levels(graph, x)
        if known is None or flips_x or len(w.dims) != 2:
            return None
        kernel = self._kernel(graph, root, w, transposed=flips_w)
        units, depth = kernel.shape
        by_row = _layer(known, kernel, (1, 1, depth))
        if takes_integers(self.target, by_row) and x.dims[-1:] == (depth,):
            return self._typed(graph, root, x, by_row, root.dims)
        if not is_sized(root):
            raise Skip("more than one of its sizes is unknown", code=Code.UNKNOWN_SIZE)
        rows = element_count(root.dims[:-1])
        window = _flattened_window(graph, x, depth, units) or (1, 1, depth)
        image = ops.reshape(graph, x, (rows, *window))
        y = self._typed(graph, root, image, _layer(known, kernel, window), (rows, 1, 1, units))
        return ops.reshape(graph, y, root.dims)

    @rule(op.Conv2D(Capture("x"), Capture("w")))
    def pack_convolution(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        x, pads, fill = _peel_padding(graph, root, x)
        known = self._input_levels(graph, x)
        if known is None or root.node.attrs.get("data_format") == "NCHW":
            return None
        kernel, attrs = self._kernel(graph, root, w), root.node.attrs
        height, width, channels = (size or 0 for size in w.dims[:3])
        if len(x.dims) != 4 or None in x.dims[1:] or None in root.dims[1:]:
            raise Skip("its height, width or channel count is unknown", code=Code.UNKNOWN_SIZE)
        groups = (x.dims[3] or 0) // channels
        if groups > MOST_GROUPS and channels < WORD:
            cause = f"its {groups} groups of {channels} would each need an op"
            raise Skip(cause, code=Code.NO_BINARY_KERNEL)
        layer = replace(
            _layer(known, kernel, (height, width, channels)),
            groups=groups,
            strides=tuple(attrs["strides"][1:3]),
            dilations=tuple(attrs.get("dilations", [1] * 4)[1:3]),
            pads=pads,
            pad_value=fill,
        )
        return self._typed(graph, root, x, layer, root.dims)

    @rule(op(*traits.WEIGHTED))
    def explain_the_rest(self, graph: Graph, root: Value) -> None:
        if reason := why_float(graph, root):
            raise reason

    def _typed(self, graph: Graph, root: Value, x: Value, layer: LowBit, shape: Shape) -> Value:
        if not (planes.pay(*layer.widths) or takes_integers(self.target, layer)):
            cause = "its {} x {} bits are no faster as planes of signs".format(*layer.widths)
            raise Skip(cause, code=Code.TOO_MANY_LEVELS)
        if LOOPS in self.target.lacks and graph.is_in_a_body(root.node):
            cause = "it is inside a loop or branch, where LCE's kernels are not safe"
            raise Skip(cause, "use --target delegate", Code.IN_A_LOOP)
        return low_bit(graph, x, layer, shape)

    def _input_levels(self, graph: Graph, x: Value) -> Levels | None:
        # A layer that reads a constant, such as a position embedding, is folded away instead.
        return None if x.is_constant else ladder(graph, x, self.target.most_steps)

    def _kernel(
        self, graph: Graph, layer: Value, w: Value, *, transposed: bool = False
    ) -> Encoding:
        kernel = low_bit_kernel(graph, w, self.target.most_steps, transposed=transposed)
        if kernel is None:
            raise why_not_a_kernel(graph, layer)
        return kernel


def _layer(levels: Levels, rows: Encoding, window: tuple[int, int, int]) -> LowBit:
    widths = (len(levels) - 1).bit_length(), rows.level_bits
    return LowBit(levels, rows.laid_out((rows.shape[0], *window), 0), widths)


def _peel_padding(graph: Graph, conv: Value, x: Value) -> tuple[Value, Any, float]:
    """The input without its padding, how much of that there is, and its value."""
    attrs, window = conv.node.attrs, conv.node.inputs[1].dims
    pads = np.zeros((4, 2), int)
    if attrs["padding"] == "EXPLICIT":
        pads += np.reshape(attrs["explicit_paddings"], (4, 2))
    elif attrs["padding"] == "SAME" and len(x.dims) == 4:
        for axis in (1, 2):
            extent = ((window[axis - 1] or 1) - 1) * attrs.get("dilations", [1] * 4)[axis] + 1
            pads[axis] = lce.same_padding(x.dims[axis] or 1, extent, attrs["strides"][axis])
    fill = 0.0
    while x.op in traits.PADS and x.node.inputs[1].is_constant:
        more, value = evaluate(graph, x.node.inputs[1]), pad_value(graph, x)
        if value is None or more[[0, 3]].any() or (pads.any() and more.any() and value != fill):
            break
        x, pads, fill = x.node.inputs[0], pads + more, value if more.any() else fill
    return x, tuple(map(tuple, pads[1:3].tolist())), fill


def _flattened_window(
    graph: Graph, x: Value, depth: int, units: int
) -> tuple[int, int, int] | None:
    """The window over a whole image, with which a Dense after Flatten reads packed pixels."""

    def behind_elementwise(value: Value) -> Value:
        while (link := monotone.as_monotone(graph, value)) is not None:
            value = link.operand
        return value

    if (x := behind_elementwise(x)).op != "Reshape":
        return None
    if behind_elementwise(image := x.node.inputs[0]).op in ("Placeholder", "Transpose"):
        return None
    if len(image.dims) not in (3, 4) or None in image.dims[1:]:
        return None
    height, width, channels = (1, *filter(None, image.dims[1:]))[-3:]
    if channels % WORD == 0 or height * width * channels != depth:
        return None  # whole words can simply be reshaped
    spare = 4 * units * (height * width * words(channels) - words(depth))
    return (height, width, channels) if spare <= SPARE_BYTES + depth * units / 8 / 32 else None
