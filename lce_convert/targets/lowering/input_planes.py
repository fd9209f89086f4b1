"""Write an input with few, evenly spaced values as a weighted sum of signs."""

from dataclasses import dataclass

import numpy as np

from lce_convert.common import traits
from lce_convert.common.floats import is_short
from lce_convert.graph import Graph, Value, monotone, ops, stairs
from lce_convert.graph.levels import Levels
from lce_convert.targets.lowering import planes
from lce_convert.targets.lowering.layouts import carry, is_layout
from lce_convert.targets.lowering.nodes import flip, is_on_signs, layer_of, step


@dataclass(frozen=True)
class Plane:
    signs: Value
    scale: float
    fill: float  # what its padding holds


def input_planes(graph: Graph, x: Value, known: Levels, padding: float | None) -> list[Plane]:
    """x is the sum of `scale * signs`, plus the middle of its range."""
    if len(known) == 3 and is_never_zero(graph, x):
        known = known[::2]
    steps, low = len(known) - 1, known[0]
    unit = (known[-1] - low) / steps
    fills = _fills(steps, steps if padding is None else (padding - low) / unit)
    found = []
    for (weight, least), fill in zip(planes.of(steps), fills, strict=True):
        signs = step(graph, x, np.asarray(low + (least - 0.5) * unit))
        scale = weight * unit / 2
        if fill == -1:  # the kernels pad with +1 only
            found.append(Plane(flip(graph, signs, np.asarray(True)), -scale, 1.0))
        else:
            found.append(Plane(signs, scale, fill))
        if steps > 2:  # three values need no remainder: both planes can read x itself
            x, low = ops.build(graph, "Sub", x, ops.affine(graph, signs, scale, 0)), low + scale
    return found


def _fills(steps: int, place: float) -> list[float]:
    """What each plane is padded with, for a padding that lies so many steps above the lowest level.

    Between the levels they share it evenly if that is exact, as for a zero in the middle.
    """
    (*first, _), share = planes.of(steps), 2 * place / steps - 1
    if abs(place - round(place)) < 1e-6 and 0 <= round(place) <= steps:
        place = round(place)
    elif is_short(share):
        return [share] * (len(first) + 1)
    fills = []
    for weight, least in first:
        fills.append(1.0 if place >= least else -1.0)
        place -= weight * (place >= least)
    return [*fills, 2.0 * place - 1]


def is_never_zero(graph: Graph, x: Value) -> bool:
    """Whether x is the `tf.sign` of a binary layer's sum, and no sum lands on its middle step."""
    found = next(stairs.find_stairs(graph, ops.behind(x, *traits.LAYOUTS, "MaxPool")), None)
    if found is None or len(found.values) != 3 or found.values[1] != np.median(found.values):
        return False
    value, edges = found.operand, [np.asarray(t, np.float32) for t in found.thresholds]
    while not is_on_signs(value):
        if link := monotone.as_monotone(graph, value):
            edges = [monotone.crossing(link, edge)[0] for edge in edges]
        elif is_layout(value):
            moved = [carry(graph, edge, [value], back=True) for edge in edges]
            edges = [edge for edge in moved if edge is not None]
        is_pooled_alike = value.op == "MaxPool" and all(edge.ndim < 2 for edge in edges)
        if len(edges) < 2 or not (link or is_layout(value) or is_pooled_alike):
            return False
        value = link.operand if link else value.node.inputs[0]
    layer = layer_of(value)
    # A sum of n signs is even or odd as n is, unless zeros pad it.
    spacing = 2 if layer.pad_value == 1 else 1
    lowest = (np.ceil(edge, dtype=np.float64) for edge in edges)
    first, second = (np.ceil((each - layer.depth) / spacing) for each in lowest)
    return layer.is_binary and layer.pad_value in (0, 1) and bool(np.all(first == second))
