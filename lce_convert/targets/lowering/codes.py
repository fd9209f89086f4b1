"""Write an input with evenly spaced values as codes of a byte."""

from dataclasses import replace

import numpy as np

from lce_convert.common import traits
from lce_convert.flatbuffer import lce
from lce_convert.graph import Graph, Value, monotone, ops
from lce_convert.graph.evaluation import broadcast_constant
from lce_convert.graph.levels import Levels
from lce_convert.graph.rounded import as_rounded

_ADDITIONS = traits.SUMS | {"BiasAdd"}
_CLAMPS = traits.RELUS | traits.EXTREMES | traits.CHOICES
# What the op does before it rounds, last first.
_STEPS = {"offset": _ADDITIONS, "divisor": {"RealDiv"}, "multiplier": {"Mul"}, "shift": _ADDITIONS}


def codes_of(graph: Graph, x: Value, known: Levels) -> Value:
    """Two layers that read one value share them."""
    unit = (known[-1] - known[0]) / (len(known) - 1)
    plain = lce.Rounding(shift=-known[0], multiplier=1 / unit, high=len(known) - 1)
    x, rounding = _in_place_of_its_quantizer(graph, x, known) or (x, plain)
    for user in x.users:
        if user.op == lce.ENCODE and np.array_equal(
            user.inputs[1].node.attrs["value"], rounding.array
        ):
            return user.output
    return graph.node(
        lce.ENCODE, [x, ops.sealed(graph, rounding.array)], {}, [("uint8", x.shape)]
    ).output


def _in_place_of_its_quantizer(
    graph: Graph, x: Value, known: Levels
) -> tuple[Value, lce.Rounding] | None:
    """The op rounds just as the source's ops do, so that a tie falls on the same side.

    A rising function commutes with a pool, so the rounding may come after that.
    """
    if any(user.op != "LowBit" for user in x.users):
        return None  # its floats are needed anyway
    moves, value = [], x
    while value.op in traits.PICKS and (value is x or not value.is_shared):
        moves.append(value)
        value = value.node.inputs[0]
    found = as_rounded(graph, value) if value is x or not value.is_shared else None
    if found is None or found.whole.op == "Ceil" or len(found.values) != len(known):
        return None
    if not np.allclose(found.values, known, rtol=0, atol=1e-3 * (known[1] - known[0])):
        return None
    rounding = lce.Rounding(low=found.low, high=found.high, rounds_down=found.whole.op == "Floor")
    value, rounding = _with_earlier_steps(graph, found.whole.node.inputs[0], rounding)
    for move in reversed(moves):
        value = ops.like(graph, move, value)
    return value, rounding


def _with_earlier_steps(
    graph: Graph, value: Value, rounding: lce.Rounding
) -> tuple[Value, lce.Rounding]:
    """A clamp is dropped, since `low` and `high` have its effect."""
    left = list(_STEPS)
    for _ in range(monotone.LONGEST_CHAIN - 1):  # as far as those two were traced
        link = monotone.as_monotone(graph, value)
        if link is None or link.shape or link.operand.dtype != "float32":
            break
        if value.op not in _CLAMPS:
            field = next((name for name in left if value.op in _STEPS[name]), None)
            slope, offset = link.slope_and_offset()
            if field is None or slope <= 0:
                break
            divisor = (
                broadcast_constant(graph, value.node.inputs[1]) if field == "divisor" else None
            )
            number = {"divisor": divisor, "multiplier": slope}.get(field, offset)
            rounding = replace(rounding, **{field: float(np.asarray(number))})
            left = left[left.index(field) + 1 :]
        value = link.operand
    return value, rounding
