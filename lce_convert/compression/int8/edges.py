"""Where int8 meets LCE's ops and the outside: fuse the QUANTIZE and DEQUANTIZE ops there."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from lce_convert.common import traits
from lce_convert.errors import UsageError
from lce_convert.flatbuffer import lce
from lce_convert.flatbuffer.model import Model, Operator, Quantization, Signature, Subgraph, Tensor

Range = tuple[float, float]


def skip_round_trips(model: Model, subgraph: Subgraph) -> None:
    """An op that needs a float, such as a sign, reads it from before it was rounded."""
    writers, unrounded = subgraph.writers(), {}
    for widen in [op for op in subgraph.operators if op.code == "DEQUANTIZE"]:
        source = widen.input(0)
        while source in writers and writers[source].code == "QUANTIZE":
            source = writers[source].input(0)
        if source.dtype != "float32":
            widen.inputs = [source]
        elif widen.output not in subgraph.outputs:
            unrounded[widen.output] = source
    model.substitute(subgraph, unrounded)
    subgraph.drop_unread("QUANTIZE", "DEQUANTIZE")


def move_in_float(subgraph: Subgraph, kept: Collection[Tensor]) -> None:
    """Floats that are only moved or pooled, and then widened again, need not be rounded."""
    writers, readers = subgraph.writers(), subgraph.readers()
    for widen in [op for op in subgraph.operators if op.code == "DEQUANTIZE"]:
        tensor, moves = widen.input(0), []
        while (
            tensor in writers and writers[tensor].code in traits.MOVES and len(readers[tensor]) == 1
        ):
            moves.append(writers[tensor])
            tensor = writers[tensor].input(0)
        rounding = writers.get(tensor)
        if not moves or not rounding or rounding.code != "QUANTIZE" or widen.output in kept:
            continue
        if rounding.input(0).dtype == "float32":
            for move in moves:
                move.output.dtype, move.output.quantization = "float32", None
            moves[-1].inputs[0], moves[0].outputs = rounding.input(0), widen.outputs
            subgraph.operators.remove(widen)
    subgraph.drop_unread("QUANTIZE")


def fuse_conversions(model: Model, subgraph: Subgraph) -> None:
    writers, same = subgraph.writers(), {}
    for op in subgraph.operators:
        earlier = writers.get(op.operands[0]) if op.operands else None
        if earlier is None or earlier.code != "DEQUANTIZE" or earlier.input(0).is_constant:
            continue
        source = earlier.input(0)
        if op.code == lce.QUANTIZE and source.dtype == "int8":
            op.inputs = [source]
        elif op.code == "QUANTIZE" and _encoding(source) == _encoding(op.output):
            same[op.output] = source
        elif op.code == "QUANTIZE":
            op.inputs = [source]
    model.substitute(subgraph, same)
    subgraph.drop_unread("QUANTIZE", "DEQUANTIZE")
    readers = subgraph.readers()
    for op in list(subgraph.operators):
        later = readers[op.output] if op.code in (lce.CONV, lce.DEQUANTIZE) else []
        if [r.code for r in later] == ["QUANTIZE"] and later[0].output.dtype == "int8":
            if op.output not in subgraph.outputs and not lce.pads_with_zeros(op):
                op.outputs = later[0].outputs
                subgraph.operators.remove(later[0])


def _encoding(tensor: Tensor) -> tuple[str, Quantization | None]:
    return tensor.dtype, tensor.quantization


def retype_inputs(signature: Signature, dtype: str, ranges: Mapping[str, Range]) -> None:
    subgraph, readers = signature.subgraph, signature.subgraph.readers()
    for name, tensor in signature.inputs.items():
        if tensor.dtype == "float32":
            known = [op.output for op in readers[tensor] if op.code == "QUANTIZE"]
            stored = signature.inputs[name] = _as_integers(
                tensor, dtype, known, ranges.get(name), name
            )
            subgraph.inputs[subgraph.inputs.index(tensor)] = stored
            subgraph.operators.insert(
                0, Operator("DEQUANTIZE", [stored], [tensor], version=2, layer=name)
            )


def retype_outputs(signature: Signature, dtype: str, ranges: Mapping[str, Range]) -> None:
    subgraph, writers = signature.subgraph, signature.subgraph.writers()
    for name, tensor in signature.outputs.items():
        if tensor.dtype == "float32":
            writer = writers.get(tensor)
            known = writer.operands if writer and writer.code == "DEQUANTIZE" else []
            stored = signature.outputs[name] = _as_integers(
                tensor, dtype, known, ranges.get(name), name
            )
            subgraph.outputs[subgraph.outputs.index(tensor)] = stored
            subgraph.operators.append(Operator("QUANTIZE", [tensor], [stored], layer=name))


def _as_integers(
    tensor: Tensor, dtype: str, known: list[Tensor], reach: Range | None, name: str
) -> Tensor:
    if known and known[0].quantization and known[0].dtype == "int8":
        (scale,), (zero_point,) = known[0].quantization.scale, known[0].quantization.zero_point
    elif reach:
        low, high = min(reach[0], 0), max(reach[1], 0)
        scale = float(np.float32((high - low) / 255)) or 1.0
        zero_point = round(-128 - low / scale)
    else:
        raise UsageError(
            f"{name!r} has no range, so it cannot be {dtype}. Give it a fake-quant node, "
            "or pass quantize with --data, or --default-int8-range."
        )
    offset = 128 if dtype == "uint8" else 0
    return replace(tensor.twin(dtype), quantization=Quantization((scale,), (zero_point + offset,)))
