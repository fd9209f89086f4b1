"""Choose each op's arithmetic, and round the activations of those that are to compute in int8."""

from collections.abc import Mapping

from lce_convert.common.diagnostics import Code
from lce_convert.common.walks import walk
from lce_convert.flatbuffer import Model, Operator, Quantization, Subgraph, Tensor, pseudo_ops
from lce_convert.flatbuffer.context import Context
from lce_convert.flatbuffer.model import Arithmetic, SignatureDef
from lce_convert.flatbuffer.pseudo_ops import ROUND_TO_INT8
from lce_convert.int8 import arithmetic, forms, sentinels, signs
from lce_convert.int8.calibration import Calibration
from lce_convert.int8.counts import counted_tensors
from lce_convert.int8.settings import Int8, Range
from lce_convert.int8.spread import Spread
from lce_convert.int8.uneven import uneven_tensors


def plan(
    model: Model,
    settings: Int8,
    calibration: Calibration | None,
    context: Context,
    *,
    signs_need_int8: bool,
) -> None:
    """Plan the integer arithmetic that was asked for. The file's last stages emit it."""
    is_free = context.target.has_hybrid_layers and not settings.needs_fixed_ranges
    is_free = is_free and settings.default_range is None
    chosen = set[Operator]()
    is_stated = any(op.code == ROUND_TO_INT8 for op in model.operators())
    if settings.has_ranges and not is_stated:  # a source's own ranges stay, and so do its floats
        chosen = arithmetic.static_candidates(model, settings, context, is_free=is_free)
        spreads = _spreads(model, chosen, settings, calibration)
        for signature in model.signatures.values():
            subgraph = signature.subgraph
            sentinels.pad_pools_within_range(subgraph, spreads)
            even = _without_uneven(subgraph, spreads, settings, context)
            ranges = _ranges(subgraph, even, chosen, signs_need_int8)
            chosen -= {op for op in subgraph.operators if not _has_ranges(op, ranges)}
            if is_free:
                chosen -= arithmetic.isolated(subgraph, chosen)
            _round_activations(signature, _grids(subgraph, chosen, ranges), chosen, settings)
    if (
        settings.wanted
        and context.target.has_hybrid_layers
        and not (settings.int8_only or is_stated)
    ):
        arithmetic.choose_hybrid_layers(model, chosen, settings.wanted, context)
    if settings.default_range is not None and not settings.is_calibrated:
        cure = "Use this file to measure latency only."
        context.note(Code.GUESSED_RANGE, "The default int8 range is a guess.", cure)


def _spreads(
    model: Model, chosen: set[Operator], settings: Int8, calibration: Calibration | None
) -> dict[Tensor, Spread]:
    tensors = {t for op in chosen for t in (*op.operands, *op.outputs)}
    for signature in model.signatures.values():
        tensors.update(signature.inputs.values(), signature.outputs.values())
    activations = set(filter(forms.is_activation, tensors))
    if settings.is_calibrated and calibration:
        return calibration.spreads(model, activations)
    low, high = settings.default_range or (0, 0)
    return {t: Spread(low, high, max(-low, high)) for t in activations}


def _without_uneven(
    subgraph: Subgraph, spreads: dict[Tensor, Spread], settings: Int8, context: Context
) -> dict[Tensor, Spread]:
    """The spreads of the tensors that one scale serves, or must serve, as an int8 input."""
    sides = (subgraph.inputs, settings.input_type), (subgraph.outputs, settings.output_type)
    in_float = {tensor for tensors, dtype in sides if dtype == "float32" for tensor in tensors}
    uneven = sentinels.masked_tensors(subgraph)
    if not settings.int8_only:
        uneven |= uneven_tensors(subgraph, spreads, in_float) | counted_tensors(subgraph)
    uneven = (uneven & spreads.keys()) - ({*subgraph.outputs} - in_float)
    touched = (op for op in subgraph.operators if not uneven.isdisjoint(op.operands + op.outputs))
    for layer in dict.fromkeys(op.layer for op in touched):
        cause = "it computes in float, since its values differ too much in size for one scale"
        context.note(Code.DECLINED, cause, layer=layer)
    return {tensor: spread for tensor, spread in spreads.items() if tensor not in uneven}


def _ranges(
    subgraph: Subgraph, spreads: dict[Tensor, Spread], chosen: set[Operator], signs_need_int8: bool
) -> dict[Tensor, Range]:
    inner = _between_layers(subgraph)
    ranges = {t: x.clipped if t in inner else (x.low, x.high) for t, x in spreads.items()}
    for _, op, between in signs.only_binarized(subgraph):
        takes_int8 = signs.has_own_bias(op) or (signs_need_int8 and signs.is_shift(op))
        if takes_int8 and op in chosen and op.input(0) in spreads and op.output in spreads:
            possible = signs.limit_bias(op, spreads[op.input(0)].reach)
            # Saturating costs nothing here, so the steps can be fine.
            limit = min(spreads[op.output].typical, possible) or 1.0
            ranges.update(dict.fromkeys(between, (-limit, limit)))
        elif not signs_need_int8:
            for tensor in between:
                ranges.pop(tensor, None)
    return ranges


def _between_layers(subgraph: Subgraph) -> set[Tensor]:
    """The tensors whose outliers may be clipped. In an input or a score, those are the signal."""
    readers, writers = subgraph.readers(), subgraph.writers()

    def earlier(tensor: Tensor) -> list[Tensor]:
        op = writers.get(tensor)
        return op.operands if op and op.code not in forms.LAYERS else []

    def later(tensor: Tensor) -> list[Tensor]:
        return [y for op in readers[tensor] if op.code not in forms.LAYERS for y in op.outputs]

    outer = {*walk(subgraph.outputs, earlier), *walk(subgraph.inputs, later)}
    return set(writers) - outer


def _has_ranges(op: Operator, ranges: Mapping[Tensor, Range]) -> bool:
    return all(t in ranges for t in (*op.operands, *op.outputs) if forms.is_activation(t))


def _grids(
    subgraph: Subgraph, chosen: set[Operator], ranges: Mapping[Tensor, Range]
) -> dict[Tensor, Quantization]:
    """The grid of each tensor that has a range, chosen so that few need to be rescaled."""
    grids = {tensor: Quantization.covering(*span) for tensor, span in ranges.items()}
    readers, ops = subgraph.readers(), [op for op in subgraph.operators if op in chosen]
    for op in reversed(ops):
        if op.code in forms.JOIN | forms.CLAMP:
            own = (x for x in op.operands if x in grids and len(readers[x]) == 1)
            grids.update({x: grids[op.output] for x in own if x not in subgraph.outputs})
    for op in ops:
        results = [y for y in op.outputs if y in grids]
        if op.code in forms.FIXED_SCALES:
            grids[op.output] = forms.FIXED_SCALES[op.code]
        elif op.code in forms.KEEP_THE_SCALE - forms.JOIN - forms.CLAMP:
            x = next(filter(forms.is_activation, op.operands))
            grids.update(dict.fromkeys(results, grids[x]))
    return grids


def _round_activations(
    signature: SignatureDef,
    grids: Mapping[Tensor, Quantization],
    chosen: set[Operator],
    settings: Int8,
) -> None:
    """Round what the chosen ops read and write, and the inputs and outputs that become integers."""
    subgraph = signature.subgraph
    readers, operators = subgraph.readers(), list[Operator]()

    def add_rounding(x: Tensor, layer: str, *, for_all: bool) -> None:
        own = [op for op in readers[x] if for_all or op in chosen]
        is_output = x in subgraph.outputs and (for_all or settings.output_type != "float32")
        if x not in grids or not (own or is_output):
            return
        operators.append(pseudo_ops.operator(ROUND_TO_INT8, x, y := x.twin(), layer, grids[x]))
        for op in own:
            op.inputs = [y if operand is x else operand for operand in op.inputs]
        if is_output:
            signature.outputs = {name: y if t is x else t for name, t in signature.outputs.items()}
            subgraph.outputs = [y if t is x else t for t in subgraph.outputs]

    for x in subgraph.inputs:
        layer = next((op.layer for op in readers[x]), "")
        add_rounding(x, layer, for_all=settings.input_type != "float32")
    for op in subgraph.operators:
        operators.append(op)
        if op not in chosen and op.arithmetic is Arithmetic.AS_ROUNDED:
            op.arithmetic = Arithmetic.FLOAT
        for y in op.outputs:
            add_rounding(y, op.layer, for_all=op in chosen)
    subgraph.operators = operators
