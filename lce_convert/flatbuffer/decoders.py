"""Spell encodings as builtin ops.

A table's rows are decoded as they are looked up. Any other weight is decoded once.
"""

import math
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array, pack_rows
from lce_convert.flatbuffer.editing import Editor, apply, edit
from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.encoding import STRIP_HEIGHTS, Encoding
from lce_convert.flatbuffer.model import Model, Operator, Quantization, Subgraph, Tensor
from lce_convert.flatbuffer.schema import table
from lce_convert.flatbuffer.weights import Weight

# Upper bounds on what the ops and their tensors take in the file.
_DECODER_BYTES, _VARIABLE_BYTES, _READER_BYTES, _WIDENING_BYTES = 1100, 700, 250, 256
_ZERO_POINT_BYTES = 8
_MOST_AXES = 4  # that every op can broadcast, on LCE too
_MOST_PADDING = 0.04  # that strips may add


def unspelled(model: Model) -> list[Tensor]:
    return [t for graph in model.subgraphs for t in graph.tensors() if t.encoding and t.is_constant]


def palette_layers(model: Model) -> list[Operator]:
    """The ops that read a weight from a variable, which our kernels turn into a constant."""
    kept = {
        op.output for op in model.operators() if op.code == "READ_VARIABLE" and op.output.encoding
    }
    return [op for op in model.operators() if not kept.isdisjoint(op.operands)]


def needs_a_variable(weight: Weight, encoding: Encoding) -> bool:
    """XNNPACK takes no variable for a weight, so without our kernels its layer gets slower."""
    return not (encoding.is_plain_int8 or _is_decoded_by_row(weight, encoding))


def bytes_in_file(weight: Weight, encoding: Encoding) -> int:
    palettes = 0 if encoding.values is None else len(encoding.values)
    stored = encoding.nbytes + 4 * palettes * (palettes > 1)
    if _is_decoded_by_row(weight, encoding):
        return stored + 8 * encoding.shape[1] + (_DECODER_BYTES + _READER_BYTES) * len(weight.uses)
    if encoding.is_plain_int8:
        points = _ZERO_POINT_BYTES * np.asarray(encoding.scale).size
        return stored + points + _WIDENING_BYTES * len(weight.uses)
    return stored + _DECODER_BYTES + _VARIABLE_BYTES + _READER_BYTES * len(weight.tensors)


def spell_encodings(model: Model) -> None:
    """Each encoded constant is then written by ops, just before its first reader."""
    for w in unspelled(model):
        if w.encoding and not np.array_equal(w.encoding.real(), w.array):
            w.encoding = None  # a later pass has changed the weight
    weights: dict[Encoding, Weight] = {}
    for op in model.operators():
        for w in dict.fromkeys(op.operands):
            if w.encoding and w.is_constant:
                weights.setdefault(w.encoding, Weight()).uses.append((op, w))
    by_row = {each for each, weight in weights.items() if _is_decoded_by_row(weight, each)}
    once, variables = Emitter(), dict[Encoding, tuple[str, Encoding]]()

    def read_variable(at: Editor, w: Tensor, encoding: Encoding) -> None:
        if encoding not in variables:
            name = f"palette{len(model.subgraphs)}_{len(variables)}"
            stored = _as_stored(weights[encoding], encoding)
            once.layer, variables[encoding] = at.layer, (name, stored)
            inputs = _handle(once, name), decode(once, w, stored)
            once.operators.append(Operator("ASSIGN_VARIABLE", [*inputs], [], layer=at.layer))
        name, w.encoding = variables[encoding]
        at.op("READ_VARIABLE", [_handle(at, name)], w)

    @edit()
    def before(at: Editor, op: Operator) -> None:
        for w in op.operands:
            if w.encoding in by_row:
                _decode_rows(at, op, w.encoding)
            elif w.encoding and w.is_constant:
                w.data = None
                (_widen if w.encoding.is_plain_int8 else read_variable)(at, w, w.encoding)

    if weights:
        apply(model, before)
    if once.operators:
        for signature in model.entry_points().values():
            options = table("CallOnceOptions", initSubgraphIndex=len(model.subgraphs))
            signature.subgraph.operators.insert(0, Operator("CALL_ONCE", [], [], options))
        model.subgraphs.append(Subgraph("palettes", [], [], once.operators))


def _is_decoded_by_row(weight: Weight, encoding: Encoding) -> bool:
    return weight.is_table and len(encoding.shape) == 2 and encoding.gaps is None


def _as_stored(weight: Weight, encoding: Encoding) -> Encoding:
    """In strips, if our kernels could then read it in place."""
    is_dense = all(op.code == "FULLY_CONNECTED" and op.input(1) is w for op, w in weight.uses)
    values = encoding.values
    has_one_palette = values is not None and values.dtype == np.float32 and len(values) == 1
    if is_dense and has_one_palette and encoding.bits <= 4 and encoding.gaps is None:
        for height in STRIP_HEIGHTS:
            padded = math.prod(replace(encoding, strip_height=height).strips_shape)
            if padded <= (1 + _MOST_PADDING) * encoding.data.size:
                return encoding.with_strips(height)
    return encoding


def _widen(out: Emitter, w: Tensor, encoding: Encoding) -> None:
    """DEQUANTIZE runs once, keeps XNNPACK, and needs no hint to say what it means."""
    scales = tuple(np.ravel(np.asarray(encoding.scale)).tolist())
    codes = Tensor.of(encoding.codes, Quantization(scales, (0,) * len(scales), encoding.axis))
    out.op("DEQUANTIZE", [codes], w, version=5)
    w.encoding = None


def _handle(out: Emitter, name: str) -> Tensor:
    options = table("VarHandleOptions", container="", sharedName=name)
    return out.op("VAR_HANDLE", [], Tensor("resource", ()), options)


def decode(out: Emitter, like: Tensor, encoding: Encoding) -> Tensor:
    """Emit the ops that compute a whole weight. kernels/delegate/decoding_ops.c reads them."""
    result = replace(like, encoding=None, data=None)
    if len(like.shape) > _MOST_AXES:
        flat = encoding.with_three_axes()
        return out.reshape(decode(out, Tensor(like.dtype, flat.shape), flat), result)
    entries = result if encoding.gaps is None else Tensor(like.dtype, encoding.gaps.shape)
    numbers = Tensor.of(encoding.data)
    if encoding.values is not None:
        indices = _unpacked(out, encoding, entries.shape)
        if len(encoding.values) > 1:
            starts = encoding.along_channels(_starts(encoding.values))
            indices = out.op("ADD", [indices, starts], indices.twin(), table("AddOptions"))
        numbers = _gather(out, encoding.values.ravel(), indices, entries)
    if encoding.gaps is not None:
        gaps = out.op("CAST", [encoding.gaps[:, None]], Tensor("int32", (encoding.gaps.size, 1)))
        places = out.op("CUMSUM", [gaps, np.int32(0)], gaps.twin(), table("CumsumOptions"))
        inputs = [places, numbers, np.array([like.size], np.int32)]
        numbers = out.reshape(
            out.op("SCATTER_ND", inputs, Tensor(like.dtype, (like.size,))), result
        )
    for code, part in (("SUB", encoding.zero), ("MUL", encoding.scale)):
        numbers = numbers if part is None else out.arithmetic(code, numbers, part)
    return numbers


def _unpacked(out: Emitter, encoding: Encoding, shape: tuple[int, ...]) -> Tensor:
    places = _places(encoding.bits)
    packed = Tensor.of(encoding.data[:, None])
    wanted: tuple[int, ...] = (math.prod(shape),)
    padded: tuple[int, ...] = (packed.size * len(places),)
    if encoding.strip_height:
        strips, row_bytes, rows = encoding.strips_shape
        inputs = [
            encoding.data.reshape(strips, row_bytes, rows, 1),
            np.array([0, 2, 1, 3], np.int32),
        ]
        packed = out.op(
            "TRANSPOSE", inputs, Tensor("int8", (strips, rows, row_bytes, 1)), version=2
        )
        padded, wanted = (strips * rows, row_bytes * len(places)), shape
    fields = out.op("CAST", [packed], packed.twin("float32"))
    if len(places) > 1:
        fields = out.arithmetic("MUL", fields, places)
        fields.shape = *packed.shape[:-1], len(places)
    if padded != wanted:
        fields = out.reshape(fields, Tensor("float32", padded))
        bounds = np.zeros(len(wanted), np.int32), np.array(wanted, np.int32)
        fields = out.op("SLICE", [fields, *bounds], Tensor("float32", wanted))
    if fields.shape != shape:
        fields = out.reshape(fields, Tensor("float32", shape))
    return _lowest_fields(out, fields, encoding.bits)


def _decode_rows(out: Emitter, lookup: Operator, encoding: Encoding) -> None:
    ids, y, width = lookup.input(lookup.code == "GATHER"), lookup.output, encoding.shape[1]

    def rows_of(array: Array) -> Tensor:
        rows = y.twin(array.dtype.name, (*y.shape[:-1], array.shape[1]))
        return _gather(out, array, ids, rows)

    stored = encoding.codes if encoding.values is None else pack_rows(encoding.codes, encoding.bits)
    packed = rows_of(stored)
    out.operators[-1].input(0).table_bits = 0 if encoding.values is None else encoding.bits
    numbers = out.op("CAST", [packed], packed.twin("float32"))
    if encoding.values is not None:
        if len(places := _places(encoding.bits)) > 1:
            columns = np.arange(width, dtype=np.int32) // len(places)
            numbers = _gather(out, numbers, columns, y.twin(), axis=len(y.shape) - 1)
            numbers = out.arithmetic("MUL", numbers, np.resize(places, width))
        indices = _lowest_fields(out, numbers, encoding.bits)
        if len(encoding.values) > 1:
            starts = rows_of(_starts(encoding.values)[:, None])
            indices = out.op("ADD", [indices, starts], indices.twin(), table("AddOptions"))
        numbers = _gather(out, encoding.values.ravel(), indices, y.twin())
    for code, part in (("SUB", encoding.zero), ("MUL", encoding.scale)):
        if part is not None:
            numbers = out.arithmetic(code, numbers, rows_of(part) if part.size > 1 else part.item())
    out.finish_in(y)


def _places(bits: int) -> Array:
    """What moves each field of a byte down to the units. A float holds all of them exactly."""
    return np.asarray(np.float32(0.5) ** np.arange(0, 8, bits, dtype=np.float32))


def _lowest_fields(out: Emitter, fields: Tensor, bits: int) -> Tensor:
    fields = out.op("FLOOR_MOD", [fields, np.float32(1 << bits)], fields.twin())
    return out.op("CAST", [fields], fields.twin("int32"))  # which drops the fraction


def _starts(values: Array) -> Array:
    return np.arange(0, values.size, values.shape[1], np.int32)


def _gather(
    out: Emitter, rows: Array | Tensor, indices: Array | Tensor, result: Tensor, axis: int = 0
) -> Tensor:
    version = 2 if result.dtype == "int8" else 1
    return out.op("GATHER", [rows, indices], result, table("GatherOptions", axis=axis), version)
