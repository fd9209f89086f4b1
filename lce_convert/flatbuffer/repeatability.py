"""Make the second call of a file as right as the first.

LCE's indirect kernel keeps the address that its input had in the first call. The runtime moves
tensors whenever it meets one whose size is known only while running. It never moves a variable.
"""

import numpy as np

from lce_convert.flatbuffer import lce, support
from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.model import Model, Operator, Subgraph
from lce_convert.flatbuffer.sizing import is_sized_late

_LSTM_STATES = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
}


def suits_indirect_kernel(model: Model) -> bool:
    in_loops = any(op.code == lce.CONV for body in support.bodies(model) for op in body.operators)
    return not in_loops and all(conv.input(0).is_variable for _, conv in _at_risk(model))


def unpinnable(model: Model) -> list[Operator]:
    """The convolutions at risk whose input cannot be a variable, because that has a fixed size."""
    return [conv for _, conv in _at_risk(model) if conv.input(0).resizable]


def pin_binary_inputs(model: Model) -> None:
    at_risk = _at_risk(model)
    convs = {conv for _, conv in at_risk}
    for subgraph in {subgraph for subgraph, _ in at_risk}:
        out = Emitter()
        # What these keep lies among the variables, so it must be placed before the first call.
        early = [
            op for op in subgraph.operators if op.code == "DEQUANTIZE" and op.input(0).is_constant
        ]
        for operator in (*early, *(op for op in subgraph.operators if op not in early)):
            if operator in convs:
                # A copy by PAD: the result of a RESHAPE shares its operand's memory.
                out.layer, pinned = operator.layer, operator.input(0).twin()
                pinned.is_variable = True
                operator.inputs[0] = out.op(
                    "PAD", [operator.input(0), np.zeros((4, 2), np.int32)], pinned
                )
            out.operators.append(operator)
        subgraph.operators = out.operators


def reset_lstm_states(model: Model) -> None:
    """A fused LSTM overwrites its initial state, which the next call or another op may read."""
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


def _at_risk(model: Model) -> list[tuple[Subgraph, Operator]]:
    moving = [
        subgraph for subgraph in model.subgraphs if any(map(is_sized_late, subgraph.operators))
    ]
    return [
        (subgraph, op) for subgraph in moving for op in subgraph.operators if op.code == lce.CONV
    ]
