"""Spell ops on several open sizes so that MLIR can follow their shapes."""

import numpy as np

from lce_convert.graph import Array, Capture, Constant, Graph, Pass, Value, op, ops, rule

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "shrink_axis_mask")


class SpellOutOpenShapes(Pass):
    name = "spell_out_open_shapes"

    @rule(op.StridedSlice(Capture("x"), Constant("begin"), Constant("end"), Constant("strides")))
    def add_axes_afterwards(
        self, graph: Graph, root: Value, x: Value, begin: Array, end: Array, strides: Array
    ) -> Value | None:
        """MLIR has no op for `x[None, :, :]` if two of the sizes are open."""
        attrs, count = root.node.attrs, len(begin)
        new = _bits(attrs.get("new_axis_mask", 0), count)
        if not new.any() or x.dims.count(None) < 2:
            return None
        masks = {name: _bits(attrs.get(name, 0), count) for name in _MASKS}
        kept = {name: int(bits[~new] @ 2 ** np.arange(sum(~new))) for name, bits in masks.items()}
        y = ops.build(graph, "StridedSlice", x, begin[~new], end[~new], strides[~new], **kept)
        made = np.where(masks["shrink_axis_mask"] & ~new, 0, 1)  # how many axes each index gives
        made[masks["ellipsis_mask"]] += len(root.dims) - made.sum()
        for axis in np.cumsum(made)[new] - 1:
            y = ops.build(graph, "ExpandDims", y, np.int32(axis))
        return y


def _bits(mask: int, count: int) -> Array:
    return np.array([mask >> place & 1 for place in range(count)], bool)
