"""Recognize a binary layer that a file computes in float."""

from collections.abc import Mapping

from lce_convert.common import traits
from lce_convert.common.arrays import two_levels
from lce_convert.flatbuffer import Operator, Tensor, lce
from lce_convert.flatbuffer.weights import by_channel

_SIGNS = ("SIGN", "FLOOR", lce.DEQUANTIZE)  # `Emitter.bsign` starts with FLOOR
_CARRY_SIGNS = (
    *("RESHAPE", "PAD", "PADV2", "MAX_POOL_2D", "TRANSPOSE", "EXPAND_DIMS", "SQUEEZE"),
    *("MIRROR_PAD", "RESIZE_NEAREST_NEIGHBOR", "REVERSE_V2", "TILE", "MUL", "ADD"),
)


def has_binary_kernel(op: Operator) -> bool:
    kernels = (t for t in op.operands if t.is_matrix and t.dtype == "float32")
    return op.code in traits.WEIGHTED and any(two_levels(by_channel(op, t)) for t in kernels)


def source_of(op: Operator, writers: Mapping[Tensor, Operator]) -> Operator | None:
    """What computes the op's input, but for moving and rescaling it."""
    earlier = writers.get(op.input(0))
    while earlier and earlier.code in _CARRY_SIGNS:
        varying = [t for t in earlier.operands if not t.is_constant]
        if len(varying) != 1:
            break
        earlier = writers.get(varying[0])
    return earlier


def sign_before(op: Operator, writers: Mapping[Tensor, Operator]) -> bool:
    source = source_of(op, writers)
    return source is not None and source.code in _SIGNS
