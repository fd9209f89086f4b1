"""The shape of an op's result, from those of its operands, with their open sizes."""

from collections.abc import Callable

import numpy as np

from lce_convert.common import traits
from lce_convert.graph import Graph, Value, evaluate
from lce_convert.loading.onnx.sizes import Size, broadcast, product, quotient

_BROADCAST = traits.ELEMENTWISE | traits.named("FloorDiv FloorMod")
_KEEP_THE_SHAPE = traits.named("Cast Cumsum LeakyRelu LogSoftmax ReverseV2 RoundToInt8 Softmax")
_REDUCTIONS = traits.named("All Any ArgMax ArgMin Max Mean Min Prod Sum")


def shape_from_operands(
    graph: Graph, y: Value, shape_of: Callable[[Value], list[Size]]
) -> list[Size] | None:
    """The shape, or None for an op whose translation has to declare it."""
    node = y.node
    shapes = [shape_of(x) for x in node.inputs]
    if node.op in _BROADCAST:
        return broadcast(*shapes)
    if node.op in _KEEP_THE_SHAPE:
        return shapes[0]
    if node.op in traits.PRODUCTS and not any(node.attrs.values()):
        return [*broadcast(shapes[0][:-2], shapes[1][:-2]), shapes[0][-2], shapes[1][-1]]
    if node.op == "Reshape" and y.dims.count(None) == 1:
        rest = quotient(product(shapes[0]), product(filter(None, y.dims)))
        return [size or rest for size in y.dims]
    setting = node.inputs[-1 if node.op in ("ConcatV2", "GatherV2") else 1 :][:1]
    if not (setting and setting[0].is_constant):
        return None
    numbers = evaluate(graph, setting[0]) if "int" in setting[0].dtype else np.zeros(0)
    return _with_a_setting(y, shapes, numbers.tolist())


def _with_a_setting(y: Value, shapes: list[list[Size]], setting: Size) -> list[Size] | None:
    """The shape for an op that has axes or amounts as a constant operand."""
    own = shapes[0]
    if y.op == "Transpose":
        return [own[axis] for axis in setting]
    if y.op == "ConcatV2":
        joined = sum(shape[setting] for shape in shapes[:-1])
        return [joined if axis == setting else size for axis, size in enumerate(own)]
    if y.op == "GatherV2":
        return [*own[:setting], *shapes[1], *own[setting + 1 :]]
    if y.op in (*traits.PADS, "MirrorPad"):
        return [size + sum(both) for size, both in zip(own, setting, strict=True)]
    if y.op in _REDUCTIONS:
        axes, keeps = np.ravel(setting).tolist(), len(own) == len(y.dims)
        return [1 if i in axes else size for i, size in enumerate(own) if keeps or i not in axes]
    return None
