"""Prove that an elementwise expression of one tensor takes few values, and find where it jumps.

The float32 numbers are cut into pieces on which the expression is monotone. It is constant on a
piece whose ends agree, and bisection finds the jumps of any other. Branches may rejoin, as long as
at most one of them still varies within a piece.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.floats import LIMIT, float_at, rank_of
from lce_convert.graph.bounds import bounds
from lce_convert.graph.evaluation import ELEMENTWISE, broadcast_constant
from lce_convert.graph.ir import Graph, Value

MOST_JUMPS = 32
MOST_OPS = 24
_PARTS = 256  # guesses a round of bisection
_SIZES = np.geomspace(1e-4, 1e4, 256)
_GLANCE = rank_of(np.concatenate([-_SIZES[::-1], _SIZES]))  # which shows most that have many steps
_KERNELS: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    "Select": np.where,
    "Cast": lambda x: x,
    "Square": np.square,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
OPS = tuple(_KERNELS)
_TURNING = {"Abs", "Square", *traits.EQUALITIES}  # where their operands are zero, or equal
_JUMPING = {"Bsign", *traits.ROUNDINGS}

Function = Callable[[Array], Array]  # of ranks


@dataclass(frozen=True)
class Stairs:
    """A piecewise constant function: `values[i]` where the operand has reached i thresholds."""

    operand: Value
    thresholds: tuple[float, ...]
    values: tuple[float, ...]


def find_stairs(graph: Graph, value: Value) -> Iterator[Stairs]:
    """The value as a piecewise constant function of each operand that allows it, nearest first."""
    expression = _Expression(graph, value)
    for operand in expression.operands():
        if stairs := expression.stairs(operand):
            yield stairs


class _Expression:
    def __init__(self, graph: Graph, root: Value) -> None:
        self.graph = graph
        self.root = root
        self.scalars: dict[Value, Array] = {}
        self.takeable: dict[Value, bool] = {}
        self.inner: list[Value] = []  # each before its operands

    def operands(self) -> Iterator[Value]:
        """Grow the expression upstream. Yields each value through which all its paths lead."""
        frontier = [self.root]
        while len(self.inner) < MOST_OPS:
            growing = [v for v in frontier if self._can_take(v)]
            if len(frontier) - len(growing) > 1:  # two values that stay can never meet
                return
            # One that another may still read waits, so that branches meet where they began.
            ready = (v for v in growing if not any(self._leads_to(v, other) for other in growing))
            value = next(ready, None)
            if value is None:
                return
            self.inner.append(value)
            more = (v for v in value.node.inputs if v not in self.scalars)
            frontier = list(dict.fromkeys([*(v for v in frontier if v is not value), *more]))
            has_jump = any(v.op in _JUMPING or v.dtype == "bool" for v in self.inner)
            if len(frontier) == 1 and frontier[0].dtype == "float32" and has_jump:
                yield frontier[0]

    def _leads_to(self, value: Value, later: Value, depth: int = MOST_OPS // 2) -> bool:
        if later is value or not depth or not self._can_take(later):
            return False
        inputs = dict.fromkeys(later.node.inputs)
        return any(v is value or self._leads_to(value, v, depth - 1) for v in inputs)

    def _can_take(self, value: Value) -> bool:
        if value not in self.takeable:
            self.takeable[value] = self._is_elementwise(value)
        return self.takeable[value]

    def _is_elementwise(self, value: Value) -> bool:
        """Whether it treats all elements alike. Its constant operands are noted on the way."""
        inputs = value.node.inputs
        types = {v.dtype for v in (value, *inputs)}
        if value.op not in OPS or types - {"float32", "bool"}:
            return False
        if value.op == "Cast" and value.dtype == "bool":
            return False
        for v in inputs:
            if (scalar := self._scalar(v)) is not None:
                self.scalars[v] = scalar
        varying = [v for v in inputs if v not in self.scalars]
        is_weighted = not value.is_constant and any(v.is_constant for v in varying)
        return bool(varying) and not is_weighted and all(v.shape == value.shape for v in varying)

    def _scalar(self, value: Value) -> Array | None:
        if self.root.is_constant and value.shape == self.root.shape:  # spare a kernel's chain
            if value.op not in ("OnesLike", "ZerosLike", "Fill", "Const", "Neg"):
                return None
        constant = broadcast_constant(self.graph, value)
        return constant if constant is not None and not constant.ndim else None

    def stairs(self, operand: Value) -> Stairs | None:
        """The expression as a piecewise constant function of this operand, if it is one."""
        limits = rank_of(np.clip(bounds(self.graph, operand), -LIMIT, LIMIT))
        function = self._function(self.root, operand)
        glance = function(np.clip(_GLANCE, *limits))
        if np.count_nonzero(glance[1:] != glance[:-1]) > MOST_JUMPS:
            return None
        cuts = self._monotone_pieces(operand, limits)
        if cuts is None:
            return None
        jumps = _jumps(function, cuts, limits)
        if not jumps:
            return None
        starts = np.array([limits[0], *sorted(jumps)])
        values = function(starts).astype(np.float64)
        if not (np.abs(values) < LIMIT / 4).all():
            return None
        return Stairs(operand, tuple(float_at(starts[1:]).tolist()), tuple(values.tolist()))

    def _monotone_pieces(self, operand: Value, limits: Array) -> set[int] | None:
        """The ranks at which the expression's monotone pieces start, or None without a proof."""
        cuts: dict[Value, set[int]] = {operand: {0, 1}}  # Most jumps are at zero.
        for value in reversed(self.inner):
            varying = [v for v in value.node.inputs if v not in self.scalars]
            own: set[int] = set()
            if len(varying) > 1 or value.op == "RealDiv":
                free = []
                for v in varying:
                    jumps = _jumps(self._function(v, operand), cuts[v], limits)
                    if jumps is None:
                        free.append(v)
                    own |= cuts[v] if jumps is None else jumps
                if not _stays_monotone(value, free):
                    return None
            else:
                own |= cuts[varying[0]]
            if value.op in _TURNING:
                turns = _jumps(self._side_of_turn(value, operand), own, limits)
                if turns is None:
                    return None
                own |= turns
            cuts[value] = own
        return cuts[self.root]

    def _function(self, value: Value, operand: Value) -> Function:
        return lambda ranks: self._at(value, {operand: float_at(ranks)})

    def _side_of_turn(self, value: Value, operand: Value) -> Function:
        """The sign of an op's only input, or of the difference between its two."""
        first, *others = (self._function(v, operand) for v in value.node.inputs)
        return lambda ranks: np.sign(first(ranks) - sum(other(ranks) * 1.0 for other in others))

    def _at(self, value: Value, known: dict[Value, Array]) -> Array:
        if value in self.scalars:
            return self.scalars[value]
        if value not in known:
            operands = [self._at(v, known) for v in value.node.inputs]
            with np.errstate(all="ignore"):
                known[value] = np.asarray(_KERNELS[value.op](*operands), value.dtype)
        return known[value]


def _stays_monotone(value: Value, free: list[Value]) -> bool:
    """Whether an op is monotone on a piece within which the inputs `free` vary."""
    if value.op in ("Select", "SelectV2"):
        return value.node.inputs[0] not in free
    return len(free) <= 1 and not (value.op == "RealDiv" and value.node.inputs[1] in free)


def _jumps(function: Function, cuts: set[int], limits: Array) -> set[int] | None:
    """The ranks whose value differs from the one before, or None if there are too many."""
    inside = (rank for cut in cuts for rank in (cut - 1, cut) if limits[0] < rank < limits[1])
    ranks = np.unique([*limits, *inside])
    while True:
        values = function(ranks)
        changes = np.flatnonzero(values[1:] != values[:-1])
        if len(changes) > MOST_JUMPS or np.isnan(values).any():
            return None
        gaps = list(zip(ranks[changes], ranks[changes + 1], strict=True))
        if all(b - a == 1 for a, b in gaps):
            return {int(b) for _, b in gaps}
        fractions = np.arange(_PARTS + 1)
        ranks = np.unique([a + (b - a) * fractions // _PARTS for a, b in gaps])
