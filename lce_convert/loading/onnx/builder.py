"""What the translation of each op builds with, and the list of those translations.

A translation takes a `Builder` and the node's inputs. Its keywords are the attributes that it
handles, and a `Literal` names their values.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lce_convert.common.arrays import Array, Shape
from lce_convert.graph import Graph, Value, evaluate, ops
from lce_convert.graph.evaluation import ELEMENTWISE
from lce_convert.loading.onnx.network import OnnxNode
from lce_convert.loading.onnx.open_sizes import OpenSizes, Size
from lce_convert.loading.onnx.quantization_kind import Quantizers

Translation = TypeVar("Translation", bound=Callable[..., Any])

LARGEST_TENSOR = 1 << 31
UNPROVEN = "whose result may not fit every batch size, unless --batch-size gives a number"
NARROW_TYPES = ("int8", "uint8", "int16", "uint16")  # computed as floats, which hold them exactly
MICROSOFT, ANY_DOMAIN = "com.microsoft", "*"  # QONNX's ops have had many domains


class Narrow(Enum):
    """What an op does with a tensor of one of the `NARROW_TYPES`."""

    REFUSES = auto()  # since it might overflow
    MOVES = auto()  # it gives only elements of its inputs, and so is given floats
    READS = auto()  # it is given the tensor as it is


class Translator(NamedTuple):
    function: Callable[..., Any]
    narrow: Narrow


class Codes(NamedTuple):
    """What a tensor of 8-bit codes stands for."""

    real: Value
    scale: float
    zero: int
    dtype: str


TRANSLATORS: dict[tuple[str, str], Translator] = {}  # by domain and name


class RefusedNodeError(Exception):
    """A node cannot be translated. The message completes the op's name."""


def translates(
    *names: str, narrow: Narrow = Narrow.REFUSES, domain: str = ""
) -> Callable[[Translation], Translation]:
    """Mark a function as the translation of these ops."""

    def register(function: Translation) -> Translation:
        TRANSLATORS.update({(domain, name): Translator(function, narrow) for name in names})
        return function

    return register


@dataclass
class Builder:
    graph: Graph
    opset: int
    sizes: OpenSizes
    stated: Quantizers | None = None  # if those are to stay quantizers, and not become arithmetic
    node: OnnxNode | None = None  # the one at hand
    op_type: str = ""
    output_count: int = 1
    true_types: dict[Value, str] = field(default_factory=dict)  # of what is held as a byte
    codes: dict[Value, Codes] = field(default_factory=dict)
    unrounded: set[Value] = field(default_factory=set)  # floats that stand for a call's own codes
    _floats: dict[Value, Value] = field(default_factory=dict)

    def op(self, name: str, *operands: Any, **attrs: Any) -> Value:
        """Add one of TensorFlow's ops. A Python float gets the type of the first value."""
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

    def translated(self, op_type: str, *inputs: Value | None, **attrs: Any) -> Value:
        """The result of one of ONNX's own ops, of which the node at hand is made."""
        own, self.op_type = self.op_type, op_type
        result: Value = TRANSLATORS["", op_type].function(self, *inputs, **attrs)
        self.op_type = own
        return result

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
    """Refuse operands that do not fit each other, since the graph library trusts them."""
    types = sorted({x.dtype for x in operands} - {"bool"})
    if types[1:]:
        raise RefusedNodeError(f"on {types[0]} and {types[1]} together")
    np.broadcast_shapes(*(tuple(1 if n is None else n for n in x.dims) for x in operands))
