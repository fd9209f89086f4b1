"""The stages that turn a model's roundings and quantized kernels into integer ops."""

from dataclasses import dataclass
from functools import partial

from lce_convert.common.diagnostics import Code
from lce_convert.errors import ConversionError, UsageError
from lce_convert.flatbuffer import Model, Operator, edit, editing, pseudo_ops
from lce_convert.flatbuffer.context import Context
from lce_convert.graph import Pass
from lce_convert.int8 import edges, forms, fusion, signs
from lce_convert.int8.hybrid import emit_hybrid
from lce_convert.int8.settings import Int8


@dataclass(frozen=True)
class EmitIntegerOps(Pass):
    name = "emit_integer_ops"
    may_round: bool  # constants and kernels, which the source's own roundings give no right to

    def finish(self, model: Model, context: Context) -> None:
        fusion.fuse(model, context.target, may_round=self.may_round)
        hybrid = partial(emit_hybrid, target=context.target, may_round=self.may_round)
        editing.apply(model, edit("CONV_2D", "FULLY_CONNECTED")(hybrid))


def join_int8_ops(model: Model, settings: Int8, context: Context, *, is_stated: bool) -> None:
    """Drop the conversions that nothing needs, and give inputs and outputs their types.

    Roundings that the source `is_stated` to have are part of what it computes, and stay.
    """
    pseudo_ops.lower_roundings(model)
    if not (settings.has_ranges or is_stated):
        if settings.is_asked_for:
            raise UsageError(
                "Integer inputs, outputs and ops need ranges, which are measured on samples. Give "
                "both --passes default,quantize and --data (representative_dataset)."
            )
        return
    for signature in model.signatures.values():
        if settings.input_type != "float32":
            edges.retype_inputs(signature, settings.input_type)
        if settings.output_type != "float32":
            edges.retype_outputs(signature, settings.output_type)
    if not is_stated:
        edges.tidy(model, edges.skip_round_trip)
    if not (is_stated or settings.int8_only):
        rule = partial(edges.move_in_float, outputs_too=settings.output_type == "float32")
        edges.tidy(model, edit("DEQUANTIZE")(rule))
    edges.fuse_conversions(model)
    if not is_stated:
        for signature in model.signatures.values():
            signs.round_down_before_signs(signature.subgraph, context)
    _note_ops(model, context, is_stated=is_stated)
    if settings.int8_only:
        _refuse_float_ops(model)


def _note_ops(model: Model, context: Context, *, is_stated: bool) -> None:
    for op in model.operators():
        if op.outputs and op.output.quantization and op.code != "QUANTIZE":
            context.changed("int8 op")
        elif is_stated and _is_float(op) and op.code not in forms.COPY_CODES:
            why = "has no exact int8 form here" if forms.has_int8_form(op) else "has no int8 form"
            cause = f"its {op.code} computes in float, since it {why}"
            context.note(Code.NO_INT8_FORM, cause, layer=op.layer)


def _refuse_float_ops(model: Model) -> None:
    if op := next(filter(_is_float, model.operators()), None):
        raise ConversionError(
            f"Only int8 ops were asked for, but {op.code} in layer {op.layer!r} stays float. "
            "Add TFLITE_BUILTINS to supported_ops. A binary layer needs the target lce instead."
        )


def _is_float(op: Operator) -> bool:
    is_an_edge = op.is_custom or op.code in ("QUANTIZE", "DEQUANTIZE")
    return not is_an_edge and any(y.dtype == "float32" for y in op.outputs)
