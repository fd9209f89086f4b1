"""Find the tensors that one scale cannot serve, such as a detector's boxes beside its scores."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from lce_convert.common import traits
from lce_convert.common.walks import walk
from lce_convert.flatbuffer import Operator, Subgraph, Tensor, lce
from lce_convert.int8.spread import Spread

DISPARITY = 16  # at which the smaller part is left with half of its eight bits
# Behind these the channels are mixed, or are on one scale by their meaning.
_EVEN_OUT = (*traits.WEIGHTED, *lce.OPS, *traits.PROBABILITIES, "LOG_SOFTMAX")


def uneven_tensors(
    subgraph: Subgraph, spreads: Mapping[Tensor, Spread], float_ends: Iterable[Tensor]
) -> set[Tensor]:
    """The tensors that one scale cannot serve. A small channel counts at the model's ends."""
    readers, writers = subgraph.readers(), subgraph.writers()

    def later(tensor: Tensor) -> Iterator[Tensor]:
        return (y for op in readers[tensor] if op.code not in _EVEN_OUT for y in op.outputs)

    def earlier(tensor: Tensor) -> list[Tensor]:
        writer = writers.get(tensor)
        return writer.operands if writer and writer.code not in _EVEN_OUT else []

    ends = list(float_ends)
    heads = walk((x for x in ends if x not in writers), later)
    tails = walk((y for y in ends if y in writers), earlier)
    squashed = (op.output for op in subgraph.operators if op.code in traits.PROBABILITIES)
    outer = {*heads, *tails}.intersection(spreads).difference(walk(squashed, later))
    joined = (op.output for op in subgraph.operators if _joins_unlike_parts(op, spreads))
    return {*walk(joined, later), *(t for t in outer if _are_unlike(spreads[t].steady_channels))}


def _joins_unlike_parts(op: Operator, spreads: Mapping[Tensor, Spread]) -> bool:
    return op.code in traits.JOINS and _are_unlike(
        spreads[x].reach for x in op.operands if x in spreads
    )


def _are_unlike(reaches: Iterable[float]) -> bool:
    found = np.fromiter(filter(None, reaches), float)
    return bool(found.size and found.max() > DISPARITY * found.min())
