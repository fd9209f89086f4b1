"""The faults that every runtime has, or that MLIR brings to every file."""

from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Emitter, Model, Operator, Tensor, lce, table
from lce_convert.flatbuffer.weights import by_channel
from lce_convert.graph import Log
from lce_convert.targets.rescaling import SCALABLE, scale_output
from lce_convert.targets.target import Fault
from lce_convert.targets.unpacked import sign_before

_VIEWS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "BITCAST")
_IN_PLACE = ("ADD", "SUB", "MUL", "DIV", "SOFTMAX", "DYNAMIC_UPDATE_SLICE")
_STEPS = ("SIGN", "FLOOR", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", lce.QUANTIZE)
_LSTM_STATES = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
}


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
                if op.code in _VIEWS:
                    x = op.input(0)
                    is_needed = len(readers[x]) + subgraph.outputs.count(x) > 1
                    if x in at_risk or (x in sharing and is_needed):
                        at_risk.add(op.output)
                if op.code in (*_VIEWS, *_IN_PLACE):
                    sharing.add(op.output)
                out.operators.append(op)
            subgraph.operators = out.operators


class FoldedScale(Fault):
    """MLIR folds a scale into a binary kernel that stays float, and its sums then round.

    A sum that should be exactly zero gets either sign, so the scale is taken out again.
    """

    name = "folded_scale"
    is_early = True

    def finish(self, model: Model, log: Log) -> None:
        for subgraph in model.subgraphs:
            out, writers = Emitter(), subgraph.writers()
            steps = [op for op in subgraph.operators if op.code in _STEPS]
            is_body = subgraph in model.bodies()  # whose results come round again
            before_a_step = set(subgraph.operators) if is_body else subgraph.upstream(steps)
            for op in subgraph.operators:
                out.layer = op.layer
                out.operators.append(op)
                is_open = op.code in SCALABLE and op in before_a_step and sign_before(op, writers)
                if is_open and (scales := _tying_scales(op)) is not None:
                    op.inputs[1] = Tensor.of(
                        np.where(op.input(1).array < 0, np.float32(-1), np.float32(1))
                    )
                    scale_output(out, op, scales)
            subgraph.operators = out.operators


def _tying_scales(op: Operator) -> Array | None:
    """The kernel's scales, if it is a scaled sign and a whole sum can cancel its bias."""
    if not all(t.is_constant and t.dtype == "float32" for t in op.operands[1:]):
        return None
    magnitudes = np.abs(by_channel(op, op.input(1)))
    scales = magnitudes[:, 0]
    if (magnitudes != scales[:, None]).any() or (scales == 1).all():
        return None
    with np.errstate(all="ignore"):
        sums = (op.operands[2].array if op.operands[2:] else 0) / scales
        return scales if (np.abs(sums - np.rint(sums)) < 1e-5).any() else None


FAULTS = (FoldedScale(), OverwrittenLstmState(), OverwrittenView())
