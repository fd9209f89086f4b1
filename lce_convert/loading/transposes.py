"""Move transposes downstream until they cancel. An exporter leaves them around many ops.

Reshapes move too, since a converter may have put one in the middle of a quantizer.

Before: Conv2D(Transpose(Select(Transpose(x >= 0))))    MatMul(Reshape(Sign(Transpose(x))), w)
After:  Conv2D(Select(x >= 0))                          MatMul(Reshape(Sign(x)), w reordered)
"""

from collections.abc import Sequence

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import element_count
from lce_convert.graph import (
    Array,
    Capture,
    Constant,
    Graph,
    Value,
    evaluate,
    op,
    ops,
    rule,
    stairs,
)
from lce_convert.targets.lowering.layouts import (
    MergesLayouts,
    carry,
    is_layout,
    is_sized,
    rearrange,
)

_ELEMENTWISE = sorted(
    {
        *stairs.OPS,
        "LeakyRelu",
        "RoundToInt8",
        *(name for name in traits.ELEMENTWISE if not name.isupper()),
    }
)
_TRANSPOSED = op.Transpose(Capture("x"), Constant("order"))
_CHANNELS_FIRST = [0, 3, 1, 2]
_EXACT = 1 << 24  # the whole numbers that float32 holds


class CancelTransposes(MergesLayouts):
    name = "cancel_transposes"

    @rule(op(*_ELEMENTWISE))
    def compute_before(self, graph: Graph, root: Value) -> Value | None:
        inputs = root.node.inputs
        chains = {v: _layouts_of(v) for v in inputs if not v.is_constant}
        if not _are_alike(graph, root, list(chains.values())):
            return None
        layouts, operands = next(iter(chains.values())), []
        if layouts[0].op != "Transpose" and any(v.shape for v in inputs if v.is_constant):
            return None  # moved before a reshape, the constant might grow
        for v in inputs:
            if v in chains:
                operands.append(chains[v][0].node.inputs[0])
            elif (moved := carry(graph, evaluate(graph, v), layouts, back=True)) is not None:
                operands.append(graph.constant(moved))
            else:
                return None
        y = ops.like(graph, root, *operands)
        y.shape = layouts[0].node.inputs[0].shape
        return rearrange(graph, y, layouts)

    @rule(op(*traits.ARITHMETIC, *traits.DIVISIONS)(Capture("a"), Capture("b")))
    def broadcast_before(self, graph: Graph, root: Value, a: Value, b: Value) -> Value | None:
        """Move a transpose past an op whose other operand is small, as after a mean."""
        for whole, other in ((a, b), (b, a)):
            order = (
                _order(graph, whole) if whole.shape == root.shape and not other.is_constant else []
            )
            if order and len(other.dims) == len(order) and sum(n != 1 for n in other.dims[1:]) <= 1:
                back = np.argsort(order).tolist()
                if other.shape != root.shape and is_sized(other):
                    small = ops.reshape(graph, other, tuple(other.dims[axis] for axis in back))
                    small = other.node.inputs[0] if _order(graph, other) == order else small
                    operands = (whole.node.inputs[0] if v is whole else small for v in (a, b))
                    y = ops.like(graph, root, *operands)
                    y.shape = whole.node.inputs[0].shape
                    return ops.transpose(graph, y, order) if not order[0] else None
        return None

    @rule(op.StridedSlice(_TRANSPOSED))
    def slice_before(self, graph: Graph, root: Value, x: Value, order: Array) -> Value | None:
        attrs, bounds, back = root.node.attrs, root.node.inputs[1:], np.argsort(order)
        is_plain = not any(
            attrs.get(f"{kind}_mask") for kind in ("ellipsis", "new_axis", "shrink_axis")
        )
        is_plain &= order.tolist()[1:2] == [len(order) - 1]  # which the next layer will undo
        if not is_plain or not all(v.is_constant and v.shape == order.shape for v in bounds):
            return None
        masks = {
            name: sum((attrs.get(name, 0) >> int(old) & 1) << new for new, old in enumerate(back))
            for name in ("begin_mask", "end_mask")
        }
        y = ops.build(graph, root.op, x, *(evaluate(graph, v)[back] for v in bounds), **masks)
        return ops.transpose(graph, y, order.tolist())

    @rule(op(*traits.PADS, "MirrorPad")(_TRANSPOSED, Constant("pads")))
    def pad_before(self, graph: Graph, root: Value, x: Value, order: Array, pads: Array) -> Value:
        y = ops.build(
            graph, root.op, x, pads[np.argsort(order)], *root.node.inputs[2:], **root.node.attrs
        )
        return ops.transpose(graph, y, order.tolist())

    @rule(op.ConcatV2(_TRANSPOSED))
    def join_before(self, graph: Graph, root: Value, order: Array) -> Value | None:
        *parts, axis = root.node.inputs
        if not all(p.op == "Transpose" and _order(graph, p) == order.tolist() for p in parts):
            return None
        sources = [part.node.inputs[0] for part in parts]
        y = ops.build(graph, "ConcatV2", *sources, int(order[evaluate(graph, axis)]))
        return ops.transpose(graph, y, order.tolist())

    @rule(op("Mean", "Sum", "Max")(_TRANSPOSED, Constant("axes")))
    def reduce_before(
        self, graph: Graph, root: Value, x: Value, order: Array, axes: Array
    ) -> Value:
        keeps = bool(root.node.attrs.get("keep_dims"))
        y = ops.build(graph, root.op, x, np.asarray(order[axes]), keep_dims=keeps)
        left = order if keeps else np.argsort(np.argsort(np.delete(order, axes)))
        return ops.transpose(graph, y, left.tolist())

    @rule(op(*traits.RESHAPES, *traits.SLICES))
    def shuffle_before(self, graph: Graph, root: Value) -> Value | None:
        """Move a transpose past ops that together only reorder channels, as in a ShuffleNet."""
        image = _image_behind(graph, root)
        if image is None or (channels := _picked_channels(graph, image, root)) is None:
            return None
        return ops.transpose(graph, _with_channels(graph, image, channels), _CHANNELS_FIRST)

    @rule(op.MatMul(op.Reshape(_TRANSPOSED.named("moved")).named("flat"), Capture("w")))
    def reorder_kernel(
        self, graph: Graph, root: Value, flat: Value, moved: Value, x: Value, order: Array, w: Value
    ) -> Value | None:
        is_flatten = (
            not order[0] and None not in x.dims[1:] and flat.dims[1] == element_count(x.dims[1:])
        )
        is_plain = not any(map(root.node.attrs.get, ("transpose_a", "transpose_b")))
        if not (is_flatten and is_plain and w.is_constant):
            return None
        by_axis = ops.reshape(graph, w, (*moved.dims[1:], w.dims[1]))
        reordered = ops.transpose(graph, by_axis, [*np.argsort(order[1:]).tolist(), len(order) - 1])
        kernel = ops.reshape(graph, reordered, w.dims)
        return ops.like(graph, root, ops.reshape(graph, x, flat.dims), kernel)


def _image_behind(graph: Graph, y: Value) -> Value | None:
    """The image whose channels were put first, and which was transposed again on its way to `y`."""
    if len(y.dims) != 4 or None in y.dims or y.is_constant:
        return None
    x, transposes = y, 0
    while x.op in traits.LAYOUTS | traits.SLICES and all(v.is_constant for v in x.node.inputs[1:]):
        if _order(graph, x) == _CHANNELS_FIRST:
            is_alike = (x.dims[0], *x.dims[2:]) == (y.dims[0], *y.dims[2:])
            return x.node.inputs[0] if transposes and is_alike and x.dims[1] else None
        x, transposes = x.node.inputs[0], transposes + (x.op == "Transpose")
    return None


def _picked_channels(graph: Graph, image: Value, y: Value) -> Array | None:
    """The channel of the image that each of `y` is, or None unless all pixels stay in place."""
    size = element_count(image.dims) or _EXACT
    if size >= _EXACT or image.dtype != "float32":
        return None
    places = np.arange(size, dtype=np.float32).reshape(image.dims)  # type: ignore[arg-type]
    moved = evaluate(graph, y, {image: places}).transpose(0, 2, 3, 1)
    channels = moved[0, 0, 0].astype(np.int32)
    is_in_place = channels.max() < places.shape[3] and np.array_equal(moved, places[..., channels])
    return channels if is_in_place else None


def _with_channels(graph: Graph, image: Value, channels: Array) -> Value:
    """Some channels of an image. If they are evenly spaced, a transpose beats a gather."""
    count, step = image.dims[3] or 0, int(channels[1] - channels[0]) if len(channels) > 1 else 0
    if step > 0 and count % step == 0:
        order = np.arange(count).reshape(-1, step).T.ravel()
        start = int(np.argmax(order == channels[0]))
        if np.array_equal(order[start:][: len(channels)], channels):
            groups = ops.reshape(graph, image, (element_count(image.dims[:3]), count // step, step))
            shuffled = ops.reshape(graph, ops.transpose(graph, groups, [0, 2, 1]), image.dims)
            return ops.part(graph, shuffled, 3, start, start + len(channels))
    return ops.gather(graph, image, channels, 3)


def _layouts_of(value: Value) -> list[Value]:
    """A transpose, a reshape, or both in that order, that ends in the value."""
    if not is_layout(value):
        return []
    if value.op == "Transpose":
        return [value]
    x = value.node.inputs[0]
    return [x, value] if x.op == "Transpose" and is_layout(x) else [value]


def _are_alike(graph: Graph, root: Value, chains: Sequence[list[Value]]) -> bool:
    if not chains or not all(chain and chain[-1].shape == root.shape for chain in chains):
        return False
    if len({c[0].node.inputs[0] for c in chains}) > 1 and chains[0][-1].op != "Transpose":
        if not is_sized(chains[0][0].node.inputs[0]):
            return False  # two open sizes may split one product in different ways
    return len({(len(c), c[0].node.inputs[0].shape, *_order(graph, c[0])) for c in chains}) == 1


def _order(graph: Graph, transposed: Value) -> list[int]:
    is_known = transposed.op == "Transpose" and transposed.node.inputs[1].is_constant
    return evaluate(graph, transposed.node.inputs[1]).tolist() if is_known else []
