"""A fault that every runtime has."""

import numpy as np

from lce_convert.flatbuffer import Emitter, Model
from lce_convert.graph import Log
from lce_convert.targets.target import Fault

_LSTM_STATES = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
}


class OverwrittenLstmState(Fault):
    """A fused LSTM overwrites its initial state, which the next call or another op may read."""

    name = "overwritten_lstm_state"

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
