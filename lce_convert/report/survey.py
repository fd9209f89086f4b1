"""Account for every byte of a .tflite, whoever made it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from lce_convert import flatbuffer
from lce_convert.common import traits
from lce_convert.common.diagnostics import STAYS_FLOAT, Code, Diagnostic
from lce_convert.common.text import counted
from lce_convert.flatbuffer import Model, Operator, Tensor, lce
from lce_convert.flatbuffer.integers import is_hybrid
from lce_convert.flatbuffer.layers import name_layers
from lce_convert.flatbuffer.quantization import codes_of
from lce_convert.flatbuffer.storage import paying_palette
from lce_convert.flatbuffer.weights import find_weights, has_binary_kernel
from lce_convert.report.advice import savings
from lce_convert.report.data import Layer
from lce_convert.report.low_bit_inputs import layers_with_low_bit_inputs
from lce_convert.report.report import Report
from lce_convert.targets import obstacles
from lce_convert.targets.delegate import is_barred_from_lce

UNNAMED = "(unnamed)"
_COMPUTES = ({lce.CONV}, traits.WEIGHTED, traits.RECURRENT, traits.LOOKUPS)


@dataclass
class _Row:
    ops: list[Operator] = field(default_factory=list)
    constants: list[tuple[Operator, Tensor]] = field(default_factory=list)


def survey(content: bytes, diagnostics: Sequence[Diagnostic] | None = None) -> Report:
    """`diagnostics` are those of the conversion that made the file, if that is known."""
    model = flatbuffer.read(content)
    surveyor = _Surveyor(model, diagnostics)
    layers = [surveyor.describe(name, row) for name, row in _rows(model).items()]
    layers = [x for x in layers if x.bytes or x.advice or x.computed.startswith("binary")]
    overhead = len(content) - sum(layer.bytes for layer in layers)
    return Report(
        len(content), overhead, _runtimes(model), layers, overhead_parts=_parts(model, overhead)
    )


def _parts(model: Model, overhead: int) -> dict[str, int]:
    """Equal names and options are stored once."""
    tensors = [tensor for subgraph in model.subgraphs for tensor in subgraph.tensors()]
    operators = list(model.operators())
    parts = {
        "options of custom ops": sum(map(len, {op.custom_options or b"" for op in operators})),
        "names": sum(len(name.encode()) for name in {tensor.name for tensor in tensors}),
        "metadata": sum(map(len, model.metadata.values())) + len(model.trailer),
    }
    tables = f"{counted(len(operators), 'op')} and {counted(len(tensors), 'tensor')}"
    return {tables: overhead - sum(parts.values())} | {what: n for what, n in parts.items() if n}


def _runtimes(model: Model) -> str:
    extras = ["Select TF ops"] * bool(lce.select_tf_ops(model))
    if unknown := sorted({op.code for op in lce.unknown_ops(model)}):
        extras.append(f"custom ops ({', '.join(unknown)})")
    needs = f" with {' and '.join(extras)}" if extras else ""
    runtime = "LiteRT with our kernels" if lce.is_used(model) else "LiteRT"
    if lce.is_used(model) and not is_barred_from_lce(model):
        runtime += ", or Larq Compute Engine"
    if any(map(is_hybrid, model.operators())):
        runtime = runtime.replace("LiteRT", "current LiteRT")
    if obstacles.xnnpack_refuses(model):
        runtime += " without XNNPACK"
    missing = obstacles.on_micro(model)
    if refused := obstacles.on_litert(model):
        micro = f"not TFLite Micro, which lacks {missing}" if missing else "TFLite Micro"
        return f"{micro}; not LiteRT, which fails on {refused}"
    if missing:
        return f"{runtime}{needs}; not TFLite Micro, which lacks {missing}"
    return f"{runtime}, or TFLite Micro"


def _rows(model: Model) -> dict[str, _Row]:
    """A buffer that several layers share counts for the first."""
    name_layers(model)
    rows: dict[str, _Row] = defaultdict(_Row)
    counted = set()
    for op in model.operators():  # MLIR computes a table for a layer's border before all else
        if op.code != "GATHER" or not op.input(1).is_constant:
            rows.setdefault(op.layer or UNNAMED, _Row())
    for subgraph in model.subgraphs:
        for op in subgraph.operators:
            row = rows[op.layer or UNNAMED]
            row.ops.append(op)
            for tensor in op.operands:
                if tensor.data is not None and tensor.data.ctypes.data not in counted:
                    counted.add(tensor.data.ctypes.data)
                    row.constants.append((op, tensor))
    return rows


class _Surveyor:
    def __init__(self, model: Model, diagnostics: Sequence[Diagnostic] | None) -> None:
        self.with_low_bit_inputs = cache(partial(layers_with_low_bit_inputs, model))
        self.weights = {weight.tensor: weight for weight in find_weights(model)}
        self.diagnostics = diagnostics

    def describe(self, name: str, row: _Row) -> Layer:
        noted = [d for d in self.diagnostics or () if (d.layer or UNNAMED) == name]
        total = ideal = sum(tensor.nbytes for _, tensor in row.constants)
        advice = [
            d.text for d in noted if d.code in (*STAYS_FLOAT, Code.EXPANDED, Code.FLOAT_PRODUCT)
        ]
        stayed_float = any(d.code in STAYS_FLOAT for d in noted)
        for op, tensor in row.constants:
            if op.code == lce.CONV and tensor is op.inputs[1]:
                channels = min(lce.options(op)["channels_in"], 32 * tensor.shape[-1])
                ideal -= tensor.nbytes - math.ceil(math.prod(tensor.shape[:-1]) * channels / 8)
            elif is_hybrid(op) and tensor is op.inputs[1] and tensor.is_matrix:
                bits = max(1, (len(np.unique(codes_of(tensor)[0])) - 1).bit_length())
                ideal -= tensor.nbytes - min(tensor.nbytes, math.ceil(tensor.size * bits / 8))
            elif tensor in self.weights:
                is_binary, palette = has_binary_kernel(op), paying_palette(self.weights[tensor])
                bits = 1 if is_binary else palette.bits if palette else 32
                ideal -= tensor.nbytes - math.ceil(tensor.size * bits / 8)
                if is_binary and not advice:
                    stayed_float = op.layer in self.with_low_bit_inputs()
                    advice.append(self._why_float() if stayed_float else "input is not binarized")
        weights = [self.weights[tensor] for _, tensor in row.constants if tensor in self.weights]
        advice += savings(weights, {d.pass_name for d in noted})
        if any(op.code == lce.CONV for op in row.ops) and total - ideal >= max(1024, total / 10):
            advice.append("a filter is padded to 32 input channels; use a multiple of 32")
        stored, said = _stored(row), "; ".join(dict.fromkeys(advice))
        return Layer(name, stored, _computed(row), total, ideal, said, stayed_float)

    def _why_float(self) -> str:
        """For a layer with signs on both sides, of which no stage has said more."""
        if self.diagnostics is None:
            return "binary, but not packed; the report of its conversion would say why"
        return "binary, but not packed"


def _stored(row: _Row) -> str:
    if not row.constants:
        return "shared"
    if encodings := [y.encoding for op in row.ops for y in op.outputs if y.encoding]:
        return max(encodings, key=lambda encoding: encoding.data.size).name
    if any(op.code == lce.CONV for op in row.ops):
        return "1 bit"
    _, tensor = max(row.constants, key=lambda use: use[1].nbytes)
    return {16: "float16", 4: "int4"}.get(tensor.table_bits, tensor.dtype)


def _computed(row: _Row) -> str:
    candidates = [op for group in _COMPUTES for op in row.ops if op.code in group] or row.ops
    op = candidates[0]
    result = op.output.dtype if op.outputs else ""
    if op.code == lce.CONV:
        return "binary -> " + ("bits" if result == "int32" else result)
    if is_hybrid(op):
        return f"{op.code.lower()} int8 -> float32"
    return "lookup" if op.code in traits.LOOKUPS else f"{op.code.lower()} {result}".strip()
