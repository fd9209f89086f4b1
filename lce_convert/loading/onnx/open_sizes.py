"""Name the sizes that stay open, and follow them through a model's arithmetic on shapes."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Node, Value, evaluate
from lce_convert.graph.evaluation import run_node

_LONGEST_SHAPE = 64


@dataclass(frozen=True)
class OpenSize:
    """A multiple of a whole number from 1 that is known only when the model runs."""

    name: Hashable
    factor: Fraction = Fraction(1)

    def times(self, factor: int | Fraction) -> "OpenSize | int":
        return OpenSize(self.name, self.factor * factor) if factor else 0


Size = int | OpenSize | None  # None if nothing is proven of it


class OpenSizes:
    """What is proved about open sizes, of which each value has at most one."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.open: dict[Value, OpenSize] = {}
        self.elements: dict[Value, Array] = {}  # of the integers that are computed from shapes

    def shape_of(self, x: Value) -> list[int | OpenSize]:
        return [self.open[x] if size is None else size for size in x.dims]

    def elements_of(self, shape: Value) -> list[Size]:
        """The sizes that a vector of integers holds."""
        return list(self._elements(shape).flat)

    def declare(self, x: Value, size: Size) -> None:
        """Give the open axis of a new value this size."""
        self.open[x] = size if isinstance(size, OpenSize) else OpenSize(x)

    def follow(self, node: Node) -> None:
        """Take note of a new node, after those that it reads."""
        for y in node.outputs:
            if None in y.dims and y not in self.open:
                self.declare(y, self._open_size_of(y))
        is_a_shape = node.output.dtype != "float32" and None not in node.output.dims
        if node.op == "Shape":
            self.elements[node.output] = np.array(self.shape_of(node.inputs[0]), object)
        elif is_a_shape and any(x in self.elements for x in node.inputs):
            if all(map(_is_short, [*node.inputs, node.output])):
                self.elements[node.output] = self._computed(node)

    def _open_size_of(self, y: Value) -> Size:
        node, axis = y.node, y.dims.index(None)
        operands = [x for x in node.inputs if x in self.open]
        if node.op == "Reshape" and operands:
            return quotient(product(self.shape_of(operands[0])), product(filter(None, y.dims)))
        if not operands or _changes_the_size(self.graph, node, axis):
            return None
        sizes = frozenset(self.open[x] for x in operands)
        return self.open[operands[0]] if len(sizes) == 1 else OpenSize(sizes)  # their broadcast

    def _elements(self, x: Value) -> Array:
        if x.is_constant:
            return evaluate(self.graph, x).astype(object)
        return self.elements.get(x, np.full([size or 1 for size in x.dims], None))

    def _computed(self, node: Node) -> Array:
        operands = [self._elements(x) for x in node.inputs]
        if node.op in _ARITHMETIC:
            function = np.frompyfunc(_ARITHMETIC[node.op], len(operands), 1)
            return np.asarray(function(*operands), object)
        if node.op == "Prod" and operands[0].ndim == 1:
            return np.full(node.output.dims, product(operands[0]), object)  # type: ignore[arg-type]
        data = operands[:-1] if node.op == "ConcatV2" else operands[:1]
        is_a_move = node.op in traits.PICKS | traits.JOINS | traits.LOOKUPS
        if not (is_a_move and all(x.is_constant for x in node.inputs[len(data) :])):
            return np.full([size or 1 for size in node.output.dims], None)
        return self._moved(node, data)

    def _moved(self, node: Node, data: list[Array]) -> Array:
        """Run the op on the places of its elements, which tells where each goes."""
        ends = np.cumsum([x.size for x in data])
        places = [
            np.arange(end - x.size, end, dtype=node.output.dtype).reshape(x.shape)
            for x, end in zip(data, ends, strict=True)
        ]
        rest = [evaluate(self.graph, x) for x in node.inputs[len(data) :]]
        (moved,) = run_node(self.graph, node, [*places, *rest])
        return np.asarray(np.concatenate([x.ravel() for x in data])[moved], object)


def product(sizes: Any) -> Size:
    total: Size = 1
    for size in sizes:
        total = _times(total, size)
    return total


def quotient(a: Size, b: Size) -> Size:
    """`a / b`, where that is known to leave no remainder."""
    if isinstance(a, OpenSize) and isinstance(b, int) and b:
        return a.times(Fraction(1, b))
    if isinstance(a, OpenSize) and isinstance(b, OpenSize) and a.name == b.name:
        ratio = a.factor / b.factor
        return int(ratio) if ratio.denominator == 1 else None
    return a // b if isinstance(a, int) and isinstance(b, int) and b else None


def _is_short(x: Value) -> bool:
    return None not in x.dims and np.prod(np.array(x.dims, float)) <= _LONGEST_SHAPE


def _changes_the_size(graph: Graph, node: Node, axis: int) -> bool:
    if node.op == "ConcatV2":
        return int(evaluate(graph, node.inputs[-1])) == axis
    if node.op in (*traits.PADS, "MirrorPad", "Tile"):
        by_axis, unchanged = node.inputs[1], int(node.op == "Tile")
        return not by_axis.is_constant or bool((evaluate(graph, by_axis)[axis] != unchanged).any())
    return False


def _times(a: Size, b: Size) -> Size:
    if isinstance(a, int) and b is not None:
        return a * b if isinstance(b, int) else b.times(a)
    return a.times(b) if isinstance(a, OpenSize) and isinstance(b, int) else None


def _plus(a: Size, b: Size) -> Size:
    if isinstance(a, OpenSize) and isinstance(b, OpenSize) and a.name == b.name:
        return OpenSize(a.name).times(a.factor + b.factor)
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return a if b == 0 else b if a == 0 else None


def _floor_quotient(a: Size, b: Size) -> Size:
    exact = quotient(a, b)
    return None if isinstance(exact, OpenSize) and exact.factor.denominator != 1 else exact


def _order(a: Size, b: Size) -> int | None:
    """The sign of `a - b`, if that is the same whatever the open sizes are."""
    if isinstance(a, int) and isinstance(b, OpenSize):
        reverse = _order(b, a)
        return None if reverse is None else -reverse
    if isinstance(a, OpenSize) and isinstance(b, int):  # `a` is its factor, or further from zero
        side = 1 if a.factor > 0 else -1
        return side if (a.factor - b) * side > 0 else None
    difference = _plus(a, _times(b, -1))
    if difference is None:
        return None
    number = difference.factor if isinstance(difference, OpenSize) else difference
    return (number > 0) - (number < 0)


def _comparison(*orders: int) -> Callable[[Size, Size], bool | None]:
    return lambda a, b: None if (order := _order(a, b)) is None else order in orders


def _choice(condition: bool | None, a: Size, b: Size) -> Size:
    return None if condition is None else a if condition else b


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Cast": lambda a: a,
    "Neg": lambda a: _times(a, -1),
    "AddV2": _plus,
    "Sub": lambda a, b: _plus(a, _times(b, -1)),
    "Mul": _times,
    "FloorDiv": _floor_quotient,
    "Equal": _comparison(0),
    "NotEqual": _comparison(-1, 1),
    "Less": _comparison(-1),
    "Greater": _comparison(1),
    "Maximum": lambda a, b: _choice(_comparison(1)(a, b), a, b),
    "Minimum": lambda a, b: _choice(_comparison(-1)(a, b), a, b),
    "SelectV2": _choice,
}
