"""Emit the builtin ops that decode an encoding.

A table's rows are decoded as they are looked up. Any other weight is decoded once. The lookup is a
GATHER of plain integers, since EMBEDDING_LOOKUP with a scale for each row is wrong on LCE, and an
int4 GATHER is wrong under XNNPACK.
"""

import math
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.fields import group_of, pack_rows, spans_bytes
from lce_convert.flatbuffer.editing import Editor, apply, edit
from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.encoding import STRIP_HEIGHTS, Encoding
from lce_convert.flatbuffer.model import Model, Operator, Quantization, Subgraph, Tensor
from lce_convert.flatbuffer.schema import table
from lce_convert.flatbuffer.weights import Weight

# Upper bounds on what the ops and their tensors take in the file.
_DECODER_BYTES, _VARIABLE_BYTES, _READER_BYTES, _WIDENING_BYTES = 1100, 700, 250, 256
_SPANNING_BYTES, _BLOCK_BYTES = 900, 600  # more, for codes that span bytes, and for blocks
_ZERO_POINT_BYTES = 8
_MOST_AXES = 4  # that every op can broadcast, on LCE too
_MOST_PADDING = 0.04  # that strips may add


def encoded_constants(model: Model) -> list[Tensor]:
    return [t for graph in model.subgraphs for t in graph.tensors() if t.encoding and t.is_constant]


def palette_layers(model: Model) -> list[Operator]:
    """The ops that read a weight from a variable, which our kernels turn into a constant."""
    kept = {
        op.output for op in model.operators() if op.code == "READ_VARIABLE" and op.output.encoding
    }
    return [op for op in model.operators() if not kept.isdisjoint(op.operands)]


def needs_a_variable(weight: Weight, encoding: Encoding) -> bool:
    """Whether it is decoded into a variable, which XNNPACK takes only from our kernels."""
    return not (encoding.is_plain_int8 or _is_decoded_by_row(weight, encoding))


def bytes_in_file(weight: Weight, encoding: Encoding) -> int:
    stored, uses = encoding.stored_bytes, len(weight.uses)
    extras = []
    if encoding.values is not None and spans_bytes(encoding.bits):
        extras.append(_SPANNING_BYTES)
    if encoding.block:
        extras.append(_BLOCK_BYTES)
    decoder = _DECODER_BYTES + sum(extras)
    if _is_decoded_by_row(weight, encoding):
        by_column = 4 * (2 + len(extras)) * encoding.shape[1]
        return stored + by_column + (decoder + _READER_BYTES) * uses
    if encoding.is_plain_int8:
        return stored + _ZERO_POINT_BYTES * np.asarray(encoding.scale).size + _WIDENING_BYTES * uses
    return stored + decoder + _VARIABLE_BYTES + _READER_BYTES * len(weight.tensors)


def emit_decoders(model: Model) -> None:
    """Have ops write each encoded constant, just before its first reader."""
    for w in encoded_constants(model):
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
    """The encoding in strips, if our kernels could then read it in place."""
    is_dense = all(op.code == "FULLY_CONNECTED" and op.input(1) is w for op, w in weight.uses)
    values = encoding.values
    has_one_palette = values is not None and values.dtype == np.float32 and len(values) == 1
    is_in_nibbles = encoding.bits in (1, 2, 4) and encoding.gaps is None and not encoding.block
    if is_dense and has_one_palette and is_in_nibbles:
        for height in STRIP_HEIGHTS:
            padded = math.prod(replace(encoding, strip_height=height).strips_shape)
            if padded <= (1 + _MOST_PADDING) * encoding.data.size:
                return encoding.with_strips(height)
    return encoding


def _widen(out: Emitter, w: Tensor, encoding: Encoding) -> None:
    """Emit a DEQUANTIZE, which runs once, keeps XNNPACK, and needs no hint."""
    codes = Tensor.of(encoding.codes, Quantization.symmetric(encoding.scales, encoding.axis))
    out.op("DEQUANTIZE", [codes], w, version=5)
    w.encoding = None


def _handle(out: Emitter, name: str) -> Tensor:
    options = table("VarHandleOptions", container="", sharedName=name)
    return out.op("VAR_HANDLE", [], Tensor("resource", ()), options)


def decode(out: Emitter, like: Tensor, encoding: Encoding) -> Tensor:
    """Emit the ops that compute a whole weight. kernels/delegate/decoding_ops.c reads them."""
    result = replace(like, encoding=None, data=None)
    if encoding.block or len(like.shape) > _MOST_AXES:
        flat = encoding.with_blocks_as_rows() if encoding.block else encoding.with_three_axes()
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
        if part is not None:
            numbers = out.arithmetic(code, numbers, _as_floats(out, Tensor.of(part)))
    return numbers


def _unpacked(out: Emitter, encoding: Encoding, shape: tuple[int, ...]) -> Tensor:
    """Emit the ops that give each weight's index into its palette."""
    group_codes, group_bytes = group_of(encoding.bits)
    wanted: tuple[int, ...] = (math.prod(shape),)
    padded: tuple[int, ...] = (encoding.data.size // group_bytes * group_codes,)
    if spans_bytes(encoding.bits):
        groups = Tensor.of(encoding.data.view(np.uint8).reshape(-1, group_bytes))
        fields = _spanning_fields(out, groups, encoding.bits, group_codes)
    elif encoding.strip_height:
        strips, row_bytes, rows = encoding.strips_shape
        stored = encoding.data.reshape(strips, row_bytes, rows, 1)
        by_row = Tensor("int8", (strips, rows, row_bytes, 1))
        out.op("TRANSPOSE", [stored, np.array([0, 2, 1, 3], np.int32)], by_row, version=2)
        fields = _fields_of_bytes(out, by_row, encoding.bits)
        padded, wanted = (strips * rows, row_bytes * group_codes), shape
    else:
        fields = _fields_of_bytes(out, Tensor.of(encoding.data[:, None]), encoding.bits)
    if padded != wanted:
        fields = out.reshape(fields, Tensor(fields.dtype, padded))
        bounds = np.zeros(len(wanted), np.int32), np.array(wanted, np.int32)
        fields = out.op("SLICE", [fields, *bounds], Tensor(fields.dtype, wanted))
    if fields.shape != shape:
        fields = out.reshape(fields, Tensor(fields.dtype, shape))
    return _lowest_fields(out, fields, encoding.bits)


def _decode_rows(out: Emitter, lookup: Operator, encoding: Encoding) -> None:
    ids, y, (rows, width) = lookup.input(lookup.code == "GATHER"), lookup.output, encoding.shape

    def rows_of(array: Array) -> Tensor:
        return _gather(out, array, ids, y.twin(array.dtype.name, (*y.shape[:-1], array.shape[1])))

    def spread(part: Array) -> Tensor:
        """A scale or a zero point, as it broadcasts to the rows that are looked up."""
        if part.size == 1:
            return Tensor.of(np.asarray(part.item(), np.float32))
        own = _as_floats(out, rows_of(part.reshape(rows, -1)))
        return _columns(out, own, np.arange(width) // encoding.block) if encoding.block else own

    if encoding.values is None:
        numbers = _as_floats(out, rows_of(encoding.codes))
    else:
        packed = pack_rows(encoding.codes, encoding.bits)
        looked_up = rows_of(packed.view(np.uint8) if spans_bytes(encoding.bits) else packed)
        out.operators[-1].input(0).table_bits = encoding.bits
        indices = _indices_in_rows(out, looked_up, encoding.bits, width)
        if len(encoding.values) > 1:
            starts = rows_of(_starts(encoding.values)[:, None])
            indices = out.op("ADD", [indices, starts], indices.twin(), table("AddOptions"))
        numbers = _gather(out, encoding.values.ravel(), indices, y.twin())
    for code, part in (("SUB", encoding.zero), ("MUL", encoding.scale)):
        if part is not None:
            numbers = out.arithmetic(code, numbers, spread(part))
    out.finish_in(y)


def _indices_in_rows(out: Emitter, packed: Tensor, bits: int, width: int) -> Tensor:
    if spans_bytes(bits):
        return _lowest_fields(out, _spanning_fields(out, packed, bits, width), bits)
    fields = _as_floats(out, packed)
    if len(places := _places(bits)) > 1:
        fields = _columns(out, fields, np.arange(width) // len(places))
        fields = out.arithmetic("MUL", fields, np.resize(places, width))
    return _lowest_fields(out, fields, bits)


def _fields_of_bytes(out: Emitter, packed: Tensor, bits: int) -> Tensor:
    """Widen a last axis of one byte to a float for each field, with that field in its units."""
    fields = _as_floats(out, packed)
    if len(places := _places(bits)) > 1:
        fields = out.arithmetic("MUL", fields, places)
        fields.shape = *packed.shape[:-1], len(places)
    return fields


def _spanning_fields(out: Emitter, packed: Tensor, bits: int, count: int) -> Tensor:
    """Widen a last axis of bytes to an int32 for each field, with it in the lowest bits.

    These are integers since a delegate may compute floats in 16 bits, which do not hold two bytes.
    """
    first, shift = np.divmod(np.arange(count, dtype=np.int32) * bits, 8)
    stored = out.op("CAST", [packed], packed.twin("int32"))
    low = _columns(out, stored, first)
    high = _columns(out, stored, np.minimum(first + 1, packed.shape[-1] - 1))
    high = out.op("MUL", [high, np.int32(256)], high.twin(), table("MulOptions"))
    both = out.op("ADD", [high, low], high.twin(), table("AddOptions"))
    return out.op("FLOOR_DIV", [both, np.int32(1) << shift], both.twin())


def _places(bits: int) -> Array:
    """What moves each field of a byte down to the units. A float holds all of them exactly."""
    return np.asarray(np.float32(0.5) ** np.arange(0, 8, bits, dtype=np.float32))


def _lowest_fields(out: Emitter, fields: Tensor, bits: int) -> Tensor:
    fields = out.op("FLOOR_MOD", [fields, np.asarray(1 << bits, fields.dtype)], fields.twin())
    if fields.dtype == "int32":
        return fields
    return out.op("CAST", [fields], fields.twin("int32"))  # which drops the fraction


def _as_floats(out: Emitter, x: Tensor) -> Tensor:
    return x if x.dtype == "float32" else out.op("CAST", [x], x.twin("float32"))


def _columns(out: Emitter, x: Tensor, columns: Array) -> Tensor:
    result = x.twin(shape=(*x.shape[:-1], len(columns)))
    return _gather(out, x, columns.astype(np.int32), result, axis=len(x.shape) - 1)


def _starts(values: Array) -> Array:
    return np.arange(0, values.size, values.shape[1], np.int32)


def _gather(
    out: Emitter, rows: Array | Tensor, indices: Array | Tensor, result: Tensor, axis: int = 0
) -> Tensor:
    version = 2 if result.dtype == "int8" else 1
    return out.op("GATHER", [rows, indices], result, table("GatherOptions", axis=axis), version)
