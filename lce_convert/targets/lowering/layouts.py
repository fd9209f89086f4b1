"""See through ops that only move elements around."""

import math
from collections.abc import Sequence

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array, Shape, compact
from lce_convert.graph import Capture, Constant, Graph, Pass, Value, evaluate, op, ops, rule


class MergesLayouts(Pass):
    """A stage that also merges the reshapes and transposes that its own rules leave."""

    @rule(op(*traits.RESHAPES)(Capture("x")))
    def merge_reshapes(self, graph: Graph, root: Value, x: Value) -> Value | None:
        # A shape that is computed while running would make every later tensor dynamic.
        is_computed = not all(operand.is_constant for operand in root.node.inputs[1:])
        mergeable = is_layout(root) and (
            x.op in traits.RESHAPES or x.shape == root.shape or is_computed
        )
        return ops.reshape(graph, x, root.dims) if mergeable else None

    @rule(op.Transpose(op.Transpose.named("x"), Constant("order")))
    def merge_transposes(self, graph: Graph, root: Value, x: Value, order: Array) -> Value | None:
        return ops.transpose(graph, x, order.tolist()) if is_layout(x) and is_layout(root) else None

    @rule(op.Transpose(op(*traits.RESHAPES)(op.Transpose(Capture("x")).named("inner")).named("y")))
    def cancel_around_reshape(
        self, graph: Graph, root: Value, y: Value, inner: Value, x: Value
    ) -> Value | None:
        """Cancel transposes around a reshape that joins or adds axes, if all end up in order."""
        if not all(map(is_layout, (inner, y, root))):
            return None
        axes = zip(_order(graph, inner), inner.dims, strict=True)
        left = [(axis, size) for axis, size in axes if size != 1]
        origins: list[list[int]] = []  # the axes of x that each axis of y is made of
        for size in y.dims:
            count = next((n for n in range(len(left) + 1) if _joined(left[:n]) == size), None)
            if count is None:
                return None
            origins.append([axis for axis, _ in left[:count]])
            left = left[count:]
        order = [origin for axis in _order(graph, root) for origin in origins[axis]]
        return ops.reshape(graph, x, root.dims) if order == sorted(order) and not left else None


def _joined(axes: list[tuple[int, int | None]]) -> int | None:
    """An open size is joined with nothing, so beside others it fits no axis."""
    sizes = [size for _, size in axes]
    return None if sizes == [None] else math.prod(size or -1 for size in sizes)


def is_layout(value: Value) -> bool:
    if value.op not in traits.LAYOUTS or value.is_constant or not is_sized(value):
        return False
    return value.op != "Transpose" or value.node.inputs[1].is_constant


def is_sized(value: Value) -> bool:
    """Whether at most one size is unknown, so that a constant can describe the shape."""
    return value.shape is not None and value.shape.count(None) <= 1


def peel(value: Value) -> tuple[Value, list[Value]]:
    """What lies behind the unshared layout ops that end in the value, and those ops in order."""
    layouts = []
    while is_layout(value) and not value.is_shared:
        layouts.append(value)
        value = value.node.inputs[0]
    return value, layouts[::-1]


def rearrange(graph: Graph, x: Value, layouts: Sequence[Value]) -> Value:
    """Apply the same layout ops to another value of the same shape."""
    for layout in layouts:
        if layout.op == "Transpose":
            x = ops.transpose(graph, x, _order(graph, layout))
        else:
            x = ops.reshape(graph, x, layout.dims)
    return x


def carry(
    graph: Graph, array: Array, layouts: Sequence[Value], *, back: bool = False
) -> Array | None:
    """Move a broadcast constant from before the layout ops to after them, or `back`."""
    moved: Array | None = compact(array)
    for layout in reversed(layouts) if back else layouts:
        if moved is None or not moved.ndim:
            break
        if layout.op == "Transpose":
            order = _order(graph, layout)
            ranked = moved.reshape((1,) * (len(order) - moved.ndim) + moved.shape)
            moved = compact(ranked.transpose(np.argsort(order) if back else order))
        else:
            shapes = layout.node.inputs[0].dims, layout.dims
            moved = _reshaped(moved, *(shapes[::-1] if back else shapes))
    return moved


def _order(graph: Graph, transposed: Value) -> list[int]:
    return list(evaluate(graph, transposed.node.inputs[1]).tolist())


def _reshaped(array: Array, old: Shape, new: Shape) -> Array | None:
    if not old or not new:
        return None
    if array.ndim == 1 and old[-1] == new[-1]:
        return array
    before, after = ([size or 1 for size in shape] for shape in (old, new))
    if None in (*old[1:], *new[1:]) or math.prod(before) != math.prod(after):
        return None
    return compact(np.broadcast_to(array, before).reshape(after))
