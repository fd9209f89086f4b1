"""Spell encodings as builtin ops. Every one of those is in TFLite Micro too."""

from collections import Counter
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer.editing import Editor, apply, edit
from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.model import Model, Operator, Quantization, Subgraph, Tensor
from lce_convert.flatbuffer.schema import table

# From this many weights a palette is decoded once, into a variable, and not in each call.
LARGE = 2048


def unspelled(model: Model) -> list[Tensor]:
    return [t for graph in model.subgraphs for t in graph.tensors() if t.encoding and t.is_constant]


def is_kept(size: int, tensors: int) -> bool:
    return size >= LARGE or tensors > 1


def spell_encodings(model: Model) -> None:
    """Each encoded constant is then written by ops, just before its first reader."""
    for w in unspelled(model):
        if w.encoding and not np.array_equal(w.encoding.real(), w.array):
            w.encoding = None  # a later pass has changed the weight
    sharers = Counter(tensor.encoding for tensor in unspelled(model))
    once, variables = Emitter(), dict[Encoding, str]()

    def spell(at: Editor, w: Tensor, encoding: Encoding) -> None:
        w.data = None
        if encoding.values is None:
            _widen(at, w, encoding)
        elif not is_kept(w.size, sharers[encoding]):
            _look_up(at, w, encoding, encoding.values)
            at.finish_in(w)
        else:
            if encoding not in variables:
                variables[encoding] = f"palette{len(model.subgraphs)}_{len(variables)}"
                once.layer = at.layer
                inputs = (
                    _handle(once, variables[encoding]),
                    _look_up(once, w, encoding, encoding.values),
                )
                once.operators.append(Operator("ASSIGN_VARIABLE", [*inputs], [], layer=at.layer))
            at.op("READ_VARIABLE", [_handle(at, variables[encoding])], w)

    @edit()
    def before(at: Editor, op: Operator) -> None:
        for w in op.operands:
            if w.encoding and w.is_constant:
                spell(at, w, w.encoding)

    if sharers:
        apply(model, before)
    if once.operators:
        for signature in model.entry_points().values():
            options = table("CallOnceOptions", initSubgraphIndex=len(model.subgraphs))
            signature.subgraph.operators.insert(0, Operator("CALL_ONCE", [], [], options))
        model.subgraphs.append(Subgraph("palettes", [], [], once.operators))


def _widen(out: Emitter, w: Tensor, encoding: Encoding) -> None:
    """DEQUANTIZE runs once, keeps XNNPACK, and needs no hint to say what it means."""
    scales = tuple(np.ravel(np.asarray(encoding.scale)).tolist())
    codes = Tensor.of(encoding.codes, Quantization(scales, (0,) * len(scales), encoding.axis))
    out.op("DEQUANTIZE", [codes], w, version=5)
    w.encoding = None


def _handle(out: Emitter, name: str) -> Tensor:
    options = table("VarHandleOptions", container="", sharedName=name)
    return out.op("VAR_HANDLE", [], Tensor("resource", ()), options)


def _look_up(out: Emitter, like: Tensor, encoding: Encoding, values: Array) -> Tensor:
    """A float holds each field of a byte exactly."""
    packed = encoding.data[:, None]
    fields = out.op("CAST", [packed], Tensor("float32", packed.shape))
    if encoding.bits < 8:
        places = np.float32(0.5) ** np.arange(0, 8, encoding.bits, dtype=np.float32)
        fields = out.arithmetic("MUL", fields, places)
        fields.shape = len(packed), len(places)
    fields = out.op("FLOOR_MOD", [fields, np.float32(1 << encoding.bits)], fields.twin())
    if fields.size > like.size:
        flat = out.reshape(fields, Tensor("float32", (fields.size,)))
        bounds = [np.array([bound], np.int32) for bound in (0, like.size)]
        fields = out.op("SLICE", [flat, *bounds], Tensor("float32", (like.size,)))
    fields = out.reshape(fields, Tensor("float32", like.shape))
    indices = out.op("CAST", [fields], fields.twin("int32"))  # which drops the lower fields
    if len(values) > 1:
        starts = encoding.along_channels(np.arange(0, values.size, values.shape[1], np.int32))
        indices = out.op("ADD", [indices, starts], indices.twin(), table("AddOptions"))
    result, version = replace(like, encoding=None), 2 if like.dtype == "int8" else 1
    rows = out.op("GATHER", [values.ravel(), indices], result, table("GatherOptions"), version)
    return rows if encoding.scale is None else out.arithmetic("MUL", rows, encoding.scale)
