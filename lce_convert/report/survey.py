"""Account for every byte of a .tflite, whoever made it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lce_convert import flatbuffer
from lce_convert.common import traits
from lce_convert.common.diagnostics import STAYS_FLOAT, Code, Diagnostic
from lce_convert.common.fields import bits_for, bits_to_tell_apart
from lce_convert.common.text import counted
from lce_convert.flatbuffer import Model, Operator, Tensor, lce, narrowing, sparse
from lce_convert.flatbuffer.decoders import palette_layers
from lce_convert.flatbuffer.integers import is_hybrid
from lce_convert.flatbuffer.layers import name_layers
from lce_convert.flatbuffer.model import BITS
from lce_convert.flatbuffer.quantization import codes_of
from lce_convert.flatbuffer.weights import Weight, find_weights, has_binary_kernel
from lce_convert.report.advice import savings
from lce_convert.report.data import Layer
from lce_convert.report.low_bit_inputs import LowBitInputs, low_bit_inputs
from lce_convert.report.report import Report
from lce_convert.targets import obstacles
from lce_convert.targets.delegate import is_barred_from_lce

UNNAMED = "(unnamed)"
_LOW_BIT_OPS = {lce.CONV, lce.INTEGER_CONV, lce.PRODUCT}
_COMPUTES = _LOW_BIT_OPS, traits.WEIGHTED, traits.RECURRENT, traits.LOOKUPS
_ALSO_SAID = (Code.EXPANDED, Code.FLOAT_PRODUCT, Code.SIGN_WITH_ZERO, Code.NO_INT8_FORM)


@dataclass
class _LayerContents:
    ops: list[Operator] = field(default_factory=list)
    constants: list[tuple[Operator, Tensor]] = field(default_factory=list)

    @property
    def main_op(self) -> Operator:
        """The op that does the layer's work."""
        return next((op for group in _COMPUTES for op in self.ops if op.code in group), self.ops[0])


def survey(content: bytes, diagnostics: Sequence[Diagnostic] | None = None) -> Report:
    """`diagnostics` are those of the conversion that made the file, if that is known."""
    model = flatbuffer.read(content)
    surveyor = _Surveyor(model, diagnostics)
    described = ((surveyor.describe(name, row), row) for name, row in _rows(model).items())
    layers = [x for x, row in described if x.bytes or x.advice or surveyor.widths(row)]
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
    extras = ["Select TF ops"] if lce.select_tf_ops(model) else []
    if unknown := sorted({op.code for op in lce.unknown_ops(model)}):
        extras.append(f"custom ops ({', '.join(unknown)})")
    needs = f" with {' and '.join(extras)}" if extras else ""
    runtime = "LiteRT with our kernels" if lce.is_used(model) else "LiteRT"
    if lce.is_used(model) and not is_barred_from_lce(model):
        runtime += ", or Larq Compute Engine"
    if any(map(is_hybrid, model.operators())):
        runtime = runtime.replace("LiteRT", "current LiteRT")
    if any(is_hybrid(op) and op.input(1).parts for op in model.operators()):
        runtime += " with XNNPACK"
    if obstacles.xnnpack_refuses(model):
        runtime += " without XNNPACK"
    missing = obstacles.on_micro(model)
    if refused := obstacles.on_litert(model):
        micro = f"not TFLite Micro, which lacks {missing}" if missing else "TFLite Micro"
        return f"{micro}; not LiteRT, which fails on {refused}"
    micro = f"; not TFLite Micro, which lacks {missing}" if missing else ", or TFLite Micro"
    if slower := {op.layer for op in palette_layers(model)}:
        micro += f". Without our kernels, palettes slow {counted(len(slower), 'layer')} down"
        micro += "; the default passes mostly avoid that for --target litert and builtin"
    return f"{runtime}{needs}{micro}"


def _rows(model: Model) -> dict[str, _LayerContents]:
    """A buffer that several layers share counts for the first."""
    name_layers(model)
    rows: dict[str, _LayerContents] = defaultdict(_LayerContents)
    counted = set()
    for op in model.operators():  # MLIR computes a table for a layer's border before all else
        if op.code != "GATHER" or not op.input(1).is_constant:
            rows.setdefault(op.layer or UNNAMED, _LayerContents())
    for subgraph in model.subgraphs:
        for op in subgraph.operators:
            row = rows[op.layer or UNNAMED]
            row.ops.append(op)
            for tensor in op.operands:
                for part in (tensor, *tensor.parts.values()):
                    if part.data is not None and part.data.ctypes.data not in counted:
                        counted.add(part.data.ctypes.data)
                        row.constants.append((op, part))
    return rows


class _Surveyor:
    def __init__(self, model: Model, diagnostics: Sequence[Diagnostic] | None) -> None:
        self.model, self.diagnostics = model, diagnostics
        self.weights = {weight.tensor: weight for weight in _weights_of(model)}
        self.lossless = {w: narrowing.lossless(w) for w in self.weights.values()}
        self.wide = narrowing.stored_wide(model, filter(None, self.lossless.values()))

    @cached_property
    def inputs(self) -> LowBitInputs:
        return low_bit_inputs(self.model)

    def describe(self, name: str, row: _LayerContents) -> Layer:
        noted = [d for d in self.diagnostics or () if (d.layer or UNNAMED) == name]
        total = sum(tensor.nbytes + sparse.index_bytes(tensor) for _, tensor in row.constants)
        ideal = total - sum(self._excess(op, tensor) for op, tensor in row.constants)
        ideal -= _spare_in_codes(row)
        advice = [d.text for d in noted if d.code in (*STAYS_FLOAT, *_ALSO_SAID)]
        stayed_float = any(d.code in STAYS_FLOAT for d in noted)
        if not advice and row.constants and any(map(has_binary_kernel, row.ops)):
            stayed_float = name in self.inputs.missed
            advice.append(self._why_float() if stayed_float else "input is not binarized")
        weights = [self.weights[tensor] for _, tensor in row.constants if tensor in self.weights]
        declined = {d.pass_name for d in noted if d.code is Code.DECLINED}
        advice += savings({weight: self.lossless[weight] for weight in weights}, declined)
        if any(op.code == lce.CONV for op in row.ops) and total - ideal >= max(1024, total / 10):
            advice.append("a filter is padded to 32 input channels; use a multiple of 32")
        if self._suits_integers(row) and not is_barred_from_lce(self.model):
            advice.append("--target delegate would multiply integers")
        stayed_float |= not self.wide.isdisjoint(weights)
        said = "; ".join(dict.fromkeys(advice))
        return Layer(name, _stored(row), self._computed(row), total, ideal, said, stayed_float)

    def _excess(self, op: Operator, tensor: Tensor) -> int:
        """The bytes that a constant takes beyond the bits that its values need."""
        bits, count = 32, tensor.size
        if op.code == lce.CONV and tensor is op.inputs[1]:
            channels = min(lce.options(op)["channels_in"], 32 * tensor.shape[-1])
            bits, count = 1, math.prod(tensor.shape[:-1]) * channels
        elif is_hybrid(op) and tensor is op.inputs[1] and tensor.is_matrix:
            bits = bits_to_tell_apart(codes_of(tensor)[0])
        elif tensor.dtype == "int8" and tensor.is_matrix and tensor.quantization:
            bits = bits_for(int(tensor.array.max(initial=0)) - int(tensor.array.min(initial=0)) + 1)
        elif tensor in self.weights and has_binary_kernel(op):
            bits = 1
        elif tensor in self.weights and (choice := self.lossless[self.weights[tensor]]):
            return (
                tensor.nbytes
                - choice.encoding.data.nbytes
                - (0 if choice.encoding.gaps is None else choice.encoding.gaps.size)
            )
        return max(0, tensor.nbytes - math.ceil(count * bits / 8))

    def widths(self, row: _LayerContents) -> tuple[int, int] | None:
        """The bits of a low-bit layer's input and weights. None for any other layer."""
        op = row.main_op
        if op.code in _LOW_BIT_OPS:
            return lce.widths(op)
        is_float = op.code in traits.WEIGHTED and op.output.dtype == "float32" and not is_hybrid(op)
        bits = self._weight_bits(row, op) if is_float else None
        return (self.inputs.bits.get(op.layer, 32), bits) if bits else None

    def _computed(self, row: _LayerContents) -> str:
        op, widths = row.main_op, self.widths(row)
        result = op.output.dtype if op.outputs else ""
        if widths and op.code in _LOW_BIT_OPS:
            kind = "binary" if widths == (1, 1) else "{} x {} bits".format(*widths)
            return f"{kind} -> {'bits' if result == 'int32' else result}"
        if widths:
            return "{} x {} bits in float32".format(*widths)
        if is_hybrid(op):
            return f"{op.code.lower()} int8 -> float32"
        return "lookup" if op.code in traits.LOOKUPS else f"{op.code.lower()} {result}".strip()

    def _suits_integers(self, row: _LayerContents) -> bool:
        widths = self.widths(row) if row.main_op.code in ("CONV_2D", "FULLY_CONNECTED") else None
        return widths is not None and widths[0] < 32 and widths != (1, 1)

    def _weight_bits(self, row: _LayerContents, layer: Operator) -> int | None:
        w = layer.input(1)
        choice = self.lossless[self.weights[w]] if w in self.weights else None
        if found := w.encoding or (choice and choice.encoding):
            return found.true_bits
        decoders = (op for op in row.ops if op.code == "DEQUANTIZE" and op.output is w)
        stored = next((op.input(0) for op in decoders if op.input(0).is_matrix), None)
        return bits_to_tell_apart(stored.array) if stored and stored.dtype == "int8" else None

    def _why_float(self) -> str:
        """The advice for a float layer with signs on both sides, if no stage has said more."""
        if self.diagnostics is None:
            return "binary, but not packed; the report of its conversion would say why"
        return "binary, but not packed"


def _weights_of(model: Model) -> list[Weight]:
    """The weights that could be narrower. A hybrid layer's are as narrow as its runtime allows."""
    weights = find_weights(model, ("float32", "int8"))
    return [w for w in weights if w.tensor.dtype == "float32" or _is_a_static_kernel(w)]


def _is_a_static_kernel(weight: Weight) -> bool:
    return weight.is_kernel and not any(is_hybrid(op) for op, _ in weight.uses)


def _spare_in_codes(row: _LayerContents) -> int:
    """The bytes by which a layer's palette indices are wider than their values need."""
    encodings = {y.encoding for op in row.ops for y in op.outputs if y.encoding}
    own = {tensor.nbytes for _, tensor in row.constants}  # another layer may hold the codes
    return sum(each.spare_bytes for each in encodings if each.data.nbytes in own)


def _stored(row: _LayerContents) -> str:
    if not row.constants:
        return "shared"
    if encodings := [y.encoding for op in row.ops for y in op.outputs if y.encoding]:
        return max(encodings, key=lambda encoding: encoding.data.size).name
    for op in (op for op in row.ops if op.code in (lce.CONV, lce.INTEGER_CONV)):
        return counted(lce.options(op).get("filter_bits", lce.widths(op)[1]), "bit")
    _, tensor = max(row.constants, key=lambda use: use[1].nbytes)
    if tensor.table_bits and (tensor.dtype == "int8" or tensor.table_bits in (3, 5, 6, 7)):
        return f"{tensor.table_bits}-bit palette"
    if tensor.parts:
        return f"{BITS.get(tensor.dtype, 8)}-bit blocks"
    kind = {16: "float16", 4: "int4"}.get(tensor.table_bits, tensor.dtype)
    return f"pruned {kind}" if "sparsity" in tensor.extras else kind
