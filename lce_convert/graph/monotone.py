"""Elementwise ops that never change direction, and where exactly they cross a level.

A chain of such ops is monotone too, rounding included. So bisection over the float32 numbers
finds its crossing exactly.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array, Shape, as_signs
from lce_convert.common.floats import LIMIT, float_at, rank_of
from lce_convert.graph.evaluation import ELEMENTWISE, broadcast_constant
from lce_convert.graph.ir import Graph, Value
from lce_convert.graph.stairs import find_stairs

Function = Callable[[Array], Array]

LONGEST_CHAIN = 8


@dataclass(frozen=True)
class Monotone:
    """A value as a monotone function `apply` of one operand, with booleans as 0 and 1.

    The function's constants broadcast to `shape`.
    """

    operand: Value
    apply: Function
    shape: tuple[int, ...]

    def after(self, earlier: "Monotone") -> "Monotone":
        shape = np.broadcast_shapes(self.shape, earlier.shape)
        return Monotone(earlier.operand, lambda x: self.apply(earlier.apply(x)), shape)

    def at(self, x: Any, dtype: type = np.float32) -> Array:
        with np.errstate(all="ignore"):
            # One dimension at least, or NumPy would choose the type by the scalar's value.
            result = self.apply(np.array(x, dtype, ndmin=1))
        return result.reshape(np.broadcast_shapes(np.shape(x), self.shape))

    def slope_and_offset(self) -> tuple[Array, Array]:
        """The slope and the offset of an `AFFINE` op, in float64."""
        offset = self.at(0, np.float64)
        return self.at(1, np.float64) - offset, offset


@dataclass(frozen=True)
class Step:
    """A step function, which is `above` where the operand is at least `threshold`, else `below`."""

    operand: Value
    threshold: float
    below: float
    above: float


def as_monotone(graph: Graph, value: Value) -> Monotone | None:
    """The value as a function of one operand, if all its other operands are constants."""
    node = value.node
    if node.op not in traits.MONOTONE or value.index or node.attrs.get("is_training"):
        return None
    if node.attrs.get("alpha", 0) < 0:
        return None
    if clamp := _as_clamp(graph, value):
        return clamp
    for position in _operand_positions(value):
        operand = node.inputs[position]
        if {operand.dtype, value.dtype} - {"float32", "bool"} or operand.shape != value.shape:
            continue
        others = [broadcast_constant(graph, v) for i, v in enumerate(node.inputs) if i != position]
        constants = [np.asarray(c, np.float32) for c in others if c is not None]
        if node.attrs.get("data_format", "NHWC").startswith("NC"):
            constants = [
                c.reshape(c.shape + (1,) * c.ndim * (len(value.dims) - 2)) for c in constants
            ]
        if len(constants) == len(others) and all(np.isfinite(c).all() for c in constants):
            shape = np.broadcast_shapes(*(constant.shape for constant in constants))
            function = _function(value, position, constants)
            if function and _fits(shape, value.shape):
                return Monotone(operand, function, shape)
    return None


def scalar_chains(graph: Graph, value: Value) -> Iterator[Monotone]:
    """Ever longer chains that end in the value and treat all its elements alike."""
    chain = None
    for _ in range(LONGEST_CHAIN):
        link = as_monotone(graph, value)
        if link is None or link.shape:
            return
        chain = chain.after(link) if chain else link
        yield chain
        value = link.operand


def find_step(graph: Graph, value: Value) -> Step | None:
    """The nearest operand of which the value is, provably, a two-valued function.

    None also for the inner `Sign(Relu(x))` of `ste_sign(relu(x))`, which is only part of a step.
    """
    step = _prove_step(graph, value)
    later = [value]
    while step and len(later) < 3 and len(later[-1].users) == 1:
        user = next(iter(later[-1].users))
        if user.op not in traits.MONOTONE:
            break
        later.append(user.output)
        outer = _prove_step(graph, later[-1]) if later[-1].op in traits.JUMPS else None
        if outer and outer.operand not in later:
            return None
    return step


def _prove_step(graph: Graph, value: Value) -> Step | None:
    for found in find_stairs(graph, value):
        if len(found.values) == 2:
            return Step(found.operand, found.thresholds[0], *found.values)
    return None


def crossing(function: Monotone, level: Array) -> tuple[Array, Array]:
    """Solve `function(x) >= level` for each element, as `(x >= threshold) != falling`."""
    shape = np.broadcast_shapes(function.shape, level.shape)

    def holds(rank: Array) -> Array:
        return np.asarray(function.at(float_at(rank)) >= level)

    end = rank_of(np.asarray(LIMIT))
    low, high = np.full(shape, -end), np.full(shape, end)
    at_low, at_high = holds(low), holds(high)
    constant = at_low == at_high
    # Many guesses a round, as a round costs about the same up to some thousand numbers.
    parts = max(2, 2048 // max(1, low.size))
    fractions = np.arange(1, parts).reshape(-1, *(1,) * len(shape))
    guesses = np.stack([np.full(shape, -1), np.full(shape, 0)])  # most crossings are at zero
    while ((high - low > 1) & ~constant).any():
        past = holds(guesses) == at_high
        low = np.where(past, low, guesses).max(axis=0)
        high = np.where(past, guesses, high).min(axis=0)
        guesses = low + (high - low) * fractions // parts
    threshold = np.where(constant, np.where(at_low, -np.inf, np.inf), float_at(high))
    return threshold.astype(np.float32), at_low & ~at_high


def previous(x: Array) -> Array:
    """The float32 number just below."""
    return float_at(rank_of(x) - 1)


def _as_clamp(graph: Graph, value: Value) -> Monotone | None:
    """The value as a clamp, if it is `where(x > c, c, x)` with any ordering or operand order."""
    if value.op not in traits.CHOICES or value.node.inputs[0].op not in traits.ORDERINGS:
        return None
    test, *branches = value.node.inputs
    sides = test.node.inputs
    x = next((v for v in branches if v in sides and not v.is_constant), None)
    if x is None or x.dtype != "float32" or x.shape != value.shape:
        return None
    others = (second if first is x else first for first, second in (sides, branches))
    bound, picked = (broadcast_constant(graph, other) for other in others)
    if bound is None or picked is None or not np.array_equal(bound, picked):
        return None
    holds_above = test.op.startswith("Greater") == (sides[0] is x)
    limit = np.maximum if holds_above == (branches[0] is x) else np.minimum
    is_plain = np.isfinite(bound).all() and _fits(bound.shape, value.shape)
    return Monotone(x, lambda y: limit(y, bound), bound.shape) if is_plain else None


def _operand_positions(value: Value) -> list[int]:
    inputs = value.node.inputs
    if len(inputs) != 2 or value.op in ("RealDiv", "BiasAdd"):
        return [0]
    if value.is_constant:  # a kernel's chain: the operand is the one of full size
        return [0] if inputs[0].shape == value.shape else [1]
    return [i for i in (0, 1) if not inputs[i].is_constant]


def _fits(constants: tuple[int, ...], shape: Shape | None) -> bool:
    sizes = (shape or ())[::-1]
    return len(constants) <= len(sizes) and all(
        size in (1, wanted) for size, wanted in zip(constants[::-1], sizes, strict=False)
    )


def _function(value: Value, position: int, constants: list[Array]) -> Function | None:
    op, attrs = value.op, value.node.attrs
    from_bool = value.node.inputs[0].dtype == "bool"
    if op in traits.BATCH_NORMS:
        gamma, beta, mean, variance = constants
        scale = gamma / np.sqrt(variance + np.float32(attrs.get("epsilon", 1e-4)))
        return lambda x: (x - mean) * scale + beta
    if op in ("Select", "SelectV2"):
        return lambda x: np.where(x > 0, constants[0], constants[1])
    if op == "LeakyRelu":
        return lambda x: np.where(x > 0, x, x * np.float32(attrs.get("alpha", 0.2)))
    if op == "Cast":
        return (lambda x: (x > 0).astype(x.dtype)) if from_bool else None
    if op == "LogicalNot":
        return lambda x: (x <= 0).astype(x.dtype)
    if op == "Bsign" and from_bool:
        return lambda x: as_signs(x <= 0)
    if op == "RealDiv" and not constants[0].all():
        return None
    kernel = ELEMENTWISE["AddV2" if op == "BiasAdd" else op]
    return lambda x: np.asarray(kernel(*constants[:position], x, *constants[position:]), x.dtype)
