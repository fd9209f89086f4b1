"""On AArch64 LceQuantize reads the sign bit, so -0.0 is -1 there and +1 everywhere else.

Adding +0.0 clears it. That is done unless the tensor is known to hold no -0.0.
"""

import numpy as np

from lce_convert.common import traits
from lce_convert.flatbuffer import Editor, Operator, Tensor, edit, lce
from lce_convert.targets.target import Workaround

# These make none: they convert integers, or add up from a bias or from +0.0.
_NEVER = ("DEQUANTIZE", "CAST", "ABS", "EXP", "LOGISTIC", "SOFTMAX", lce.DEQUANTIZE)
_FROM_A_BIAS = {**dict.fromkeys(traits.PLAIN_LAYERS, 2), lce.CONV: 3}
_PASS_ON = traits.PICKS | traits.PADS | traits.JOINS | traits.SPLITS | traits.EXTREMES
_PASS_ON |= {"AVERAGE_POOL_2D", "GATHER", "SUB", *traits.RELUS}


class NegativeZero(Workaround):
    name = "negative_zero"

    @edit(lce.QUANTIZE)
    def add_zero(self, at: Editor, op: Operator) -> None:
        if not _is_safe(op.input(0), at.once(_results_without)):
            op.inputs = [at.arithmetic("ADD", op.input(0), 0)]


def _results_without(at: Editor) -> set[Tensor]:
    safe = set[Tensor]()
    for op in at.subgraph.operators:
        if _makes_none(op, safe):
            safe.update(op.outputs)
    return safe


def _is_safe(tensor: Tensor, safe: set[Tensor]) -> bool:
    if tensor.dtype == "float32" and tensor.data is not None:
        values = tensor.data.view(np.float32)  # which may be sparse
        return not (np.signbit(values) & (values == 0)).any()
    return tensor.dtype != "float32" or tensor in safe


def _makes_none(op: Operator, safe: set[Tensor]) -> bool:
    if op.code in _FROM_A_BIAS:
        return all(_is_safe(t, safe) for t in op.inputs[_FROM_A_BIAS[op.code] :] if t)
    if op.code == "ADD":  # a sum is -0.0 only if both its terms are
        return any(_is_safe(tensor, safe) for tensor in op.operands)
    if op.code in _NEVER:
        return op.input(0).dtype != "float16"
    return op.code in _PASS_ON and all(_is_safe(tensor, safe) for tensor in op.operands)
