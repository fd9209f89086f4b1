"""Any runtime with LiteRT's builtin ops, however old, and TFLite Micro."""

from lce_convert.common.diagnostics import Code
from lce_convert.common.phases import Phase
from lce_convert.flatbuffer import Model, editing, pseudo_ops
from lce_convert.graph import Log
from lce_convert.targets import common_workarounds
from lce_convert.targets.in_floats import emit_in_floats
from lce_convert.targets.lce.convolutions import RefusedGroups
from lce_convert.targets.micro import FirstScaleOnly, UnscaledRelu6
from lce_convert.targets.target import ZERO_PADDED_BITS, Target, Workaround


class BinaryOpsAsFloats(Workaround):
    name = "no_binary_ops"
    phase = Phase.EXPAND

    def finish(self, model: Model, log: Log) -> None:
        for op in (op for op in model.operators() if op.code == pseudo_ops.LOW_BIT):
            log.changed("binary layer as builtin ops")
            log.note(Code.EXPANDED, "builtin ops have no binary kernel", layer=op.layer)
        editing.apply(model, emit_in_floats)


TARGET = Target(
    ("builtin",),
    "an older LiteRT or TFLite Micro, with binary layers computed in float",
    (
        RefusedGroups(),
        BinaryOpsAsFloats(),
        FirstScaleOnly(),
        UnscaledRelu6(),
        *common_workarounds.WORKAROUNDS,
    ),
    frozenset((ZERO_PADDED_BITS,)),
    has_binary_ops=False,
    free_bits=32,
)
