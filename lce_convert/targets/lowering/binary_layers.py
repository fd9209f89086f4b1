"""Rewrite every layer with a binary input and a binary kernel as one op.

Before: MatMul(x, w) or Conv2D(Pad(x), w), where x and w each take two values
After:  BinaryConv(Step(x), packed w) * scale + offset
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lce_convert.common.arrays import WORD, Array, Shape, element_count, words
from lce_convert.common.diagnostics import Code
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Skip, Value, evaluate, monotone, op, ops, rule
from lce_convert.targets.lowering import weights
from lce_convert.targets.lowering.layouts import MergesLayouts, is_sized
from lce_convert.targets.lowering.levels import Levels, levels, pad_value, why_not_levels
from lce_convert.targets.lowering.nodes import NO_PADS, Conv, binary_conv, flip, step
from lce_convert.targets.lowering.weights import BinaryKernel, binary_kernel

MOST_GROUPS = 64  # each becomes an op of its own
SPARE_BYTES = 1024  # what a filter may waste so that a flattened input can stay packed


class FindBinaryLayers(MergesLayouts):
    name = "find_binary_layers"

    @rule(op("MatMul", "BatchMatMulV2", "BatchMatMulV3")(Capture("x"), Capture("w")))
    def pack_dense(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        attrs, known = root.node.attrs, _input_levels(graph, x)
        if known is None or attrs.get("transpose_a") or attrs.get("adj_x") or len(w.dims) != 2:
            return None
        kernel = _kernel(graph, w, transposed=bool(attrs.get("transpose_b") or attrs.get("adj_y")))
        if not is_sized(root):
            raise Skip("more than one of its sizes is unknown", code=Code.UNKNOWN_SIZE)
        depth, units = kernel.negative.shape
        rows = element_count(root.dims[:-1])
        window = _flattened_window(graph, x, depth, units) or (1, 1, depth)
        kernel = replace(kernel, negative=kernel.negative.reshape(*window, units))
        image = ops.reshape(graph, x, (rows, *window))
        y = self._convolve(graph, image, known, kernel, Conv(window[2]), (rows, 1, 1, units))
        return ops.reshape(graph, y, root.dims)

    @rule(op.Conv2D(Capture("x"), Capture("w")))
    def pack_convolution(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        x, pads, fill = _peel_padding(graph, root, x)
        known = _input_levels(graph, x)
        if known is None or root.node.attrs.get("data_format") == "NCHW":
            return None
        kernel, attrs = _kernel(graph, w), root.node.attrs
        channels, (_, *strides, _) = kernel.negative.shape[2], attrs["strides"]
        if len(x.dims) != 4 or None in x.dims[1:] or None in root.dims[1:]:
            raise Skip("its height, width or channel count is unknown", code=Code.UNKNOWN_SIZE)
        groups = (x.dims[3] or 0) // channels
        if groups > MOST_GROUPS and channels < WORD:
            cause = f"its {groups} groups of {channels} would each need an op"
            raise Skip(cause, code=Code.NO_BINARY_KERNEL)
        _, *dilations, _ = attrs.get("dilations", [1] * 4)
        conv = Conv(channels, groups, (*strides,), (*dilations,), pads, fill)
        return self._convolve(graph, x, known, kernel, conv, root.dims)

    @rule(op(*ops.WEIGHTED))
    def explain_the_rest(self, graph: Graph, root: Value) -> None:
        x, w = ops.operand_and_kernel(root)
        x = x if root.op == "Conv2D" else ops.behind(x, "Pad", "PadV2", "SpaceToBatchND")
        no_kernel = Skip(f"LCE has no binary kernel for this {root.op}", code=Code.NO_BINARY_KERNEL)
        reason = no_kernel if levels(graph, x) else why_not_levels(graph, x)
        if reason and not x.is_constant and binary_kernel(graph, w):
            raise reason

    def _convolve(
        self, graph: Graph, x: Value, known: Levels, kernel: BinaryKernel, conv: Conv, shape: Shape
    ) -> Value:
        """With x = scale * signs + offset, the product is scale * dot + offset * sum(kernel)."""
        scale, offset = (known[1] - known[0]) / 2, (known[1] + known[0]) / 2
        signs = step(graph, x, np.asarray(offset))
        fill = 1.0 if conv.pads == NO_PADS else (conv.pad_value - offset) / scale
        if fill == -1:  # the kernels pad with +1 only
            signs, scale, fill = flip(graph, signs, np.asarray(True)), -scale, 1.0
        conv = replace(conv, pad_value=fill)

        def product(negative: Array, factor: Array) -> Value:
            packed = weights.pack_kernel(negative)
            dot = binary_conv(graph, signs, packed, conv, shape)
            sums = weights.tap_sums(packed, conv.channels).sum(axis=(1, 2)) if offset else 0
            return ops.affine(graph, dot, factor * scale, factor * offset * sums)

        y = product(kernel.negative, kernel.scale)
        if kernel.offset.any():  # a kernel of 0 and 1, say, also adds up its input
            rows = 1 if conv.groups == 1 else len(kernel.offset)
            total = product(np.zeros((*kernel.negative.shape[:3], rows), bool), np.ones(rows))
            y = ops.build(
                graph, "AddV2", y, ops.build(graph, "Mul", total, kernel.offset.astype(np.float32))
            )
        return y


def _input_levels(graph: Graph, x: Value) -> Levels | None:
    """A layer that reads a constant, such as a position embedding, is folded away instead."""
    return None if x.is_constant else levels(graph, x)


def _kernel(graph: Graph, w: Value, *, transposed: bool = False) -> BinaryKernel:
    kernel = binary_kernel(graph, w, transposed=transposed)
    if kernel is None:
        raise Skip("its input is binary, but its kernel is not")
    return kernel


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
    while x.op in ("Pad", "PadV2") and x.node.inputs[1].is_constant:
        more, value = evaluate(graph, x.node.inputs[1]), pad_value(graph, x)
        if value is None or more[[0, 3]].any() or (pads.any() and more.any() and value != fill):
            break
        x, pads, fill = x.node.inputs[0], pads + more, value if more.any() else fill
    return x, tuple(map(tuple, pads[1:3].tolist())), fill


def _flattened_window(
    graph: Graph, x: Value, depth: int, units: int
) -> tuple[int, int, int] | None:
    """After Flatten, a window over the whole image reads packed pixels as they are."""
    while (link := monotone.as_monotone(graph, x)) is not None:
        x = link.operand
    if x.op != "Reshape" or (image := x.node.inputs[0]).op in ("Placeholder", "Transpose"):
        return None
    if len(image.dims) not in (3, 4) or None in image.dims[1:]:
        return None
    height, width, channels = (1, *filter(None, image.dims[1:]))[-3:]
    if channels % WORD == 0 or height * width * channels != depth:
        return None  # whole words can simply be reshaped
    spare = 4 * units * (height * width * words(channels) - words(depth))
    return (height, width, channels) if spare <= SPARE_BYTES + depth * units / 8 / 32 else None
