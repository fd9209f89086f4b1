"""Which values are known to take only a few values."""

from typing import Any

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.graph import monotone, stairs
from lce_convert.graph.evaluation import broadcast_constant
from lce_convert.graph.ir import Graph, Value

MOST_LEVELS = 16
FEWEST = 8  # elements, for few values among them to mean anything
TOLERANCE = 2e-6  # of the range: what float rounding may do to a level

Levels = tuple[float, ...]  # in rising order


def levels(graph: Graph, value: Value) -> Levels | None:
    """The lower and the higher value, if this is an affine map of a `Bsign`, rearranged."""
    found = _possible(graph, value, prove=False)
    return found if found and len(found) == 2 else None


def ladder(graph: Graph, value: Value) -> Levels | None:
    """Evenly spaced values, among which are all that this one takes."""
    found = _possible(graph, value, prove=True)
    steps = int(steps_between(np.array([found]), found[0], found[-1])[0]) if found else 0
    return tuple(np.linspace(found[0], found[-1], steps + 1).tolist()) if found and steps else None


def _possible(graph: Graph, value: Value, *, prove: bool) -> Levels | None:
    node = value.node
    if value.op in ("Bsign", "Step", "Flip"):
        return -1.0, 1.0
    if value.op in (*traits.PICKS, "Split"):
        return _possible(graph, node.inputs[value.op == "Split"], prove=prove)
    found: set[float] = set()
    if value.op in ("ConcatV2", *traits.PADS):
        for part in reversed(node.inputs[: -1 if value.op == "ConcatV2" else 1]):
            if not (inner := _possible(graph, part, prove=prove)):
                return None
            found.update(inner)
        if value.op != "ConcatV2":
            if (fill := pad_value(graph, value)) is None:
                return None
            found.add(fill)
    elif prove and (options := _options(graph, value)):
        found = options
    elif value.dtype == "float32":
        link = monotone.as_monotone(graph, value)
        inner = _possible(graph, link.operand, prove=prove) if link and not link.shape else None
        if link and inner:
            found.update(link.at(inner).tolist())
        if prove and len(inner or ()) != 2:
            proofs = [set(each.values) for each in stairs.find_stairs(graph, value)]
            found = min(filter(None, [found, *proofs]), key=len, default=found)
            found = found if len(found) > 2 else set()  # a step is left to fuse_bsign
    return tuple(sorted(found)) if 2 <= len(found) <= MOST_LEVELS else None


def _options(graph: Graph, value: Value) -> set[float]:
    """The two numbers between which it chooses, by a condition that is more than a threshold."""
    inputs = value.node.inputs
    if value.op == "Cast" and inputs[0].dtype == "bool":
        options = [np.zeros(()), np.ones(())]
    elif value.op in (*traits.CHOICES, "OneHot"):
        options = [x for v in inputs[-2:] if (x := broadcast_constant(graph, v)) is not None]
    else:
        return set()
    numbers = {float(x) for x in options if not x.ndim and np.isfinite(x)}
    is_choice = len(numbers) == 2 and value.dtype == "float32"
    return numbers if is_choice and not monotone.find_step(graph, value) else set()


def pad_value(graph: Graph, padded: Value) -> float | None:
    if padded.op == "Pad":
        return 0.0
    constant = broadcast_constant(graph, padded.node.inputs[2])
    return None if constant is None else float(constant)


def steps_between(rows: Array, low: Any, high: Any) -> Array:
    """For each row, the fewest even steps from low to high that meet all its values, or 0."""
    width = np.reshape(np.where(high > low, high - low, 1), (-1, 1))
    shares = ((rows - np.reshape(low, (-1, 1))) / width).astype(np.float32)
    steps = np.zeros(len(rows), int)
    for count in range(1, MOST_LEVELS):
        pending = np.flatnonzero(steps == 0)
        for part in (slice(64), slice(None)):  # most counts fail on the first few values
            places = shares[pending, part] * np.float32(count)
            pending = pending[(np.abs(places - np.rint(places)) <= TOLERANCE * count).all(axis=1)]
        steps[pending] = count
    return steps


def has_few_values(x: Array) -> bool:
    """Up to rounding, and fewer than so small an array would have by chance."""
    ordered = np.sort(x, axis=None).astype(np.float64)
    slack = 1e-4 * np.abs(ordered[1:]) + 1e-6 * np.abs(ordered).max(initial=0)
    return bool(np.count_nonzero(np.diff(ordered) > slack) < min(MOST_LEVELS, 2 + x.size // 2))
