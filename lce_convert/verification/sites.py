"""The places in the source where a rounding error can become a whole step."""

from dataclasses import dataclass, field

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.graph import Graph, Node, Value, monotone, ops, walk
from lce_convert.targets.lowering.layouts import carry, is_layout

ROUNDING = 2e-4  # of a tensor's typical magnitude: how far two correct programs may differ
_ENDS_A_STEP = (
    *("Sign", "Round", "Rint", "Floor", "Ceil", "Select", "SelectV2", "Cast", "Minimum", "Maximum"),
)


@dataclass(eq=False)
class Site:
    """`value` is a staircase function of `operand`."""

    value: Value
    operand: Value
    function: monotone.Monotone
    step: monotone.Step | None = None  # if it has just one stair
    flips: list[Array] = field(default_factory=list)  # the channels that a file may hold negated
    layers: list[str] = field(default_factory=list)  # those computed since the sites before

    def bounds(self, x: Array) -> tuple[Array, Array]:
        """The least and the most that the value may be, given rounding in the operand."""
        square = np.square(np.nan_to_num(x, posinf=0, neginf=0), dtype=np.float64)
        by_channel = square.reshape(-1, x.shape[-1]).mean(axis=0) if x.ndim > 1 else 0
        slack = (ROUNDING * np.sqrt(np.maximum(square.mean(), by_channel))).astype(np.float32)
        ends = self.function.at(x - slack), self.function.at(x + slack)
        return np.minimum(*ends), np.maximum(*ends)

    def ties(self, x: Array) -> Array:
        """Where the operand is exactly on the edge, as sums of whole numbers are."""
        if self.step is None:
            return np.zeros(x.shape, bool)
        threshold = np.asarray(self.step.threshold, np.float32)
        return np.asarray((x == threshold) | (x == monotone.previous(threshold)))


def find_sites(graph: Graph) -> list[Site]:
    nodes = graph.nodes()
    if any(node.op == "Switch" for node in nodes):
        return []  # a tensor in a TF1 branch cannot be fetched
    steps: dict[Node, Site] = {}
    covered: set[Node] = set()
    for node in nodes:
        if node.op in _ENDS_A_STEP and not node.is_constant and node.output.dtype == "float32":
            site, inner = _step_at(graph, node.output)
            if site and covered.isdisjoint(inner) and any(n.op in monotone.JUMPS for n in inner):
                steps[node] = site
                covered.update(inner)
    sites = []
    for node in nodes:
        is_jump = node.op in monotone.JUMPS and not node.is_constant
        link = monotone.as_monotone(graph, node.output) if is_jump else None
        if node in steps:
            sites.append(steps[node])
        elif link and node not in covered:
            sites.append(Site(node.output, link.operand, link))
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
        node for node in nodes if node.op in (*ops.WEIGHTED, "GatherV2", "PartitionedCall", "While")
    ]
    return list(dict.fromkeys(node.layer for node in reversed(weighted or nodes[:1]) if node.layer))


def _step_at(graph: Graph, value: Value) -> tuple[Site | None, list[Node]]:
    step, inner = monotone.find_step(graph, value), [value.node]
    for chain in monotone.scalar_chains(graph, value) if step else ():
        if step and chain.operand is step.operand:
            return Site(value, step.operand, chain, step), inner
        inner.append(chain.operand.node)
    return None, []


def _possible_flips(graph: Graph, site: Site) -> list[Array]:
    """A converter may leave it to the next layer to undo a negative scale before the sign."""
    flips, layouts, value = [np.asarray(False)], list[Value](), site.operand
    level: Array | None = np.asarray(site.step.threshold if site.step else 0, np.float32)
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
