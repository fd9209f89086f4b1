"""Keep positions and counts out of the int8 ranges.

A resize's coordinates, a detector's anchors and a sum over an open axis grow with the input, and a
softmax over such an axis shrinks. No sample bounds them, and steps of one in 255 are too coarse.
"""

from collections.abc import Iterator

from lce_convert.common import traits
from lce_convert.common.walks import walk
from lce_convert.flatbuffer import Operator, Subgraph, Tensor

_END_A_COUNT = traits.WEIGHTED | traits.PROBABILITIES | traits.RECURRENT


def counted_tensors(subgraph: Subgraph) -> set[Tensor]:
    """The floats that are made of positions or counts, up to the next layer."""
    readers = subgraph.readers()

    def later(tensor: Tensor) -> Iterator[Tensor]:
        ops = (op for op in readers[tensor] if op.code not in _END_A_COUNT and not op.is_custom)
        return (y for op in ops for y in op.outputs if y.dtype == "float32")

    return set(walk((op.output for op in subgraph.operators if _counts(op)), later))


def _counts(op: Operator) -> bool:
    if op.code not in ("CAST", "RANGE", "SUM", "SOFTMAX") or op.output.dtype != "float32":
        return False
    if op.code == "SOFTMAX":
        return op.output.dims[-1] is None
    if op.code == "SUM":
        return op.output.dims.count(None) < op.input(0).dims.count(None)
    return op.code == "RANGE" or op.input(0).dtype in ("int32", "int64")
