"""Prove that a value is a function of a whole number from a short range, as quantizers are."""

from dataclasses import dataclass

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.floats import LIMIT
from lce_convert.common.grids import MOST_STEPS
from lce_convert.graph import monotone
from lce_convert.graph.bounds import bounds
from lce_convert.graph.ir import Graph, Value

_ROUNDINGS = ("Round", "Rint", "Floor", "Ceil")
_FARTHEST = 1024
_RANGES = {"Tanh": (-1.0, 1.0), "Sigmoid": (0.0, 1.0)}


@dataclass(frozen=True)
class Rounded:
    """A value that equals `values[clip(whole, low, high) - low]`."""

    whole: Value  # the result of a rounding op
    low: int
    values: Array

    @property
    def high(self) -> int:
        return self.low + len(self.values) - 1


def as_rounded(graph: Graph, value: Value) -> Rounded | None:
    itself = monotone.Monotone(value, lambda x: x, ())
    chains = (itself, *monotone.scalar_chains(graph, value))
    after = next((chain for chain in chains if chain.operand.op in _ROUNDINGS), None)
    if after is None:
        return None
    before = list(monotone.scalar_chains(graph, after.operand))
    if not before:
        return None
    source = before[-1].operand
    reach = np.clip(_RANGES.get(source.op) or bounds(graph, source), -LIMIT, LIMIT)
    extremes = np.sort(before[-1].at(reach))
    if np.isnan(extremes).any():
        return None
    low, high = np.clip(extremes, -_FARTHEST, _FARTHEST).astype(int)
    values = after.at(np.arange(low, high + 1))
    changes = np.flatnonzero(np.diff(values))
    if not changes.size or changes[-1] - changes[0] >= MOST_STEPS:
        return None
    if not np.isfinite(values).all() or (after.at(extremes) != values[[0, -1]]).any():
        return None
    return Rounded(after.operand, int(low + changes[0]), values[changes[0] : changes[-1] + 2])
