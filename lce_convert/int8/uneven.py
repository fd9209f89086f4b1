"""Find the tensors that one scale cannot serve, such as a detector's boxes beside its scores."""

from collections.abc import Iterable, Iterator, Mapping

from lce_convert.common import traits
from lce_convert.common.disparity import are_unlike
from lce_convert.common.walks import walk
from lce_convert.flatbuffer import Operator, Subgraph, Tensor, lce
from lce_convert.int8.spread import CHANNEL_AXES, Spread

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
    # A source that has its channels first is transposed between its ends and its layers.
    is_transposed = any(op.code == "TRANSPOSE" and op.output in outer for op in subgraph.operators)
    axes = CHANNEL_AXES if is_transposed else (-1,)
    unlike = (t for t in outer for axis in axes if are_unlike(spreads[t].channels[axis].steady))
    return {*walk(joined, later), *unlike, *_before_logarithms(subgraph)}


def _before_logarithms(subgraph: Subgraph) -> Iterator[Tensor]:
    """The tensors on the way to a logarithm, in which the smallest values matter most."""
    writers = {op.output: op for op in subgraph.operators if op.code in traits.ELEMENTWISE}

    def earlier(tensor: Tensor) -> list[Tensor]:
        op = writers.get(tensor)
        return op.operands if op and op.code != "EXP" else []

    operands = (op.input(0) for op in writers.values() if op.code == "LOG")
    return (tensor for tensor in walk(operands, earlier) if tensor in writers)


def _joins_unlike_parts(op: Operator, spreads: Mapping[Tensor, Spread]) -> bool:
    return op.code in traits.JOINS and are_unlike(
        spreads[x].reach for x in op.operands if x in spreads
    )
