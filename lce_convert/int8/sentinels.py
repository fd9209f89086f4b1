"""Keep values that only stand for "none" out of the int8 ranges.

A max pool is padded with a very low number, and an attention mask adds one to the scores that it
hides. A range that held such a number would leave no steps for the others.
"""

from collections.abc import Iterator

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.walks import walk
from lce_convert.flatbuffer import Operator, Subgraph, Tensor
from lce_convert.int8.spread import Spread

_HIGHEST_SENTINEL = -100  # as Swin's masks have it
_LEAST_FACTOR = 1000  # by which a mask is multiplied before it is subtracted
# These let an extreme value count for nothing.
_IGNORE_EXTREMES = traits.PROBABILITIES | traits.named(
    "ARG_MAX ARG_MIN EXP LOG_SOFTMAX MAX_POOL_2D REDUCE_MAX REDUCE_MIN TOPK_V2"
)
_CARRY = traits.ELEMENTWISE | traits.PICKS | traits.PADS | traits.JOINS | traits.SPLITS
_CARRY = (_CARRY | traits.named("BROADCAST_TO FILL GATHER")) - _IGNORE_EXTREMES


def pad_pools_within_range(subgraph: Subgraph, spreads: dict[Tensor, Spread]) -> None:
    """Pad a max pool with the lowest value of its input, below which int8 has none anyway."""
    readers = subgraph.readers()
    for op in subgraph.operators:
        if op.code != "PADV2" or op.input(0) not in spreads or op.output in subgraph.outputs:
            continue
        spread, fill = spreads[op.input(0)], op.input(2)
        only_pooled = all(reader.code == "MAX_POOL_2D" for reader in readers[op.output])
        if only_pooled and fill.is_constant and fill.array.item() < spread.low:
            op.inputs[2] = Tensor.of(np.full(fill.shape, spread.low, np.float32))
            spreads[op.output] = spread


def masked_tensors(subgraph: Subgraph) -> set[Tensor]:
    """Masks, and the tensors from a sentinel to an op that ignores it, whatever the samples."""
    readers, writers = subgraph.readers(), subgraph.writers()

    def later(tensor: Tensor) -> Iterator[Tensor]:
        return (y for op in readers[tensor] if op.code in _CARRY for y in op.outputs)

    def earlier(tensor: Tensor) -> list[Tensor]:
        return (
            writers[tensor].operands if tensor in writers and writers[tensor].code in _CARRY else []
        )

    starts = [op for op in subgraph.operators if _brings_a_sentinel(op)]
    ends = (op.input(0) for op in subgraph.operators if op.code in _IGNORE_EXTREMES)
    ignored = set(walk(ends, earlier))
    masks = (op.output for op in starts if op.code == "MUL" and op.output in ignored)
    scores = set(walk((y for op in starts for y in op.outputs), later)) & ignored
    return scores | {mask for mask in walk(masks, earlier) if not mask.is_constant}


def _brings_a_sentinel(op: Operator) -> bool:
    if op.code not in _CARRY or op.code in ("MAXIMUM", "DIV"):
        return False
    constants = (x for x in op.operands if x.is_constant and x.dtype == "float32" and x.size)
    return any(_is_a_sentinel(x.array) for x in constants if "sparsity" not in x.extras)


def _is_a_sentinel(constant: Array) -> bool:
    """Whether it has an extreme number, and only much smaller ones beside it."""
    extreme = constant.flat[np.abs(constant).argmax()]
    if _HIGHEST_SENTINEL < extreme < _LEAST_FACTOR:
        return False
    sizes = np.abs(constant)
    return bool(((sizes >= abs(extreme) / 2) | (sizes <= abs(extreme) / 8)).all())
