"""The faults that every runtime has, or that MLIR brings to every file."""

from dataclasses import replace

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.floats import is_short
from lce_convert.flatbuffer import Emitter, Model, Operator, Tensor, lce, table
from lce_convert.flatbuffer.integers import exact_codes
from lce_convert.flatbuffer.weights import by_channel
from lce_convert.graph import Log
from lce_convert.targets.equal_scales import EqualScales
from lce_convert.targets.rescaling import scale_output
from lce_convert.targets.strides import StridePastKernel
from lce_convert.targets.target import Fault

_IN_PLACE = ("ADD", "SUB", "MUL", "DIV", "SOFTMAX", "DYNAMIC_UPDATE_SLICE")
_STEPS = (*traits.JUMPS, lce.QUANTIZE)
_LSTM_STATES = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
}


class ClippedLstmCell(Fault):
    """MLIR clips the cell of a fused LSTM at 10, which Keras does not."""

    name = "clipped_lstm_cell"
    is_for_models = True

    def finish(self, model: Model, log: Log) -> None:
        for op in model.operators():
            if op.code in _LSTM_STATES:
                op.options.cellClip = 0.0


class OverwrittenLstmState(Fault):
    """A fused LSTM overwrites its initial state, which the next call or another op may read."""

    name = "overwritten_lstm_state"
    is_for_models = True

    def finish(self, model: Model, log: Log) -> None:
        for subgraph in model.subgraphs:
            out, written = Emitter(), {*subgraph.writers(), *subgraph.inputs}
            zeros = set()
            for operator in subgraph.operators:
                out.layer = operator.layer
                for position in _LSTM_STATES.get(operator.code, ()):
                    initial = operator.input(position)
                    if initial.dtype == "float32":
                        state = operator.inputs[position] = initial.twin()
                        state.is_variable = True
                        out.op("PAD", [initial, np.zeros((len(initial.shape), 2), np.int32)], state)
                        if initial not in written and not initial.is_constant:
                            zeros.add(initial)
                out.operators.append(operator)
            subgraph.operators = out.operators
            for tensor in zeros:
                tensor.is_variable = False
                tensor.set_array(np.zeros(tensor.shape, np.float32))


class OverwrittenView(Fault):
    """Without XNNPACK an op may work in place on a reshape of a tensor that is still needed.

    The planner counts the readers of the first tensor in a block of memory and of the last, but
    not of one between them. So the op gets a copy.
    """

    name = "overwritten_view"

    def finish(self, model: Model, log: Log) -> None:
        for subgraph in model.subgraphs:
            out, readers, at_risk = Emitter(), subgraph.readers(), set[Tensor]()
            sharing = set[Tensor]()  # those that may lie in the memory of an earlier tensor
            for op in subgraph.operators:
                for index, x in enumerate(op.operands[:2] if op.code in _IN_PLACE else ()):
                    if x in at_risk and x.shape and len(readers[x]) == 1:
                        copy, out.layer = replace(x), op.layer
                        options, version = table("ConcatenationOptions"), 1 + (x.dtype == "int8")
                        op.inputs[index] = out.op("CONCATENATION", [x], copy, options, version)
                if op.code in traits.VIEWS:
                    x = op.input(0)
                    is_needed = len(readers[x]) + subgraph.outputs.count(x) > 1
                    if x in at_risk or (x in sharing and is_needed):
                        at_risk.add(op.output)
                if op.code in (*traits.VIEWS, *_IN_PLACE):
                    sharing.add(op.output)
                out.operators.append(op)
            subgraph.operators = out.operators


class RootOfZero(Fault):
    """XNNPACK's RSQRT gives NaN for zero, where a norm may count on infinity and then cap it."""

    name = "root_of_zero"

    def finish(self, model: Model, log: Log) -> None:
        for subgraph in model.subgraphs:
            out, writers = Emitter(), subgraph.writers()
            for op in subgraph.operators:
                out.layer, x = op.layer, op.input(0) if op.code == "RSQRT" else None
                if x and x.dtype == "float32" and not _adds_an_epsilon(writers.get(x)):
                    root = out.op("SQRT", [x], x.twin())
                    out.op("DIV", [np.float32(1), root], op.output, table("DivOptions"))
                else:
                    out.operators.append(op)
            subgraph.operators = out.operators


def _adds_an_epsilon(op: Operator | None) -> bool:
    floors = op.operands if op and op.code in ("ADD", "MAXIMUM") else []
    return any(t.is_constant and t.dtype == "float32" and (t.array > 0).all() for t in floors)


class FoldedScale(Fault):
    """MLIR folds a scale into a kernel of few levels that stays float, and its sums then round.

    A sum that should be exactly zero gets either sign, so the scale is taken out again.
    """

    name = "folded_scale"
    is_early = True

    def finish(self, model: Model, log: Log) -> None:
        for subgraph in model.subgraphs:
            out = Emitter()
            steps = [op for op in subgraph.operators if op.code in _STEPS]
            is_body = subgraph in model.bodies()  # whose results come round again
            before_a_step = set(subgraph.operators) if is_body else subgraph.upstream(steps)
            for op in subgraph.operators:
                out.layer = op.layer
                out.operators.append(op)
                if (
                    op.code in traits.PLAIN_LAYERS
                    and op in before_a_step
                    and (found := _tying_scales(op))
                ):
                    codes, scales = found
                    op.inputs[1] = Tensor.of(codes)
                    scale_output(out, op, scales)
            subgraph.operators = out.operators


def _tying_scales(op: Operator) -> tuple[Array, Array] | None:
    """The kernel as whole numbers and its scales, if they round and a sum can cancel its bias."""
    kernel, bias = op.input(1), op.operands[2:]
    if not (
        kernel.is_matrix and all(t.is_constant and t.dtype == "float32" for t in (kernel, *bias))
    ):
        return None
    if not (found := exact_codes(by_channel(op, kernel))):
        return None
    codes, scales = found[0].astype(np.float32), found[1].ravel()
    sums = 2 * (bias[0].array if bias else 0) / scales
    if (is_short(scales) | (np.abs(sums - np.rint(sums)) > 1e-5)).all():
        return None
    return (codes.T if op.code == "DEPTHWISE_CONV_2D" else codes).reshape(kernel.shape), scales


FAULTS = (
    *(FoldedScale(), ClippedLstmCell(), OverwrittenLstmState(), OverwrittenView(), RootOfZero()),
    *(EqualScales(), StridePastKernel()),  # LCE loads any file that has only builtin ops
)
