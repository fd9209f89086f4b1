"""XMOS's tools, which take LCE's ops."""

from lce_convert.common.diagnostics import Code
from lce_convert.flatbuffer import Editor, Operator, edit, lce
from lce_convert.targets.lce import LACKS, WORKAROUNDS
from lce_convert.targets.lce.convolutions import NoZeroPadding
from lce_convert.targets.target import Target, Workaround

_USE_INT8 = "Pass quantize with --data, and --inference-input-type int8."


class Refusals(Workaround):
    """What only a change to the model or to the flags can mend."""

    name = "refusals"

    @edit(*lce.OPS, "MAX_POOL_2D")
    def foresee(self, at: Editor, op: Operator) -> None:
        if refusal := _refusal(op):
            cause = f"XMOS's xcore-opt will refuse layer {op.layer!r}: {refusal[0]}."
            at.log.note(Code.TARGET_REFUSES, cause, refusal[1], layer=op.layer)


def _refusal(op: Operator) -> tuple[str, str] | None:
    if op.code in (lce.QUANTIZE, "MAX_POOL_2D") and op.input(0).dtype != "int8":
        return f"its {op.code} reads {op.input(0).dtype}", _USE_INT8
    if op.code == lce.DEQUANTIZE:
        return "it unpacks bits", "End the model before its last sign, or return bits."
    if op.code != lce.CONV:
        return None
    options, units = lce.options(op), op.input(1).shape[0]
    if options["channels_in"] % 32:
        return f"it reads {options['channels_in']} channels", "Give it a multiple of 32."
    if op.output.dtype == "int32":
        return (f"it writes {units} signs", "Give it a multiple of 32.") if units % 32 else None
    if options["fused_activation_function"] != lce.RELU:
        cure = "Let a binary layer read it, or use activation='relu', pad_values=1 and no bias."
        return "it writes neither signs nor the result of a ReLU", cure
    if op.output.dtype != "int8":
        return "it writes float32", _USE_INT8
    return (f"it writes {units} channels", "Give it a multiple of 4.") if units % 4 else None


TARGET = Target(
    ("xcore",),
    "XMOS's tools",
    (NoZeroPadding(), *WORKAROUNDS, Refusals()),
    LACKS | {lce.POOL, "BitwiseXor"},
    signs_need_int8=True,
    free_bits=32,
)
