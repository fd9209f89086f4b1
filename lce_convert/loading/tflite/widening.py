"""A constant in float16, or a sparse one, is stored so that no pass would see it.

So they are widened, and those that no pass has changed get their own form back at the end.
"""

import contextlib
from collections.abc import Set
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Editor, Model, Operator, Tensor, edit, editing, sparse
from lce_convert.flatbuffer.quantization import QuantizationKind, kind_of
from lce_convert.graph import Log
from lce_convert.targets.target import Workaround

_FEWEST = 128  # numbers, whose form saves more than its op takes
_LARGEST = 1 << 29  # numbers, whose floats a file could hold


class Form(NamedTuple):
    stored: Tensor
    decoders: list[Operator]  # none, if a layer reads the sparse tensor itself

    @property
    def nbytes(self) -> int:
        return self.stored.nbytes + sparse.index_bytes(self.stored)


def widen(model: Model, but: Set[Operator] = frozenset()) -> dict[bytes, Form]:
    """Returns the forms, by the digest of their floats."""
    forms: dict[bytes, Form] = {}

    @edit()
    def read_floats(at: Editor, op: Operator) -> None:
        for index, x in enumerate(op.inputs):
            form = _form_of(at, x) if x and op not in but and not _decodes(op) else None
            if form and but.isdisjoint(form.decoders) and (array := _floats(form)) is not None:
                op.inputs[index] = wide = Tensor.of(array)
                forms[wide.digest] = form

    editing.apply(model, read_floats)
    if forms:
        for subgraph in model.subgraphs:
            subgraph.drop_unread("DEQUANTIZE", "DENSIFY")
    return forms


def widen_beside_signs(model: Model) -> None:
    """Widen the constants of a model that has signs, since lifting must see them."""
    if any(op.code in traits.JUMPS for op in model.operators()):
        widen(model)


@dataclass(frozen=True)
class NarrowAgain(Workaround):
    name = "narrow_again"
    forms: dict[bytes, Form]

    def finish(self, model: Model, log: Log) -> None:
        if self.forms:
            editing.apply(model, edit()(partial(_narrow_operands, self.forms)))


def _narrow_operands(forms: dict[bytes, Form], at: Editor, op: Operator) -> None:
    for index, x in enumerate(op.inputs):
        is_plain = (
            x and x.is_constant and x.dtype == "float32" and kind_of(x) is QuantizationKind.PLAIN
        )
        if not (x and is_plain and x.size >= _FEWEST) or op.is_custom or x in at.subgraph.outputs:
            continue
        if (form := forms.get(x.digest)) and form.stored.shape == x.shape:
            y = replace(form.stored)
            for decoder in form.decoders:
                y = at.op(decoder.code, [y], x.twin(decoder.output.dtype), version=decoder.version)
            if not form.decoders and (op.code, index) != ("FULLY_CONNECTED", 1):
                y = at.op("DENSIFY", [y], x.twin())
            elif not form.decoders:
                op.version = max(op.version, 8)
            op.inputs[index] = y


def _decodes(op: Operator) -> bool:
    return op.code == "DENSIFY" or (op.code == "DEQUANTIZE" and op.input(0).dtype == "float16")


def _form_of(at: Editor, x: Tensor) -> Form | None:
    if x.dtype != "float32":
        return None
    decoders: list[Operator] = []
    while (op := at.writers.get(x)) and _decodes(op):
        x, decoders = op.input(0), [op, *decoders]
    is_narrow = x.is_constant and (decoders or "sparsity" in x.extras)
    return Form(x, decoders) if is_narrow and x.size <= _LARGEST else None


def _floats(form: Form) -> Array | None:
    with contextlib.suppress(ValueError, IndexError):  # which the runtime then judges
        is_sparse = "sparsity" in form.stored.extras
        return (sparse.densified(form.stored) if is_sparse else form.stored.array).astype(
            np.float32
        )
    return None
