"""Patterns that read as expressions: `op.Sign(op.AddV2(Capture("x"), Scalar("offset")))`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lce_convert.common import traits
from lce_convert.graph.evaluation import broadcast_constant, evaluate
from lce_convert.graph.ir import Graph, Value

Bindings = dict[str, Any]


@dataclass(frozen=True)
class Capture:
    """A pattern that matches any value, and captures it."""

    name: str

    def match(self, graph: Graph, value: Value, found: Bindings) -> Iterator[Bindings]:
        yield from _bind(found, self.name, value)


@dataclass(frozen=True)
class Constant:
    """A pattern that matches a value that no input affects, and captures it as an array."""

    name: str

    def match(self, graph: Graph, value: Value, found: Bindings) -> Iterator[Bindings]:
        if value.is_constant:
            yield from _bind(found, self.name, evaluate(graph, value))


@dataclass(frozen=True)
class Scalar:
    """A pattern that matches one number, however it is broadcast, and captures that number."""

    name: str

    def match(self, graph: Graph, value: Value, found: Bindings) -> Iterator[Bindings]:
        array = broadcast_constant(graph, value)
        if array is not None and array.size == 1:
            yield from _bind(found, self.name, array.item())


@dataclass(frozen=True)
class Op:
    """A pattern for the first output of one of these ops. Further operands may be anything."""

    names: tuple[str, ...]
    operands: tuple[Pattern, ...] = ()
    alias: str | None = None

    def __call__(self, *operands: Pattern) -> Op:
        return replace(self, operands=operands)

    def named(self, alias: str) -> Op:
        """The same pattern, which also captures the op's own result."""
        return replace(self, alias=alias)

    def match(self, graph: Graph, value: Value, found: Bindings) -> Iterator[Bindings]:
        inputs = value.node.inputs
        if value.op not in self.names or value.index or len(inputs) < len(self.operands):
            return
        bindings = _bind(found, self.alias, value) if self.alias else [found]
        for named in bindings:
            yield from _match_all(graph, self.operands, inputs, named)
            if value.op in traits.COMMUTATIVE and self.operands:
                yield from _match_all(graph, self.operands, inputs[::-1], named)


Pattern = Capture | Constant | Scalar | Op


class _Ops:
    """`op.Relu` matches one op, and `op("Relu", "Relu6")` any of several."""

    def __getattr__(self, name: str) -> Op:
        return Op((name,))

    def __call__(self, *names: str) -> Op:
        return Op(names)


op = _Ops()


def _bind(found: Bindings, name: str, item: Any) -> Iterator[Bindings]:
    """Yield the bindings with one more name, unless that name is bound to something else."""
    if name not in found:
        yield {**found, name: item}
    elif np.array_equal(found[name], item):
        yield found


def _match_all(
    graph: Graph, patterns: Sequence[Pattern], values: Sequence[Value], found: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield found
        return
    for partial in patterns[0].match(graph, values[0], found):
        yield from _match_all(graph, patterns[1:], values[1:], partial)
