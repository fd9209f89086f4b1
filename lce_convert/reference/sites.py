"""The places in the source where a rounding error can become a whole step."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Node, Value, monotone, stairs, walk
from lce_convert.graph.rounded import as_rounded
from lce_convert.targets.lowering.layouts import carry, is_layout

Edge = tuple[float, float]  # the values before and after one jump

_ENDS_A_STEP = traits.ROUNDINGS | traits.CHOICES | traits.CASTS | traits.EXTREMES
_MOST_EDGES = 2  # with more, a file computes the value itself before it cuts it into planes


@dataclass(eq=False)
class Site:
    """`value` is a staircase function of `operand`."""

    value: Value
    operand: Value
    function: monotone.Monotone
    edges: list[Edge]  # for each of which a file may hold a tensor of signs
    is_step: bool = False  # whether it is all of a quantizer that has two values
    flips: list[Array] = field(default_factory=list)  # the channels that a file may hold negated
    layers: list[str] = field(default_factory=list)  # those computed since the sites before

    def bounds(self, x: Array, error: Array, places: Array) -> tuple[Array, Array]:
        """The least and the most that the value may be at these flat places of the operand.

        `error` says how far off each of those elements may be.
        """
        with np.errstate(all="ignore"):
            ends = [self._at(x, x.flat[places] + step, places) for step in (-error, error)]
        return np.minimum(*ends), np.maximum(*ends)

    def _at(self, x: Array, elements: Array, places: Array) -> Array:
        if not self.function.shape:
            return self.function.at(elements)
        changed = x.copy()
        changed.flat[places] = elements
        return self.function.at(changed).flat[places]


def find_sites(graph: Graph) -> list[Site]:
    nodes = graph.nodes()
    if any(node.op == "Switch" for node in nodes):
        return []  # a tensor in a TF1 branch cannot be fetched
    steps: dict[Node, Site] = {}
    covered: set[Node] = set()
    for node in nodes:
        if node.op in _ENDS_A_STEP and not node.is_constant and node.output.dtype == "float32":
            site, inner = _step_at(graph, node.output)
            if site and covered.isdisjoint(inner) and any(n.op in traits.JUMPS for n in inner):
                steps[node] = site
                covered.update(inner)
    sites = []
    for node in nodes:
        is_jump = node.op in traits.JUMPS and not node.is_constant
        link = monotone.as_monotone(graph, node.output) if is_jump else None
        if node in steps:
            sites.append(steps[node])
        elif link and node not in covered:
            sites.append(Site(node.output, link.operand, link, _edges(graph, node.output)))
    seen: set[Node] = set()
    for site in sites:
        site.flips = _possible_flips(graph, site)
        site.layers = fresh_layers(site.value, seen)
    return sites


def fresh_layers(value: Value, seen: set[Node]) -> list[str]:
    """The unseen layers that the value depends on; those with weights, if there are any."""
    reached = walk(
        [value.node], lambda n: () if n in seen or n.is_constant else (x.node for x in n.inputs)
    )
    nodes = [node for node in reached if not (node in seen or node.is_constant)]
    seen.update(nodes)
    weighted = [
        node
        for node in nodes
        if node.op in (*traits.WEIGHTED, "GatherV2", "PartitionedCall", "While")
    ]
    return list(dict.fromkeys(node.layer for node in reversed(weighted or nodes[:1]) if node.layer))


def _step_at(graph: Graph, value: Value) -> tuple[Site | None, list[Node]]:
    step, inner = monotone.find_step(graph, value), [value.node]
    if step:
        for chain in monotone.scalar_chains(graph, value):
            if chain.operand is step.operand:
                return Site(value, step.operand, chain, [(step.below, step.above)], True), inner
            inner.append(chain.operand.node)
    return None, []


def _edges(graph: Graph, value: Value) -> list[Edge]:
    if value.dtype == "bool":
        return [(0, 1)]
    found = next(stairs.find_stairs(graph, value), None)
    levels = sorted(set(found.values)) if found else []
    later = value
    while len(later.users) == 1 and next(iter(later.users)).op in traits.MONOTONE - traits.JUMPS:
        later = next(iter(later.users)).output
        if (rounded := as_rounded(graph, later)) and len(rounded.values) < (len(levels) or np.inf):
            levels = list(range(rounded.low, rounded.high + 1))  # a later clamp leaves only these
    return list(itertools.pairwise(levels)) if len(levels) <= _MOST_EDGES + 1 else []


def _possible_flips(graph: Graph, site: Site) -> list[Array]:
    """A converter may leave it to the next layer to undo a negative scale before the sign."""
    flips, layouts, value = [np.asarray(False)], list[Value](), site.operand
    level: Array | None = np.zeros((), np.float32)
    if site.edges:
        level, falling = monotone.crossing(site.function, np.asarray(max(site.edges[0]), "f"))
        flips += [falling] if falling.any() and not falling.all() else []
    is_pooled = False
    while level is not None:
        if link := monotone.as_monotone(graph, value):
            level, falling = monotone.crossing(link, level)
            can_flip = falling.any() and (falling.ndim < 2 or not is_pooled)
            if can_flip and (moved := carry(graph, falling, layouts)) is not None:
                flips.append(flips[-1] ^ moved)
        elif is_layout(value):
            level = carry(graph, level, [value], back=True)
            layouts.insert(0, value)
        elif value.op != "MaxPool" or level.ndim > 1:
            break
        is_pooled |= value.op == "MaxPool"
        value = link.operand if link else value.node.inputs[0]
    return [*flips, *(~flip for flip in flips)]
