"""A file in float16 keeps each constant behind a DEQUANTIZE, where no pass would see it.

So they are widened, and those that no pass has changed are narrowed again at the end.
"""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Editor, Model, Operator, Tensor, edit, editing
from lce_convert.flatbuffer.quantization import Kind, kind_of
from lce_convert.graph import Log
from lce_convert.targets.target import Fault

_FEWEST = 128  # numbers, whose halves save more than their op takes


def widen(model: Model, but: Collection[Operator] = ()) -> None:
    @edit("DEQUANTIZE")
    def forward_floats(at: Editor, op: Operator) -> None:
        if _reads_halves(op) and op not in but:
            at.forward(op.output, Tensor.of(op.input(0).array.astype(np.float32)))

    editing.apply(model, forward_floats)


def widen_beside_signs(model: Model) -> None:
    """Before lifting, which must see the constants of a sign."""
    if any(op.code in traits.JUMPS for op in model.operators()):
        widen(model)


@dataclass(frozen=True)
class NarrowAgain(Fault):
    name = "narrow_again"
    source: Model

    def finish(self, model: Model, log: Log) -> None:
        halves = (op.input(0) for op in self.source.operators() if _reads_halves(op))
        known = {_digest(x.array.astype(np.float32)) for x in halves if x.size >= _FEWEST}
        if known:
            editing.apply(model, edit()(partial(_narrow_operands, known)))


def _narrow_operands(known: set[bytes], at: Editor, op: Operator) -> None:
    for x in op.operands:
        is_plain = x.is_constant and x.dtype == "float32" and kind_of(x) is Kind.PLAIN
        is_for_builtins = is_plain and not any(reader.is_custom for reader in at.readers[x])
        if is_for_builtins and x not in at.subgraph.outputs and _digest(x.array) in known:
            halves, x.data = Tensor.of(x.array.astype(np.float16)), None
            at.op("DEQUANTIZE", [halves], x, version=3)


def _reads_halves(op: Operator) -> bool:
    if op.code != "DEQUANTIZE":
        return False
    x = op.input(0)
    return x.dtype == "float16" and x.is_constant and kind_of(x) is Kind.PLAIN


def _digest(array: Array) -> bytes:
    return hashlib.blake2b(array.data).digest()
