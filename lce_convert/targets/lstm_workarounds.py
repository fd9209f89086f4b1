"""Where MLIR's fused LSTM does not mean what the model's does."""

import numpy as np

from lce_convert.flatbuffer import Editor, Operator, edit
from lce_convert.targets.target import Workaround

_STATES = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
}


class ClippedLstmCell(Workaround):
    """MLIR clips its cell at 10, which Keras does not."""

    name = "clipped_lstm_cell"

    @edit(*_STATES)
    def unclip(self, at: Editor, op: Operator) -> None:
        op.options.cellClip = 0.0


class OverwrittenLstmState(Workaround):
    """A fused LSTM overwrites its initial state, which the next call or another op may read."""

    name = "overwritten_lstm_state"

    @edit(*_STATES)
    def copy_states(self, at: Editor, op: Operator) -> None:
        for position in (i for i in _STATES[op.code] if op.input(i).dtype == "float32"):
            initial = op.input(position)
            state = op.inputs[position] = initial.twin()
            state.is_variable = True
            at.op("PAD", [initial, np.zeros((len(initial.shape), 2), np.int32)], state)
            if not (initial in at.writers or initial in at.subgraph.inputs or initial.is_constant):
                initial.is_variable = False
                initial.set_array(np.zeros(initial.shape, np.float32))
