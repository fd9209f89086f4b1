"""Follow open sizes through a graph, and build the ops that compute one while the model runs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Node, Value, evaluate, ops
from lce_convert.graph.evaluation import run_node
from lce_convert.loading.onnx import sizes
from lce_convert.loading.onnx.shape_rules import shape_from_operands
from lce_convert.loading.onnx.sizes import Size, is_fixed, simplified

_LONGEST_SHAPE = 64
_OPS = {sympy.Add: "AddV2", sympy.Mul: "Mul", sympy.Max: "Maximum", sympy.Min: "Minimum"}


class OpenSizes:
    """The shape of each value, and the contents of the integers that are computed from shapes."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.shapes: dict[Value, list[Size]] = {}
        self.elements: dict[Value, Array] = {}  # with None where nothing is proven
        self._lengths: dict[Size, Size] = {}
        self._makers: dict[Size, Callable[[], Value]] = {}  # of each name's value
        self._values: dict[Size, Value] = {}
        self._measured: dict[Value, Value] = {}

    def shape_of(self, x: Value) -> list[Size]:
        if None not in x.dims:
            return list(x.dims)
        if x not in self.shapes:
            found = shape_from_operands(self.graph, x, self.shape_of)
            self.declare(x, found or [None] * len(x.dims))
        return list(self.shapes[x])

    def declare(self, x: Value, shape: Sequence[Size | None]) -> Value:
        """Give a new value this shape. A size that is None gets a name of its own."""
        if x in self.shapes or (x.shape is not None and None not in x.dims):
            return x
        own: list[Size] = []
        for axis, (known, size) in enumerate(
            zip(x.shape or [None] * len(shape), shape, strict=True)
        ):
            own.append(known or (sizes.new_name() if size is None else simplified(size)))
            if isinstance(own[-1], sympy.Symbol):
                self._makers.setdefault(own[-1], functools.partial(self._measure, x, axis))
        self.shapes[x], x.shape = own, tuple(size if is_fixed(size) else None for size in own)
        return x

    def length(self, size: Size, least: int) -> Size:
        """A name for the length of an axis, which keeps later expressions short."""
        size = simplified(size)
        if is_fixed(size) or isinstance(size, sympy.Symbol):
            return size
        if size not in self._lengths:
            self._lengths[size] = name = sizes.new_name(least)
            self._makers[name] = functools.partial(self.scalar, size)
        return self._lengths[size]

    def elements_of(self, x: Value) -> list[Size]:
        """The sizes that a few integers hold. One that is not understood gets a name."""
        known = self._elements(x)
        for index in (index for index, size in enumerate(known.flat) if size is None):
            known.flat[index] = name = sizes.new_name(None)
            self._makers[name] = functools.partial(self._pick, x, index)
            self.elements[x] = known
        return list(known.flat)

    def are_sizes(self, *values: Value) -> bool:
        """Whether some of these come from shapes, and the others are constants as small."""
        constants = [x for x in values if x not in self.elements]
        return len(constants) < len(values) and all(
            x.is_constant and (np.abs(evaluate(self.graph, x)) < 1 << 31).all() for x in constants
        )

    def as_constant(self, x: Value) -> Array | None:
        """The contents of a value that is computed from shapes, if no open size is left in it."""
        known = self.elements.get(x)
        is_known = known is not None and all(map(is_fixed, known.flat))
        return np.asarray(known, x.dtype) if is_known else None

    def scalar(self, size: Size) -> Value:
        """The size as an int32."""
        if is_fixed(size := simplified(size)):
            return self.graph.constant(size, "int32")
        if size not in self._values:
            self._values[size] = self._makers[size]() if size in self._makers else self._built(size)
            self.elements[self._values[size]] = np.array(size, object)
        return self._values[size]

    def vector(self, shape: Sequence[Size]) -> Value:
        if all(map(is_fixed, shape)):
            return self.graph.constant(shape, "int32")
        packed = self.graph.node("Pack", [*map(self.scalar, shape)], {}, [("int32", (len(shape),))])
        self.elements[packed.output] = np.array([*shape], object)
        return packed.output

    def follow(self, node: Node) -> None:
        """Take note of a new node, after those that it reads."""
        for y in node.outputs:
            self.shape_of(y)
        y = node.output
        if y.dtype == "float32" or y in self.elements:
            return
        if node.op == "Shape":
            self.elements[y] = np.array(self.shape_of(node.inputs[0]), object)
        elif any(x in self.elements for x in node.inputs):
            if all(map(_is_short, [*node.inputs, y])):
                self.elements[y] = self._computed(node)

    def _built(self, size: Size) -> Value:
        inner = size.args[0] if isinstance(size, sympy.floor) else size
        top, bottom = sympy.fraction(sympy.together(inner))
        if bottom != 1:
            return self._integer_op("FloorDiv", self.scalar(top), self.scalar(bottom))
        if isinstance(size, sympy.Pow):
            return self._integer_op("Mul", self.scalar(size.base), self.scalar(size / size.base))
        combine = functools.partial(self._integer_op, _OPS[type(size)])
        return functools.reduce(combine, map(self.scalar, size.args))

    def _integer_op(self, op: str, a: Value, b: Value) -> Value:
        return self.graph.node(op, [a, b], {}, [("int32", ())]).output

    def _measure(self, x: Value, axis: int) -> Value:
        if x not in self._measured:
            self._measured[x] = ops.build(self.graph, "Shape", x)
        return self._pick(self._measured[x], axis)

    def _pick(self, x: Value, index: int) -> Value:
        flat = ops.reshape(self.graph, ops.cast(self.graph, x, "int32"), (math.prod(x.dims),))  # type: ignore[arg-type]
        bounds = (np.array([number], np.int32) for number in (index, index + 1, 1))
        return ops.build(self.graph, "StridedSlice", flat, *bounds, shrink_axis_mask=1)

    def _elements(self, x: Value) -> Array:
        if x.is_constant:
            return evaluate(self.graph, x).astype(object)
        return self.elements.get(x, np.full([size or 1 for size in x.dims], None))

    def _computed(self, node: Node) -> Array:
        operands = [self._elements(x) for x in node.inputs]
        if node.op in _ARITHMETIC and (node.op != "Cast" or node.output.dtype in _SIZE_TYPES):
            function = np.frompyfunc(_if_known(_ARITHMETIC[node.op]), len(operands), 1)
            return np.asarray(function(*operands), object)
        if node.op == "Prod" and operands[0].ndim == 1:
            total = _if_known(lambda *factors: sizes.product(factors))(*operands[0])
            return np.full(node.output.dims, total, object)  # type: ignore[arg-type]
        data = operands[:-1] if node.op == "ConcatV2" else operands[:1]
        is_a_move = node.op in traits.PICKS | traits.JOINS | traits.LOOKUPS
        if not (is_a_move and all(x.is_constant for x in node.inputs[len(data) :])):
            return np.full([size or 1 for size in node.output.dims], None)
        return self._moved(node, data)

    def _moved(self, node: Node, data: list[Array]) -> Array:
        """Run the op on the places of its elements, which tells where each goes."""
        ends = np.cumsum([x.size for x in data])
        places = [
            np.arange(end - x.size, end, dtype=np.int32).reshape(x.shape)
            for x, end in zip(data, ends, strict=True)
        ]
        rest = [evaluate(self.graph, x) for x in node.inputs[len(data) :]]
        numbers = [Value(node, 0, "int32", x.shape) for x in places]
        twin = Node(node.op, [*numbers, *node.inputs[len(data) :]], node.attrs, "", "")
        (moved,) = run_node(self.graph, twin, [*places, *rest])
        return np.asarray(np.concatenate([x.ravel() for x in data])[moved], object)


def _is_short(x: Value) -> bool:
    return None not in x.dims and np.prod(np.array(x.dims, float)) <= _LONGEST_SHAPE


def _if_known(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*operands: Any) -> Any:
        result = None if any(x is None for x in operands) else function(*operands)
        return None if result is None else simplified(result)

    return checked


def _negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


_SIZE_TYPES = ("int32", "int64")
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Cast": lambda a: int(a) if is_fixed(a) else a,
    "Neg": lambda a: -a,
    "AddV2": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "FloorDiv": sizes.quotient,
    "FloorMod": lambda a, b: a - b * sizes.quotient(a, b),
    "Maximum": sizes.larger,
    "Minimum": sizes.smaller,
    "Equal": sizes.is_equal,
    "NotEqual": lambda a, b: _negated(sizes.is_equal(a, b)),
    "Less": sizes.is_less,
    "Greater": lambda a, b: sizes.is_less(b, a),
    "LessEqual": lambda a, b: _negated(sizes.is_less(b, a)),
    "GreaterEqual": lambda a, b: _negated(sizes.is_less(a, b)),
    "LogicalNot": _negated,
    "LogicalAnd": lambda a, b: a and b,
    "LogicalOr": lambda a, b: a or b,
    "SelectV2": lambda condition, a, b: a if condition else b,
}
