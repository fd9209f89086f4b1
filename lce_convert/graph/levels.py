"""Which values are known to take only a few values."""

from functools import partial

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.grids import FEW_STEPS, MOST_STEPS, steps_between
from lce_convert.graph import monotone, stairs
from lce_convert.graph.evaluation import broadcast_constant, evaluate
from lce_convert.graph.ir import Graph, Value
from lce_convert.graph.rounded import as_rounded

MOST_LEVELS = FEW_STEPS + 1  # for planes, and for a sample to show few values
FEWEST = 8  # elements, for few values among them to mean anything
_CLOSE = 1e-3  # of a value, or of the typical one
_MOST_ROUNDINGS = 1  # since a chain of quantizers may lead back through the whole network

Levels = tuple[float, ...]  # in rising order


def levels(graph: Graph, value: Value) -> Levels | None:
    """The lower and the higher value, if this is an affine map of a `Bsign`, rearranged."""
    found = _possible(graph, value, prove=False)
    return found if found and len(found) == 2 else None


def ladder(graph: Graph, value: Value, most_steps: int = FEW_STEPS) -> Levels | None:
    """Evenly spaced values, among which are all that this one takes."""
    found = _possible(graph, value, prove=True)
    if found is None or len(found) > most_steps + 1:
        return None
    if (steps := steps_between(np.array([found]), found[0], found[-1], most_steps)) is None:
        return None
    even = np.linspace(found[0], found[-1], steps[0] + 1)
    # Beside one huge value, all others would pass for the same level.
    misses = np.abs(np.subtract.outer(found, even)).min(axis=1)
    is_met = misses <= _CLOSE * np.maximum(np.abs(found), np.median(np.abs(found)))
    return tuple(even.tolist()) if is_met.all() else None


def _possible(
    graph: Graph, value: Value, *, prove: bool, roundings: int = _MOST_ROUNDINGS
) -> Levels | None:
    """The values that a tensor can take. The search goes back through so many `roundings`."""
    node, earlier = value.node, partial(_possible, graph, prove=prove, roundings=roundings)
    if value.op in ("Bsign", "Step", "Flip"):
        return -1.0, 1.0
    if value.op == "MaxPool" and (fill := _fill_beside_each_window(graph, value)) is not None:
        inner = earlier(node.inputs[0].node.inputs[0])
        if inner and fill <= inner[0]:
            return inner
    if value.op in (*traits.PICKS, "Split"):
        return earlier(node.inputs[value.op == "Split"])
    found: set[float] = set()
    if value.op in ("ConcatV2", *traits.PADS):
        for part in reversed(node.inputs[: -1 if value.op == "ConcatV2" else 1]):
            if not (inner := earlier(part)):
                return None
            found.update(inner)
        if value.op != "ConcatV2":
            if (fill := pad_value(graph, value)) is None:
                return None
            found.add(fill)
    elif prove and value.op == "Sum" and (count := _count_of_bits(graph, value)):
        found = set(range(count + 1))
    elif prove and (options := _options(graph, value)):
        found = options
    elif value.dtype == "float32":
        found = _of_elementwise(graph, value, prove, roundings - (value.op in traits.ROUNDINGS))
    return tuple(sorted(found)) if 2 <= len(found) <= MOST_STEPS + 1 else None


def _fill_beside_each_window(graph: Graph, pool: Value) -> float | None:
    """The number that a pool's input is padded with, if no window holds only that."""
    padded = pool.node.inputs[0]
    if padded.op not in ("Pad", "PadV2") or not padded.node.inputs[1].is_constant:
        return None
    widest = evaluate(graph, padded.node.inputs[1]).max(axis=1)
    is_narrow = pool.node.attrs["padding"] == "VALID" and (widest < pool.node.attrs["ksize"]).all()
    return pad_value(graph, padded) if is_narrow else None


def _of_elementwise(graph: Graph, value: Value, prove: bool, roundings: int) -> set[float]:
    link, inner = monotone.as_monotone(graph, value), None
    if link and not link.shape and roundings >= 0:
        inner = _possible(graph, link.operand, prove=prove, roundings=roundings)
    found = set(link.at(inner).tolist()) if link and inner else set()
    if not prove or len(inner or ()) == 2:
        return found
    if not found and (rounded := as_rounded(graph, value)) and len(rounded.values) > MOST_LEVELS:
        found = set(rounded.values.tolist())
    proofs = [set(each.values) for each in stairs.find_stairs(graph, value)]
    found = min(filter(None, [found, *proofs]), key=len, default=found)
    return found if len(found) > 2 else set()  # a step is left to fuse_bsign


def _count_of_bits(graph: Graph, total: Value) -> int:
    """How many zeros and ones it adds up, as a count of thresholds does, or else 0."""
    x = total.node.inputs[0]
    is_by_row = (
        bool(x.dims) and x.dims[:-1] == total.dims and (x.dims[-1] or MOST_STEPS + 1) <= MOST_STEPS
    )
    is_last = is_by_row and broadcast_constant(graph, total.node.inputs[1]) in (-1, len(total.dims))
    return (x.dims[-1] or 0) if is_last and _possible(graph, x, prove=True) == (0, 1) else 0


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


def has_few_values(x: Array) -> bool:
    """Whether an array has few values, up to rounding, and fewer than it would by chance."""
    ordered = np.sort(x, axis=None).astype(np.float64)
    slack = 1e-4 * np.abs(ordered[1:]) + 1e-6 * np.abs(ordered).max(initial=0)
    return bool(np.count_nonzero(np.diff(ordered) > slack) < min(MOST_LEVELS, 2 + x.size // 2))
