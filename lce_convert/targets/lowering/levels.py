"""Which values are known to take only a few values."""

import numpy as np

from lce_convert.common import traits
from lce_convert.common.diagnostics import Code
from lce_convert.graph import Graph, Skip, Value, broadcast_constant, monotone, stairs
from lce_convert.targets.lowering.planes import MOST_LEVELS, steps_between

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


def pad_value(graph: Graph, padded: Value) -> float | None:
    if padded.op == "Pad":
        return 0.0
    constant = broadcast_constant(graph, padded.node.inputs[2])
    return None if constant is None else float(constant)


def why_not_levels(graph: Graph, value: Value) -> Skip | None:
    """If the value was meant to be binary, what stands in the way."""
    while value.op in (*traits.PICKS, *traits.PADS, "SpaceToBatchND", *traits.MONOTONE):
        if value.op == "Bsign":
            cause = "its input is scaled by channel, or padded unevenly, after the sign"
            return Skip(cause, code=Code.UNEVEN_INPUT)
        if monotone.find_step(graph, value):
            cure = "add fuse_bsign to the passes, or start their list with `default`"
            return Skip("its sign is not fused", cure, Code.UNFUSED_SIGN)
        operands = [v for v in value.node.inputs if not v.is_constant and v.dtype == "float32"]
        if value.op == "Mul" and len(operands) == 2 and any(levels(graph, v) for v in operands):
            cause = "its signs are scaled by a factor that depends on the input"
            return Skip(cause, code=Code.UNEVEN_INPUT)
        if len(operands) != 1:
            break
        value = operands[0]
    return None
