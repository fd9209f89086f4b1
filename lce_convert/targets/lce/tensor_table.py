"""LCE's Python interpreter keeps pointers into the runtime's table of tensors.

The runtime moves that table, before its next step, once the ops' scratch tensors have nearly
filled it. If that step is in the first call, the second reads freed memory. The table starts with
room for 128, or for twice as many as the file lists.
"""

from lce_convert.flatbuffer import Model, Operator, lce
from lce_convert.flatbuffer.integers import is_hybrid
from lce_convert.graph import Log
from lce_convert.targets.sizing import is_sized_late
from lce_convert.targets.target import Workaround

_ROOM, _HEADROOM = 128, 16
# The most scratch tensors of the ops that add theirs when they are prepared, and not before.
_ADDED_LATE = {lce.CONV: 1, "CONV_2D": 2, "TRANSPOSE_CONV": 6, "CONV_3D": 2, "CONV_3D_TRANSPOSE": 1}
_HAVE_SCRATCH = (
    "FULLY_CONNECTED",
    "MATMUL",
    "LSTM",
    "RNN",
    "SVDF",
    "MEAN",
    "SUM",
    "REDUCE",
    "ADD_N",
)
_MOST_SCRATCH = 12


class MovingTensorTable(Workaround):
    name = "moving_tensor_table"

    def finish(self, model: Model, log: Log) -> None:
        if not lce.is_used(model):
            return
        for subgraph in model.subgraphs:
            operators, count = subgraph.operators, len(subgraph.tensors())
            prepared_last = operators if any(map(is_sized_late, operators)) else operators[-1:]
            scratch = sum(map(_most_scratch, operators))
            may_move = any(op.code in _ADDED_LATE or is_hybrid(op) for op in prepared_last)
            if may_move and count + scratch + _HEADROOM > _ROOM:
                subgraph.spare = max(0, _ROOM - _HEADROOM + 1 - count, scratch + _HEADROOM - count)


def _most_scratch(op: Operator) -> int:
    if is_hybrid(op) or any(word in op.code for word in _HAVE_SCRATCH):
        return _MOST_SCRATCH
    return _ADDED_LATE.get(op.code, 0)
