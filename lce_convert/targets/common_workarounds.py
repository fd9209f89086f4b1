"""Workarounds for the faults that every runtime has, or that MLIR brings to every file."""

from dataclasses import replace

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.floats import is_short
from lce_convert.common.grids import FEW_STEPS
from lce_convert.common.phases import Phase
from lce_convert.flatbuffer import Editor, Operator, Tensor, edit, lce, pseudo_ops, table
from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.flatbuffer.model import Arithmetic
from lce_convert.flatbuffer.weights import by_channel
from lce_convert.targets.lce_builtins import EqualScales, StridePastKernel
from lce_convert.targets.rescaling import scale_output
from lce_convert.targets.target import Workaround

_IN_PLACE = traits.ARITHMETIC | {"DIV", "SOFTMAX", "DYNAMIC_UPDATE_SLICE"}


class OverwrittenView(Workaround):
    """Without XNNPACK an op may work in place on a reshape of a tensor that is still needed.

    The planner counts the readers of the first tensor in a block of memory and of the last, but
    not of one between them. So the op gets a copy.
    """

    name = "overwritten_view"

    @edit(*_IN_PLACE)
    def copy_operand(self, at: Editor, op: Operator) -> None:
        for index, x in enumerate(op.operands[:2]):
            if x in at.once(_views_at_risk) and x.shape and len(at.readers[x]) == 1:
                options, version = table("ConcatenationOptions"), 1 + (x.dtype == "int8")
                op.inputs[index] = at.op("CONCATENATION", [x], replace(x), options, version)


def _views_at_risk(at: Editor) -> set[Tensor]:
    at_risk, sharing = set[Tensor](), set[Tensor]()  # the latter may lie in an earlier one's memory
    for op in at.subgraph.operators:
        if op.code in traits.VIEWS:
            x = op.input(0)
            is_needed = len(at.readers[x]) + at.subgraph.outputs.count(x) > 1
            if x in at_risk or (x in sharing and is_needed):
                at_risk.add(op.output)
        if op.code in traits.VIEWS or op.code in _IN_PLACE:
            sharing.add(op.output)
    return at_risk


class RootOfZero(Workaround):
    """XNNPACK's RSQRT gives NaN for zero, where a norm may count on infinity and then cap it."""

    name = "root_of_zero"

    @edit("RSQRT")
    def divide_by_the_root(self, at: Editor, op: Operator) -> None:
        if (x := op.input(0)).dtype == "float32" and not _adds_an_epsilon(at.writers.get(x)):
            root = at.op("SQRT", [x], x.twin())
            at.op("DIV", [np.float32(1), root], op.output, table("DivOptions"))


def _adds_an_epsilon(op: Operator | None) -> bool:
    floors = op.operands if op and op.code in ("ADD", "MAXIMUM") else []
    return any(t.is_constant and t.dtype == "float32" and (t.array > 0).all() for t in floors)


class SlicePastTheEnd(Workaround):
    """MLIR makes a SLICE of `x[:20]`, which fails where `x` is shorter."""

    name = "slice_past_the_end"

    @edit("SLICE")
    def stop_at_the_end(self, at: Editor, op: Operator) -> None:
        x, begin, lengths = op.operands
        if not (begin.is_constant and lengths.is_constant) or len(x.dims) != begin.size:
            return
        ends = np.where(lengths.array < 0, np.iinfo(np.int32).max, begin.array + lengths.array)
        if ((ends > [size or 0 for size in x.dims]) & (lengths.array >= 0)).any():
            bounds = (y.astype(np.int32) for y in (begin.array, ends, np.ones_like(ends)))
            version = 4 if len(x.dims) > 4 else 3 if x.dtype == "bool" else op.version
            at.op("STRIDED_SLICE", [x, *bounds], op.output, table("StridedSliceOptions"), version)


class EmptyUnpack(Workaround):
    """UNPACK fails on an empty tensor, such as the boxes of a detector that has found none."""

    name = "empty_unpack"

    @edit("UNPACK")
    def gather_each(self, at: Editor, op: Operator) -> None:
        if None in (x := op.input(0)).dims and at.once(_searches):
            options = table("GatherOptions", axis=op.options.axis)
            for index, y in enumerate(op.outputs):
                at.op("GATHER", [x, np.int32(index)], y, options, 2 if x.dtype == "int8" else 1)


def _searches(at: Editor) -> bool:
    return any(op.code in traits.SEARCHES for op in at.subgraph.operators)


class FoldedScale(Workaround):
    """MLIR folds a scale into a kernel of few levels that stays float, and its sums then round.

    A sum that should be exactly zero gets either sign, so the scale is taken out again.
    """

    name = "folded_scale"
    phase = Phase.EXPAND

    @edit(*traits.PLAIN_LAYERS)
    def scale_afterwards(self, at: Editor, op: Operator) -> None:
        if _stays_float(at, op) and op in at.once(_before_a_step) and (found := _tying_scales(op)):
            op.inputs[1] = Tensor.of(found[0])
            scale_output(at, op, found[1])


def _stays_float(at: Editor, op: Operator) -> bool:
    earlier = at.writers.get(op.input(0))
    if op.arithmetic is Arithmetic.AS_ROUNDED:
        return earlier is None or earlier.code != pseudo_ops.ROUND_TO_INT8
    return op.arithmetic is Arithmetic.FLOAT


def _before_a_step(at: Editor) -> set[Operator]:
    operators = at.subgraph.operators
    if at.subgraph in at.model.bodies():  # whose results come round again
        return set(operators)
    steps = (*traits.JUMPS, pseudo_ops.SIGN, lce.QUANTIZE)
    return at.subgraph.upstream(op for op in operators if op.code in steps)


def _tying_scales(op: Operator) -> tuple[Array, Array] | None:
    """The kernel as whole numbers and its scales, if they round and a sum can cancel its bias."""
    kernel, bias = op.input(1), op.operands[2:]
    are_floats = all(t.is_constant and t.dtype == "float32" for t in (kernel, *bias))
    if not (kernel.is_matrix and are_floats):
        return None
    if not (found := find_encodings(by_channel(op, kernel), Scheme.SYMMETRIC, FEW_STEPS)):
        return None
    codes, scales = found[0].codes.astype(np.float32), found[0].scales.ravel()
    sums = 2 * (bias[0].array if bias else 0) / scales
    if (is_short(scales) | (np.abs(sums - np.rint(sums)) > 1e-5)).all():
        return None
    return (codes.T if op.code in traits.UNITS_LAST else codes).reshape(kernel.shape), scales


WORKAROUNDS = (
    FoldedScale(),
    OverwrittenView(),
    RootOfZero(),
    SlicePastTheEnd(),
    EmptyUnpack(),
    EqualScales(),
    StridePastKernel(),
)
