"""Store weights as palettes, which builtin ops decode. Every one of them is in TFLite Micro too."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array, relative_error
from lce_convert.common.diagnostics import Log
from lce_convert.compression.palette import Palette, find_palette
from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.model import Model, Operator, Subgraph, Tensor
from lce_convert.flatbuffer.weights import Weight, compute_before_use, find_weights
from lce_convert.flatbuffer.writer import table

# From this many weights they are decoded once, into a variable. Fewer are decoded in each call.
LARGE = 2048
# Upper bounds on what the ops take in the file.
_DECODER_BYTES, _VARIABLE_BYTES, _READER_BYTES = 1100, 700, 250

Approximation = Callable[[Array, str], tuple[Array, Array | None] | None]


def store_palettes(
    model: Model, log: Log, wanted: Callable[[str], bool], approximate: Approximation | None = None
) -> None:
    """Every weight of the wanted layers for which that makes the file smaller.

    `approximate` gets a weight with a row a channel, and its layer. It may return rows with fewer
    values to store instead, and a scale for each row or None.
    """
    once, makers = Emitter(), {}
    for number, weight in enumerate(find_weights(model, ("float32", "int8"))):
        if not wanted(weight.layer) or any(op.code == "DEQUANTIZE" for op, _ in weight.uses):
            continue
        rows = weight.by_channel()
        fewer = approximate(rows, weight.layer) if approximate else None
        if (palette := paying_palette(weight, *fewer or ())) is None:
            reason = "its weights are too few, or have too many values, for a palette to pay"
            log.declined(weight.layer, reason)
            continue
        name, once.layer = f"palette{len(model.subgraphs)}_{number}", weight.layer
        if is_kept := _is_kept(weight):
            inputs = [_handle(once, name), _decode(once, palette, weight)]
            once.operators.append(Operator("ASSIGN_VARIABLE", [*inputs], [], layer=weight.layer))
        for tensor in weight.tensors:
            out = Emitter(weight.layer)
            if is_kept:
                out.op("READ_VARIABLE", [_handle(out, name)], tensor)
            else:
                _decode(out, palette, weight)
                out.finish_in(tensor)
            makers[tensor] = out.operators
        log.changed(f"{palette.bits}-bit palette")
        if fewer:
            error = relative_error(palette.decoded(), rows)
            log.approximated(weight.layer, weight.tensor.nbytes, palette.nbytes, error)
    compute_before_use(model, makers)
    if once.operators:
        for signature in model.signatures.values():
            options = table("CallOnceOptions", initSubgraphIndex=len(model.subgraphs))
            signature.subgraph.operators.insert(0, Operator("CALL_ONCE", [], [], options))
        model.subgraphs.append(Subgraph("palettes", [], [], once.operators))


def paying_palette(
    weight: Weight, rows: Array | None = None, scale: Array | None = None
) -> Palette | None:
    """Of the weight, or of these rows times this scale."""
    if weight.tensor.nbytes <= _DECODER_BYTES:
        return None
    palette = find_palette(weight.by_channel() if rows is None else rows, scale)
    return palette if palette and saving(weight, palette) > 0 else None


def saving(weight: Weight, palette: Palette) -> int:
    ops = _DECODER_BYTES
    if _is_kept(weight):
        ops += _VARIABLE_BYTES + _READER_BYTES * len(weight.tensors)
    return weight.tensor.nbytes - palette.nbytes - ops


def _is_kept(weight: Weight) -> bool:
    return weight.tensor.size >= LARGE or len(weight.tensors) > 1


def _handle(out: Emitter, name: str) -> Tensor:
    options = table("VarHandleOptions", container="", sharedName=name)
    return out.op("VAR_HANDLE", [], Tensor("resource", ()), options)


def _decode(out: Emitter, palette: Palette, weight: Weight) -> Tensor:
    """The inverse of `Palette.packed`, and the lookup. A float holds each field exactly."""
    like = weight.tensor
    by_channel = [-1 if axis == weight.channel_axis else 1 for axis in range(len(like.shape))]
    packed = palette.packed(transposed=bool(weight.channel_axis))[:, None]
    fields = out.op("CAST", [packed], Tensor("float32", packed.shape))
    if palette.bits < 8:
        places = np.float32(0.5) ** np.arange(0, 8, palette.bits, dtype=np.float32)
        fields = out.arithmetic("MUL", fields, places)
        fields.shape = len(packed), len(places)
    fields = out.op("FLOOR_MOD", [fields, np.float32(1 << palette.bits)], fields.twin())
    if fields.size > like.size:
        flat = out.reshape(fields, Tensor("float32", (fields.size,)))
        bounds = [np.array([bound], np.int32) for bound in (0, like.size)]
        fields = out.op("SLICE", [flat, *bounds], Tensor("float32", (like.size,)))
    fields = out.reshape(fields, Tensor("float32", like.shape))
    indices = out.op("CAST", [fields], fields.twin("int32"))  # which drops the lower fields
    if palette.values.ndim > 1:
        starts = np.arange(0, palette.values.size, palette.values.shape[1], dtype=np.int32)
        indices = out.op(
            "ADD", [indices, starts.reshape(by_channel)], indices.twin(), table("AddOptions")
        )
    result = replace(like, data=None)
    version = 2 if like.dtype == "int8" else 1
    rows = out.op(
        "GATHER", [palette.values.ravel(), indices], result, table("GatherOptions"), version
    )
    return (
        rows
        if palette.scale is None
        else out.arithmetic("MUL", rows, palette.scale.reshape(by_channel))
    )
