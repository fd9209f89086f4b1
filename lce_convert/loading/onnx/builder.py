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

from lce_convert.common import traits
from lce_convert.common.arrays import Array, Shape
from lce_convert.graph import Graph, Node, Value, evaluate, ops
from lce_convert.graph.evaluation import ELEMENTWISE
from lce_convert.loading.onnx.network import OnnxNode
from lce_convert.loading.onnx.open_sizes import OpenSizes
from lce_convert.loading.onnx.quantization_kind import Quantizers
from lce_convert.loading.onnx.refusals import Refusals
from lce_convert.loading.onnx.sizes import Size, is_fixed, product, quotient, simplified

Translation = TypeVar("Translation", bound=Callable[..., Any])
Ints = Sequence[int] | None

LARGEST_TENSOR = 1 << 31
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


class OpenSizeError(RefusedNodeError):
    """A node could be translated if a size were fixed."""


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
    has_int8_ranges: bool = False  # whether the network rounds its activations to fixed ones
    spares_memory: bool = False  # so a scan is a loop, and keeps no more than it must
    refusals: Refusals = field(default_factory=Refusals)
    node: OnnxNode | None = None  # the one at hand
    op_type: str = ""
    output_count: int = 1
    true_types: dict[Value, str] = field(default_factory=dict)  # of what is held as a byte
    codes: dict[Value, Codes] = field(default_factory=dict)
    unrounded: set[Value] = field(default_factory=set)  # floats that stand for a call's own codes
    _floats: dict[Value, Value] = field(default_factory=dict)

    def op(
        self, name: str, *operands: Any, shape: Sequence[Size | None] | None = None, **attrs: Any
    ) -> Value:
        """Add one of TensorFlow's ops. A Python float gets the type of the first value.

        The result's `shape` names its open sizes, where no rule of `shape_rules` does.
        """
        dtype = next(
            (x.dtype for x in operands if isinstance(x, Value) and x.dtype != "bool"), None
        )
        given = [
            self.constant(x, dtype or "float32") if isinstance(x, float) else x for x in operands
        ]
        if name in ELEMENTWISE:
            _check_elementwise([x for x in given if isinstance(x, Value)])
        y = ops.build(self.graph, name, *given, **attrs)
        if shape is None:
            self.sizes.follow(y.node)
            return y
        return self.sizes.declare(y, shape)

    def placeholder(self, dtype: str, shape: Sequence[Size | None]) -> Value:
        dims = tuple(size if is_fixed(size) else None for size in shape)
        node = self.graph.node("Placeholder", [], {"shape": dims}, [(dtype, dims)], "")
        node.is_pinned = True
        return self.sizes.declare(node.output, shape)

    def output(self, y: Value) -> Node:
        node = self.graph.node("Output", [y], {}, [(y.dtype, y.shape)], y.node.layer)
        node.is_pinned = True
        return node

    def shape(self, x: Value) -> list[Size]:
        return self.sizes.shape_of(x)

    def number(self, size: Size, dtype: str = "int32") -> Value:
        """A size as a scalar."""
        if is_fixed(size):
            return self.constant(size, dtype)
        return ops.cast(self.graph, self.sizes.scalar(size), dtype)

    def places(self, count: Size) -> Value:
        """The int32 numbers from 0, up to a size."""
        if is_fixed(count):
            return self.constant(np.arange(count, dtype=np.int32))
        return self.op("Range", 0, self.number(count), 1, shape=[count])

    def filled(self, shape: Sequence[Size], number: Any, dtype: str = "float32") -> Value:
        if all(map(is_fixed, shape)):
            return self.constant(np.broadcast_to(np.asarray(number, dtype), shape))
        return self.op("Fill", self.sizes.vector(shape), self.constant(number, dtype), shape=shape)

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

    def shape_in(self, given: Value | Sequence[int], what: str) -> list[Size]:
        """The sizes that an operand or an attribute holds, which may be computed."""
        if not isinstance(given, Value):
            return list(given)
        if None in given.dims:
            raise OpenSizeError(f"with {what} of open length")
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

    def reshape(self, x: Value, shape: Sequence[Size | None]) -> Value:
        """Reshape a value. One size may be None, for all that the others leave."""
        if list(shape).count(None) > 1:
            raise OpenSizeError("with several open sizes")
        given = [None if size is None else simplified(size) for size in shape]
        rest = product(size for size in given if size is not None)
        wanted = [quotient(product(self.shape(x)), rest) if n is None else n for n in given]
        dims = tuple(size if is_fixed(size) else None for size in wanted)
        if dims.count(None) <= 1:  # XNNPACK takes only a constant shape, which may have a -1
            return self.sizes.declare(ops.reshape(self.graph, x, dims), wanted)
        if self.shape(x) == wanted or self.shape(x := ops.behind(x, *traits.RESHAPES)) == wanted:
            return x
        node = self.graph.node("Reshape", [x, self.sizes.vector(wanted)], {}, [(x.dtype, dims)])
        return self.sizes.declare(node.output, wanted)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.op("ConcatV2", *parts, axis % len(parts[0].dims)) if parts[1:] else parts[0]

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
            values, () if is_one else (*self.shape(values), *[1] * (rank - 1 - axis % rank))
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
        raise OpenSizeError("along an axis of open size")
    return [size or 0 for size in sizes]


def _check_elementwise(operands: list[Value]) -> None:
    """Refuse operands that do not fit each other, since the graph library trusts them."""
    types = sorted({x.dtype for x in operands} - {"bool"})
    if types[1:]:
        raise RefusedNodeError(f"on {types[0]} and {types[1]} together")
    np.broadcast_shapes(*(tuple(1 if n is None else n for n in x.dims) for x in operands))
