"""Compute in int8 beside the binary layers."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lce_convert import flatbuffer
from lce_convert.bridge import private
from lce_convert.common import traits
from lce_convert.common.diagnostics import Code
from lce_convert.common.grids import whole_multiples
from lce_convert.errors import ConversionError, UsageError
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor, edit, storage
from lce_convert.flatbuffer.emitter import signs_in
from lce_convert.flatbuffer.weights import find_weights
from lce_convert.graph import Log
from lce_convert.int8 import edges, sentinels, signs
from lce_convert.int8.calibration import Spread, calibrate, is_activation
from lce_convert.int8.edges import Range
from lce_convert.int8.uneven import uneven_tensors

_NEED_ONE_SCALE = traits.JOINS | traits.EXTREMES | traits.CHOICES | {"PADV2"}


@dataclass(frozen=True)
class Int8:
    """The settings for int8: the source of the ranges, and the types of inputs and outputs."""

    samples: Any = None
    wanted: Callable[[str], bool] = lambda layer: True
    default_range: Range | None = None
    input_type: str = "float32"
    output_type: str = "float32"
    int8_only: bool = False
    is_fake_quantized: bool = False
    signs_need_int8: bool = False  # otherwise a sign reads floats where that spares it a rounding

    def __post_init__(self) -> None:
        if self.default_range is not None:
            ends = np.asarray(self.default_range, np.float64)
            if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
                raise UsageError(
                    f"The default int8 range is {self.default_range}. "
                    "Give a low and a high, such as -3,3."
                )

    @property
    def is_asked_for(self) -> bool:
        return (
            self.has_ranges or self.int8_only or {self.input_type, self.output_type} != {"float32"}
        )

    @property
    def has_ranges(self) -> bool:
        return self.samples is not None or self.default_range is not None or self.is_fake_quantized


def quantize_activations(model: Model, settings: Int8, log: Log) -> Model:
    if not settings.has_ranges:
        if settings.is_asked_for:
            raise UsageError(
                "Integer inputs, outputs and ops need ranges, which are measured on samples. Give "
                "both --passes default,quantize and --data (representative_dataset)."
            )
        return model
    spreads = _spreads(model, settings)
    ranges = {
        key: [
            {n: (spreads[t].low, spreads[t].high) for n, t in ends.items() if t in spreads}
            for ends in (s.inputs, s.outputs)
        ]
        for key, s in model.signatures.items()
    }
    if spreads:
        spared = _spared(model, settings)
        for signature in model.signatures.values():
            sentinels.pad_pools_within_range(signature.subgraph, spreads)
            even = _without_uneven(signature.subgraph, spreads, settings, log)
            _set_ranges(signature.subgraph, even, spared, settings.signs_need_int8)
        model = _through_mlir(model, spared)
    if not settings.is_fake_quantized:  # there the rounding is part of what was trained
        edges.tidy(model, edges.skip_round_trip)
    if not (settings.is_fake_quantized or settings.int8_only):
        rule = partial(edges.move_in_float, outputs_too=settings.output_type == "float32")
        edges.tidy(model, edit("DEQUANTIZE")(rule))
    for key, signature in model.signatures.items():
        if settings.input_type != "float32":
            edges.retype_inputs(signature, settings.input_type, ranges[key][0])
        if settings.output_type != "float32":
            edges.retype_outputs(signature, settings.output_type, ranges[key][1])
    edges.fuse_conversions(model)
    for signature in () if settings.is_fake_quantized else model.signatures.values():
        signs.round_down_before_signs(signature.subgraph, log)
    for operator in model.operators():
        if operator.outputs and operator.output.quantization and operator.code != "QUANTIZE":
            log.changed("int8 op")
    if settings.default_range is not None and settings.samples is None:
        cure = "Use this file to measure latency only."
        log.note(Code.GUESSED_RANGE, "The default int8 range is a guess.", cure)
    return model


def refuse_float_ops(model: Model) -> None:
    for op in model.operators():
        is_edge = op.is_custom or op.code in ("QUANTIZE", "DEQUANTIZE")
        if not is_edge and any(tensor.dtype == "float32" for tensor in op.outputs):
            raise ConversionError(
                f"Only int8 ops were asked for, but {op.code} in layer {op.layer!r} stays float. "
                "Add TFLITE_BUILTINS to supported_ops. A binary layer needs the target lce instead."
            )


def _spreads(model: Model, settings: Int8) -> dict[Tensor, Spread]:
    if settings.samples is not None:
        return calibrate(model, settings.samples)
    if settings.default_range is None:
        return {}
    low, high = settings.default_range
    tensors = (t for signature in model.signatures.values() for t in signature.subgraph.tensors())
    return {t: Spread(low, high, max(-low, high)) for t in tensors if is_activation(t)}


def _without_uneven(
    subgraph: Subgraph, spreads: dict[Tensor, Spread], settings: Int8, log: Log
) -> dict[Tensor, Spread]:
    """An end that was asked for in integers has one scale in any case."""
    sides = (subgraph.inputs, settings.input_type), (subgraph.outputs, settings.output_type)
    float_ends = (tensor for ends, dtype in sides if dtype == "float32" for tensor in ends)
    uneven = set() if settings.int8_only else uneven_tensors(subgraph, spreads, float_ends)
    uneven |= sentinels.masked_tensors(subgraph)
    touched = (op for op in subgraph.operators if not uneven.isdisjoint(op.operands + op.outputs))
    for layer in dict.fromkeys(op.layer for op in touched):
        cause = "it computes in float, since its values differ too much in size for one scale"
        log.note(Code.DECLINED, cause, layer=layer)
    return {tensor: spread for tensor, spread in spreads.items() if tensor not in uneven}


def _spared(model: Model, settings: Int8) -> set[Operator]:
    """The layers that were not asked for, and those that `store_as_int8` makes smaller."""
    spared = {op for op in model.operators() if not settings.wanted(op.layer)}
    for weight in () if settings.int8_only else find_weights(model):
        is_dense = all(op.code == "FULLY_CONNECTED" for op, _ in weight.uses)
        if is_dense and storage.takes_integers(model, weight) and storage.int8_saving(weight) > 0:
            spared.update(op for op, _ in weight.uses if whole_multiples(weight.by_channel()))
    return spared


def _set_ranges(
    subgraph: Subgraph, spreads: dict[Tensor, Spread], spared: set[Operator], signs_need_int8: bool
) -> None:
    """An op becomes int8 if all its tensors have a range."""
    for operator in subgraph.operators:
        for tensor in (
            ()
            if operator.is_custom or operator in spared
            else (*operator.operands, *operator.outputs)
        ):
            if tensor in spreads and operator.code not in ("QUANTIZE", "DEQUANTIZE"):
                tensor.range = spreads[tensor].low, spreads[tensor].high
    readers = subgraph.readers()
    for sign in signs_in(subgraph):
        if sign.code == "FLOOR":  # rounded to int8, its halves would become zeros
            sign.output.range = readers[sign.output][0].output.range = None
    for _, op, between in signs.only_binarized(subgraph):
        reach = None
        takes_int8 = signs.has_own_bias(op) or (signs_need_int8 and signs.is_shift(op))
        if takes_int8 and op not in spared and op.input(0) in spreads and op.output in spreads:
            possible = signs.limit_bias(op, spreads[op.input(0)].reach)
            # Saturating costs nothing here, so the steps can be fine.
            limit = min(spreads[op.output].typical, possible) or 1.0
            reach = -limit, limit
        if reach or not signs_need_int8:
            for tensor in between:
                tensor.range = reach


def _quantized(model: Model, spared: set[Operator]) -> bytes:
    """MLIR cannot always bring an op's inputs to one scale. Such ops then stay float."""
    content = flatbuffer.write(model)
    unranged = [
        t.name for op in model.operators() for t in op.outputs if t.range is None or op in spared
    ]
    joined = [op.output.name for op in model.operators() if op.code in _NEED_ONE_SCALE]
    for kept_float in (unranged, unranged + joined):
        with contextlib.suppress(RuntimeError):
            return private.quantize_calibrated(content, kept_float)
    raise ConversionError(
        "TensorFlow cannot quantize this model's activations; --debug shows why. "
        "Leave out the samples to quantize only its weights."
    )


def _through_mlir(model: Model, spared: set[Operator]) -> Model:
    layers: dict[str, str] = {}
    tables = {(op.layer, t.shape): t.table_bits for op in model.operators() for t in op.operands}
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors():
            tensor.name, tensor.encoding, tensor.table_bits = f"t{len(layers)}x", None, 0
            layers[tensor.name] = ""
        for operator in subgraph.operators:
            layers.update({tensor.name: operator.layer for tensor in operator.outputs})
    result = flatbuffer.read(_quantized(model, spared))
    for subgraph in result.subgraphs:
        latest = ""
        for operator in subgraph.operators:
            stem = "".join(operator.layer.partition("x")[:2])
            latest = operator.layer = layers.get(stem) or latest
            for table in (t for t in operator.operands if t.is_matrix):
                table.table_bits = tables.get((latest, table.shape), 0)
    result.arrange({key: (list(s.inputs), list(s.outputs)) for key, s in model.signatures.items()})
    result.forget_origin()
    return replace(
        model,
        subgraphs=result.subgraphs,
        signatures=result.signatures,
        metadata={**model.metadata, **result.metadata},
    )
