"""Current LiteRT with no delegate of ours. Binary layers run on XNNPACK's integer kernels."""

from lce_convert.common.phases import Phase
from lce_convert.flatbuffer import Model
from lce_convert.graph import Log
from lce_convert.targets import common_workarounds
from lce_convert.targets.lce.convolutions import NoZeroPadding, RefusedGroups
from lce_convert.targets.litert.layers import OnIntegers
from lce_convert.targets.target import NOT_FOR_LCE, ZERO_PADDED_BITS, Target, Workaround


class BinaryOpsAsIntegers(Workaround):
    name = "no_binary_ops"
    phase = Phase.EXPAND

    def finish(self, model: Model, log: Log) -> None:
        log.changes = {f"{code} as integer ops": count for code, count in log.changes.items()}
        for subgraph in model.subgraphs:
            OnIntegers(model, subgraph).expand()
            subgraph.drop_unread("FLOOR", "ADD", "MUL")


TARGET = Target(
    ("litert",),
    "current LiteRT with none of our kernels",
    (NoZeroPadding(), RefusedGroups(), BinaryOpsAsIntegers(), *common_workarounds.WORKAROUNDS),
    frozenset((ZERO_PADDED_BITS,)),
    has_binary_ops=False,
    has_integer_kernels=True,
    free_bits=8,
    description=NOT_FOR_LCE,
)
