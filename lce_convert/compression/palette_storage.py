"""Store weights as palettes, decoded once into variables by builtin ops."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lce_convert.common.diagnostics import Log
from lce_convert.compression.palette import Palette, find_palette
from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.model import Model, Operator, Subgraph, Tensor
from lce_convert.flatbuffer.weights import Weight, compute_before_use, find_weights
from lce_convert.flatbuffer.writer import table


def store_palettes(model: Model, log: Log, wanted: Callable[[str], bool]) -> None:
    """Every weight of the wanted layers for which that makes the file smaller."""
    decoder, readers = Emitter(), {}
    for number, weight in enumerate(find_weights(model, ("float32", "int8"))):
        if not wanted(weight.layer) or any(op.code == "DEQUANTIZE" for op, _ in weight.uses):
            continue
        palette = find_palette(weight.by_channel())
        # Each further tensor for the same weight needs ops of its own to read the variable.
        tensors = dict.fromkeys(tensor for _, tensor in weight.uses)
        if palette is None or palette.nbytes + 512 * (len(tensors) + 3) >= weight.tensor.nbytes:
            reason = "its weights are too few, or have too many values, for a palette to pay"
            log.declined(weight.layer, reason)
            continue
        name = f"palette{len(model.subgraphs)}_{number}"
        decoder.layer = weight.layer
        decoded = _decode(decoder, palette, weight)
        decoder.operators.append(
            Operator("ASSIGN_VARIABLE", [_handle(decoder, name), decoded], [], layer=weight.layer)
        )
        for tensor in tensors:
            reader = Emitter()
            reader.layer = weight.layer
            reader.op("READ_VARIABLE", [_handle(reader, name)], tensor)
            readers[tensor] = reader.operators
        log.changed(f"{palette.bits}-bit palette")
    if readers:
        compute_before_use(model, readers)
        for signature in model.signatures.values():
            options = table("CallOnceOptions", initSubgraphIndex=len(model.subgraphs))
            signature.subgraph.operators.insert(0, Operator("CALL_ONCE", [], [], options))
        model.subgraphs.append(Subgraph("palettes", [], [], decoder.operators))


def _handle(out: Emitter, name: str) -> Tensor:
    options = table("VarHandleOptions", container="", sharedName=name)
    return out.op("VAR_HANDLE", [], Tensor("resource", ()), options)


def _decode(out: Emitter, palette: Palette, weight: Weight) -> Tensor:
    """The inverse of `Palette.packed`, and the lookup."""
    packed, grid, like = palette.packed()[:, None], palette.indices.shape, weight.tensor
    indices = out.op("CAST", [packed], Tensor("int32", packed.shape))
    if palette.bits < 8:
        places = (1 << np.arange(0, 8, palette.bits)).astype(np.int32)
        indices = out.op(
            "FLOOR_DIV", [indices, places], Tensor("int32", (len(packed), len(places)))
        )
        indices = out.op("FLOOR_MOD", [indices, np.int32(1 << palette.bits)], indices.twin())
    if indices.size > like.size:
        flat = out.reshape(indices, Tensor("int32", (indices.size,)))
        bounds = [np.array([bound], np.int32) for bound in (0, like.size)]
        indices = out.op("SLICE", [flat, *bounds], Tensor("int32", (like.size,)))
    indices = out.reshape(indices, Tensor("int32", grid))
    axis = palette.values.ndim - 1
    options = table("GatherOptions", axis=axis, batchDims=axis)
    rows = out.op("GATHER", [palette.values, indices], Tensor(like.dtype, grid), options, version=5)
    if palette.scale is not None:
        rows = out.arithmetic("MUL", rows, palette.scale)
    if weight.channel_axis:
        rows = out.op(
            "TRANSPOSE", [rows, np.array([1, 0], np.int32)], rows.twin(shape=grid[::-1]), version=2
        )
    return out.reshape(rows, replace(like, data=None))
