"""Give a convolution one spelling: channels last, dilated natively, its padding right before it."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from lce_convert.common import traits
from lce_convert.common.grids import FEW_STEPS
from lce_convert.graph import (
    Array,
    Capture,
    Constant,
    Graph,
    Pass,
    Skip,
    Value,
    evaluate,
    monotone,
    op,
    ops,
    rule,
)
from lce_convert.graph.levels import ladder
from lce_convert.targets.lowering.layouts import is_layout, is_sized, peel

Item = TypeVar("Item")
_HAS_DATA_FORMAT = traits.named("Conv2D DepthwiseConv2dNative MaxPool AvgPool BiasAdd")


@dataclass(frozen=True)
class Canonicalize(Pass):
    name = "canonicalize"
    most_steps: int = FEW_STEPS

    @rule(op.Identity(Capture("x")))
    def drop_hint(self, root: Value, x: Value) -> Value | None:
        return x if "_tflite_function_name" in root.node.attrs else None

    @rule(op(*_HAS_DATA_FORMAT, *traits.BATCH_NORMS)(Capture("x")))
    def move_channels_last(self, graph: Graph, root: Value, x: Value) -> Value | None:
        attrs, rank = root.node.attrs, len(x.dims)
        if attrs.get("data_format") != "NCHW" or rank < 3 or attrs.get("padding") == "EXPLICIT":
            return None
        order = [0, *range(2, rank), 1]
        moved = ops.like(graph, root, ops.transpose(graph, x, order))
        moved.shape = tuple(root.dims[axis] for axis in order)
        moved.node.attrs["data_format"] = "NHWC"
        for name in attrs.keys() & {"strides", "dilations", "ksize"}:
            moved.node.attrs[name] = [attrs[name][axis] for axis in order]
        return ops.transpose(graph, moved, np.argsort(order).tolist())

    @rule(op.BatchToSpaceND(Capture("y"), Constant("block"), Constant("crops")))
    def dilate_natively(self, graph: Graph, y: Value, block: Array, crops: Array) -> Value | None:
        conv, later = peel(y)
        if conv.op != "Conv2D" or conv.node.attrs.get("data_format") == "NCHW":
            return None
        spread, earlier = peel(conv.node.inputs[0])
        if spread.op != "SpaceToBatchND" or not all(v.is_constant for v in spread.node.inputs[1:]):
            return None
        x, spread_by, padded_by = spread.node.inputs
        pads = evaluate(graph, padded_by) - crops
        plain: dict[str, Any] = {"padding": "VALID", "strides": [1] * 4, "dilations": [1] * 4}
        if any(conv.node.attrs.get(name, value) != value for name, value in plain.items()):
            return None
        is_same_block = np.array_equal(evaluate(graph, spread_by), block)
        if not is_same_block or crops[:, 0].any() or pads.min() < 0:
            return None
        if not self._is_low_bit(graph, x) or not is_sized(x):
            return None  # MLIR does the same for a float convolution
        if {v.op for v in earlier} - {"ExpandDims", "Transpose"} or "Reshape" in {
            v.op for v in later
        }:
            return None
        # The rates and the input travel through the layout ops together.
        rest = len(x.dims) - 1 - len(block)
        rates = [1, *block.tolist(), *[1] * rest]
        x = ops.build(graph, "Pad", x, np.pad(pads, ((1, rest), (0, 0))).astype(np.int32))
        for layout in earlier:
            x = _again(graph, layout, x)
            rates = _moved_along(graph, layout, rates, 1)
        y = ops.build(graph, "Conv2D", x, conv.node.inputs[1], **{**plain, "dilations": rates})
        for layout in later:
            y = _again(graph, layout, y)
        return y

    @rule(
        op("ExpandDims", "Transpose")(
            op(*traits.PADS)(Capture("x"), Constant("pads")).named("padded")
        )
    )
    def pad_last(
        self, graph: Graph, root: Value, padded: Value, x: Value, pads: Array
    ) -> Value | None:
        if not is_layout(root) or not self._is_low_bit(graph, x):
            return None
        moved = np.array(_moved_along(graph, root, pads.tolist(), [0, 0]), np.int32)
        inputs = [_again(graph, root, x), graph.constant(moved), *padded.node.inputs[2:]]
        return graph.node(padded.op, inputs, {}, [(root.dtype, root.shape)]).output

    @rule(op(*traits.EXTREMES))
    def merge_clamps(self, graph: Graph, root: Value) -> Value | None:
        """A quantizer to int8 and a clip to fewer bits make four ops, where two will do."""
        clamps: list[monotone.Monotone] = []
        value = root
        if not root.is_constant:
            for chain in monotone.scalar_chains(graph, root):
                if value.op not in traits.EXTREMES or (value is not root and value.is_shared):
                    break
                clamps, value = [*clamps, chain], chain.operand
        if len(clamps) < 3:
            return None
        low, high = clamps[-1].at([-np.inf, np.inf])
        return ops.build(graph, "Minimum", ops.build(graph, "Maximum", value, low), high)

    def _is_low_bit(self, graph: Graph, x: Value) -> bool:
        return ladder(graph, ops.behind(x, *traits.PADS), self.most_steps) is not None


def _again(graph: Graph, layout: Value, x: Value) -> Value:
    """The same layout op on a value of other sizes."""
    if layout.op == "Squeeze":
        dropped = [axis % len(x.dims) for axis in layout.node.attrs["squeeze_dims"]]
        if any(x.dims[axis] != 1 for axis in dropped):
            raise Skip("its dilation lies along an axis that is squeezed away")
        return ops.reshape(graph, x, tuple(n for i, n in enumerate(x.dims) if i not in dropped))
    return ops.build(graph, layout.op, x, layout.node.inputs[1])


def _moved_along(graph: Graph, layout: Value, by_axis: list[Item], filler: Item) -> list[Item]:
    """A list with an item an axis, after an ExpandDims or a Transpose."""
    argument = evaluate(graph, layout.node.inputs[1])
    if layout.op == "Transpose":
        return [by_axis[axis] for axis in argument]
    position = argument.item() % (len(by_axis) + 1)
    return [*by_axis[:position], filler, *by_axis[position:]]
