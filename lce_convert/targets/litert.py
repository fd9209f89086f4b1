"""Current LiteRT with no delegate of ours. Binary layers run on XNNPACK's integer kernels."""

from lce_convert.common.phases import Phase
from lce_convert.flatbuffer import Model, editing, pseudo_ops
from lce_convert.graph import Log
from lce_convert.targets import common_workarounds
from lce_convert.targets.lce.convolutions import NoZeroPadding, RefusedGroups
from lce_convert.targets.on_integers import emit_on_integers
from lce_convert.targets.target import FUSED_LSTM, NOT_FOR_LCE, ZERO_PADDED_BITS, Target, Workaround


class BinaryOpsAsIntegers(Workaround):
    name = "no_binary_ops"
    phase = Phase.EXPAND

    def finish(self, model: Model, log: Log) -> None:
        for _ in (op for op in model.operators() if op.code == pseudo_ops.LOW_BIT):
            log.changed("binary layer as integer ops")
        editing.apply(model, emit_on_integers)
        for subgraph in model.subgraphs:
            subgraph.drop_unread(pseudo_ops.SIGN)


TARGET = Target(
    ("litert",),
    "current LiteRT with none of our kernels",
    (NoZeroPadding(), RefusedGroups(), BinaryOpsAsIntegers(), *common_workarounds.WORKAROUNDS),
    frozenset((ZERO_PADDED_BITS, FUSED_LSTM)),  # LiteRT.js refuses variable tensors
    has_binary_ops=False,
    has_hybrid_layers=True,
    has_dense_scales=True,
    free_bits=8,
    description=NOT_FOR_LCE,
)
