"""Account for every byte of a .tflite, whoever made it."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from lce_convert import flatbuffer
from lce_convert.common.diagnostics import STAYS_FLOAT, Code, Diagnostic
from lce_convert.common.layers import layers_of
from lce_convert.common.text import size
from lce_convert.compression.palette import DECODER_BYTES, find_palette
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor, lce
from lce_convert.flatbuffer.emitter import signs_in
from lce_convert.flatbuffer.weights import KERNEL_OPS, by_channel
from lce_convert.report.data import Layer
from lce_convert.report.rendering import in_words
from lce_convert.report.report import Report
from lce_convert.targets.lce.moving_tensors import IN_A_LOOP
from lce_convert.targets.unpacked import has_binary_kernel, sign_before, source_of

UNNAMED = "(unnamed)"
WORTH_ADVICE = 4096  # bytes
_MADE_UP = re.compile(r"(arith|tfl|std)\.|(Stateful)?PartitionedCall(_\d+)?:|Identity(_\d+)?$")
_LOOKUPS = ("GATHER", "EMBEDDING_LOOKUP")
_COMPUTES = (lce.CONV, *KERNEL_OPS, "UNIDIRECTIONAL_SEQUENCE_LSTM", "WHILE", *_LOOKUPS)


@dataclass
class _Row:
    ops: list[Operator] = field(default_factory=list)
    constants: list[tuple[Subgraph, Operator, Tensor]] = field(default_factory=list)


def survey(content: bytes, diagnostics: Sequence[Diagnostic] = ()) -> Report:
    model = flatbuffer.read(content)
    surveyor = _Surveyor(model)
    layers = [
        surveyor.describe(name, row, [d for d in diagnostics if (d.layer or UNNAMED) == name])
        for name, row in _rows(model).items()
    ]
    layers = [x for x in layers if x.bytes or x.stayed_float or x.computed.startswith("binary")]
    overhead = len(content) - sum(layer.bytes for layer in layers)
    return Report(len(content), overhead, _runtime_needed(model), layers)


def _runtime_needed(model: Model) -> str:
    extras = ["Select TF ops"] * bool(lce.select_tf_ops(model))
    if unknown := sorted({op.code for op in lce.unknown_ops(model)}):
        extras.append(f"custom ops ({', '.join(unknown)})")
    runtime = "Larq Compute Engine" if lce.is_used(model) else "LiteRT"
    return f"{runtime} with {' and '.join(extras)}" if extras else runtime


def _rows(model: Model) -> dict[str, _Row]:
    """A buffer that several layers share counts for the first."""
    names = {op: name for graph in model.subgraphs for op, name in _names(graph).items()}
    scopes = layers_of(set(names.values()), ())
    rows: dict[str, _Row] = defaultdict(_Row)
    counted = set()
    for subgraph in model.subgraphs:
        for op in subgraph.operators:
            row = rows[scopes.get(names[op]) or names[op] or UNNAMED]
            row.ops.append(op)
            for tensor in op.operands:
                if tensor.data is not None and tensor.data.ctypes.data not in counted:
                    counted.add(tensor.data.ctypes.data)
                    row.constants.append((subgraph, op, tensor))
    return rows


def _names(subgraph: Subgraph) -> dict[Operator, str]:
    """We name tensors after their layer. Other converters list TensorFlow's ops, where they can."""
    names: dict[Operator, str] = {}
    writers = subgraph.writers()
    for op in subgraph.operators:
        earlier = writers.get(op.operands[0]) if op.operands else None
        constants = sorted((t for t in op.operands if t.is_constant), key=lambda t: -t.nbytes)
        candidates = [tensor.name.split(";")[0] for tensor in constants[:1]]
        if op.code == lce.CONV and earlier and earlier.code == lce.QUANTIZE and "/" in op.layer:
            candidates.append(names.get(earlier, ""))
        candidates += [op.layer.split(";")[0], names.get(earlier, "") if earlier else ""]
        names[op] = next((name for name in candidates if name and not _MADE_UP.match(name)), "")
    return names


class _Surveyor:
    def __init__(self, model: Model) -> None:
        self.writers = {
            t: op for subgraph in model.subgraphs for t, op in subgraph.writers().items()
        }
        self.signs = {op for subgraph in model.subgraphs for op in signs_in(subgraph)}
        self.bodies = model.bodies()

    def describe(self, name: str, row: _Row, noted: list[Diagnostic]) -> Layer:
        total = sum(tensor.nbytes for _, _, tensor in row.constants)
        ideal, advice = total, [in_words(d) for d in noted if d.code in STAYS_FLOAT]
        reasons = [d.cause for d in noted if d.code is Code.DECLINED]
        stayed_float = bool(advice)
        for subgraph, op, tensor in row.constants:
            if op.code == lce.CONV and tensor is op.inputs[1]:
                channels = min(lce.options(op)["channels_in"], 32 * tensor.shape[-1])
                ideal -= tensor.nbytes - math.ceil(math.prod(tensor.shape[:-1]) * channels / 8)
            elif tensor.dtype == "float32" and tensor.is_matrix:
                is_binary, palette = has_binary_kernel(op), find_palette(by_channel(op, tensor))
                bits = 1 if is_binary else palette.bits if palette else 32
                ideal -= tensor.nbytes - math.ceil(tensor.size * bits / 8)
                if is_binary and not advice:
                    why, stayed_float = self._why_float(subgraph, op)
                    advice.append(why)
                if palette:
                    saving = tensor.nbytes - palette.nbytes - DECODER_BYTES
                    advice.append(f"`palettize` would save {size(saving)}")
                elif tensor.nbytes >= WORTH_ADVICE and not is_binary:
                    advice.append(_lossy_advice(op, tensor, reasons))
        if total - ideal >= max(1024, total / 10) and not advice:
            advice.append("a filter is padded to 32 input channels; use a multiple of 32")
        advice = list(dict.fromkeys(advice))
        return Layer(
            name, _stored(row), _computed(row), total, ideal, "; ".join(advice), stayed_float
        )

    def _why_float(self, subgraph: Subgraph, op: Operator) -> tuple[str, bool]:
        """For a binary kernel that lowering was silent on, and whether its input is binary."""
        source = source_of(op, self.writers)
        if source and source.code == "FLOOR" and source in self.signs:
            return "builtin ops have no binary kernel", False
        if not sign_before(op, self.writers):
            return "input is not binarized", False
        if subgraph in self.bodies:
            return IN_A_LOOP, True
        return "binary, but not packed; lce-convert with fuse_bsign packs such layers", True


def _lossy_advice(op: Operator, tensor: Tensor, reasons: list[str]) -> str:
    if op.code in _LOOKUPS:
        return [*reasons, f"float table; `cast_tables` would save {size(tensor.nbytes / 2)}"][0]
    return f"float weights; `quantize` would save {size(tensor.nbytes * 3 / 4)}"


def _stored(row: _Row) -> str:
    if not row.constants:
        return "shared"
    codes = {op.code for op in row.ops}
    if {"READ_VARIABLE", "CAST", "GATHER"} <= codes:
        fields = [op.input(1).size for op in row.ops if op.code == "FLOOR_DIV"]
        return f"{8 // max(fields, default=1)}-bit palette"
    if lce.CONV in codes:
        return "1 bit"
    _, op, tensor = max(row.constants, key=lambda use: use[2].nbytes)
    if op.code == "GATHER" and "BITCAST" in codes:
        return "float16"
    is_int4 = op.code == "GATHER" and tensor.dtype == "uint8" and "FLOOR" in codes
    return "int4" if is_int4 else tensor.dtype


def _computed(row: _Row) -> str:
    candidates = [op for code in _COMPUTES for op in row.ops if op.code == code] or row.ops
    op = candidates[0]
    result = op.output.dtype if op.outputs else ""
    if op.code == lce.CONV:
        return "binary -> " + ("bits" if result == "int32" else result)
    return "lookup" if op.code in _LOOKUPS else f"{op.code.lower()} {result}".strip()
