"""What the translation of each op builds with, and the list of those translations.

A translation takes a `Builder` and the node's inputs. Its keywords are the attributes that it
handles, and a `Literal` names their values.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from lce_convert.common.arrays import Array, Shape
from lce_convert.graph import Graph, Value, evaluate, ops
from lce_convert.graph.evaluation import ELEMENTWISE
from lce_convert.loading.onnx.open_sizes import OpenSizes, Size

Translation = TypeVar("Translation", bound=Callable[..., Any])

LARGEST_TENSOR = 1 << 31
UNPROVEN = "whose result may not fit every batch size, unless --batch-size gives a number"
NARROW_TYPES = ("int8", "uint8", "int16", "uint16")  # computed as floats, which hold them exactly
TRANSLATIONS: dict[str, Callable[..., Any]] = {}
KEEP_NARROW_TYPES: set[str] = set()  # the ops that cannot overflow one


class RefusedNodeError(Exception):
    """A node cannot be translated. The message completes the op's name."""


def translates(*names: str, moves: bool = False) -> Callable[[Translation], Translation]:
    """An op that `moves` gives only elements of its inputs."""

    def register(function: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, function))
        KEEP_NARROW_TYPES.update(names if moves else ())
        return function

    return register


@dataclass
class Builder:
    graph: Graph
    opset: int
    sizes: OpenSizes
    op_type: str = ""  # of the node at hand
    output_count: int = 1
    true_types: dict[Value, str] = field(default_factory=dict)  # of what is held as a byte
    _floats: dict[Value, Value] = field(default_factory=dict)

    def op(self, name: str, *operands: Any, **attrs: Any) -> Value:
        """A float has the type of the first value."""
        dtype = next(
            (x.dtype for x in operands if isinstance(x, Value) and x.dtype != "bool"), None
        )
        given = [
            self.constant(x, dtype or "float32") if isinstance(x, float) else x for x in operands
        ]
        if name in ELEMENTWISE:
            _check_elementwise([x for x in given if isinstance(x, Value)])
        return ops.build(self.graph, name, *given, **attrs)

    def constant(self, array: Any, dtype: str | None = None) -> Value:
        array = np.asarray(array, dtype)
        return self.graph.constant(array, array.dtype.name)

    def known(self, value: Value, what: str) -> Array:
        if not value.is_constant:
            raise RefusedNodeError(f"with {what} that the model computes or takes as an input")
        return evaluate(self.graph, value)

    def ints(self, given: Value | Sequence[int] | None, what: str) -> list[int] | None:
        """The integers of an input, or of the attribute that it was in an earlier opset."""
        listed = np.ravel(self.known(given, what)).tolist() if isinstance(given, Value) else given
        return None if listed is None else list(listed)

    def shape_in(self, given: Value, what: str) -> list[Size]:
        """The sizes that an operand holds, which may be computed from open ones."""
        if not (given.is_constant or given in self.sizes.elements):
            raise RefusedNodeError(f"with {what} that the model computes or takes as an input")
        return self.sizes.elements_of(given)

    def cast(self, x: Value, dtype: str) -> Value:
        return ops.cast(self.graph, self.as_computed(x) if dtype == "float32" else x, dtype)

    def as_computed(self, x: Value) -> Value:
        """The floats that a narrow value was made of, which later ops read in its place."""
        return self._floats.get(x, x)

    def narrowed(self, whole: Value, dtype: str) -> Value:
        """Floats that the type holds exactly. An op that wants floats gets them back."""
        self._floats[result := ops.cast(self.graph, whole, dtype)] = whole
        return result

    def reshape(self, x: Value, shape: Sequence[int | None]) -> Value:
        if list(shape).count(None) > 1:
            raise RefusedNodeError("with several open sizes")
        return ops.reshape(self.graph, x, tuple(shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return ops.transpose(self.graph, x, list(order))

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        order = list(range(len(x.dims)))
        order.insert(target % len(order), order.pop(source))
        return self.transpose(x, order)

    def along(self, values: Value, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along the axis."""
        is_one = all(size == 1 for size in values.dims)
        return self.reshape(
            values, () if is_one else (*values.dims, *[1] * (rank - 1 - axis % rank))
        )


def axis_of(x: Value, axis: int) -> int:
    if not -len(x.dims) <= axis < len(x.dims):
        raise ValueError(f"it has no axis {axis}")
    return axis % len(x.dims)


def within_limits(sizes: Sequence[int | None]) -> None:
    """Refuse a tensor of these sizes if no runtime could hold it."""
    if math.prod(abs(size or 1) for size in sizes) >= LARGEST_TENSOR:
        raise RefusedNodeError(f"with a tensor of {LARGEST_TENSOR:,} elements or more")


def fixed(sizes: Shape) -> list[int]:
    if None in sizes:
        raise RefusedNodeError("along an axis of open size")
    return [size or 0 for size in sizes]


def _check_elementwise(operands: list[Value]) -> None:
    """The graph library infers such ops by itself, and trusts their operands."""
    types = sorted({x.dtype for x in operands} - {"bool"})
    if types[1:]:
        raise RefusedNodeError(f"on {types[0]} and {types[1]} together")
    np.broadcast_shapes(*(tuple(1 if n is None else n for n in x.dims) for x in operands))
