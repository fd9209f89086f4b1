"""Any runtime with LiteRT's builtin ops, however old."""

from lce_convert.flatbuffer import Model
from lce_convert.graph import Log
from lce_convert.targets.expansion import expand_binary_ops
from lce_convert.targets.lce.convolutions import RefusedGroups
from lce_convert.targets.lstm_state import OverwrittenLstmState
from lce_convert.targets.target import Fault, Target


class NoBinaryOps(Fault):
    name = "no_binary_ops"
    is_early = True

    def finish(self, model: Model, log: Log) -> None:
        log.changes = {f"{code} as builtin ops": count for code, count in log.changes.items()}
        expand_binary_ops(model)


TARGET = Target(
    ("builtin",),
    "any LiteRT, with binary layers computed in float",
    (RefusedGroups(), NoBinaryOps(), OverwrittenLstmState()),
)
