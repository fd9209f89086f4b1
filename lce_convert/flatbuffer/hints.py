"""An entry of the metadata that says what a file's decoding ops stand for.

It has a row of int32 for each tensor. A palette's row names buffers, and holds only while its ops
read those. A table's row names none, and gives the bits of the numbers that its elements hold.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.walks import walk
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.model import Model, Operator, Tensor

NAME = "lce-convert encodings"


class _Row(NamedTuple):
    subgraph: int
    tensor: int
    bits: int
    axis: int = 0
    palettes: int = 0
    codes: int = 0
    values: int = 0
    scale: int = 0


def hint(subgraphs: Sequence[Mapping[Tensor, int]], buffer: Callable[[Array], int]) -> bytes:
    rows = []
    for number, indices in enumerate(subgraphs):
        for tensor, index in indices.items():
            if (given := tensor.encoding) and given.values is not None:
                parts = (
                    part for part in (given.data, given.values, given.scale) if part is not None
                )
                buffers = (buffer(part.ravel().view(np.uint8)) for part in parts)
                rows.append(
                    _Row(number, index, given.bits, given.axis, len(given.values), *buffers)
                )
            elif tensor.table_bits:
                rows.append(_Row(number, index, tensor.table_bits))
    return np.array(rows, "<i4").tobytes()


def follow(model: Model, tensors: list[list[Tensor]], buffers: list[Array | None]) -> None:
    """Give the tensors their encodings."""
    if NAME not in model.metadata:
        with contextlib.suppress(ValueError, IndexError):  # they only looked like our ops
            _migrate(model)
        return
    behind = _operands_behind(model)
    for fields in np.frombuffer(model.metadata.pop(NAME), "<i4").reshape(-1, len(_Row._fields)):
        row = _Row(*fields.tolist())
        with contextlib.suppress(ValueError, IndexError):  # another tool has rewritten the file
            tensor = tensors[row.subgraph][row.tensor]
            read = {id(t.data) for t in walk([tensor], lambda t: behind.get(t, ()))}
            if all(id(buffers[i]) in read for i in (row.codes, row.values, row.scale) if i):
                _apply(row, tensor, buffers)


def _operands_behind(model: Model) -> dict[Tensor, list[Tensor]]:
    """Those of each tensor's op. For a variable that is filled once, what fills it."""
    writers = {y: op for op in model.operators() for y in op.outputs}

    def variable(op: Operator) -> object:
        handle = writers.get(op.input(0))
        return handle and getattr(handle.options, "sharedName", None)

    once = model.called_by(op for op in model.operators() if op.code == "CALL_ONCE")
    fills = (op for graph in once for op in graph.operators if op.code == "ASSIGN_VARIABLE")
    kept = {variable(op): [op.input(1)] for op in fills}
    return {
        y: kept.get(variable(op), []) if op.code == "READ_VARIABLE" else list(op.operands)
        for y, op in writers.items()
    }


def _apply(row: _Row, tensor: Tensor, buffers: list[Array | None]) -> None:
    codes, values, scale = buffers[row.codes], buffers[row.values], buffers[row.scale]
    if codes is None or values is None:
        tensor.table_bits = row.bits * tensor.is_constant
    elif codes.size == -(-tensor.size * row.bits // 8) and not tensor.is_constant:
        palettes = values.view(tensor.dtype).reshape(row.palettes, -1)
        found = Encoding(tensor.shape, codes.view(np.int8), None, palettes, row.bits, row.axis)
        scales = None if scale is None else found.along_channels(scale.view(np.float32))
        tensor.encoding = replace(found, scale=scales)


def _migrate(model: Model) -> None:
    """Without a hint, as up to version 3 of the report, it is worked out from the ops."""
    if not any(op.code == "GATHER" for op in model.operators()):
        return
    writers = {t: op for subgraph in model.subgraphs for t, op in subgraph.writers().items()}
    readers = {x: op for op in model.operators() for x in op.operands}
    for op in model.operators():
        earlier = writers.get(op.operands[0]) if op.operands else None
        if op.code == "GATHER" and op.input(0).is_constant:
            op.output.encoding = _palette_behind(op, writers)
            op.input(0).table_bits = _table_bits(op, readers)
        elif op.code == "MUL" and earlier and earlier.code == "GATHER" and op.input(1).is_constant:
            if (found := op.input(0).encoding) and not op.options.fusedActivationFunction:
                op.output.encoding = replace(found, scale=op.input(1).array)
                op.input(0).encoding = None
    behind = _operands_behind(model)
    for op in (op for op in model.operators() if op.code == "READ_VARIABLE"):
        op.output.encoding = next((fill.encoding for fill in behind[op.output]), None)


def _palette_behind(lookup: Operator, writers: dict[Tensor, Operator]) -> Encoding | None:
    chain, tensor = {}, lookup.input(1)
    while (op := writers.get(tensor)) and op.operands and op.code != "GATHER":
        chain[op.code], tensor = op, op.input(0)
    if "FLOOR_MOD" not in chain or not tensor.is_constant or "int8" not in tensor.dtype:
        return None
    bits, shape = int(chain["FLOOR_MOD"].input(1).array).bit_length() - 1, lookup.output.shape
    starts = chain["ADD"].input(1).array if "ADD" in chain else np.zeros(1)
    values = lookup.input(0).array.reshape(starts.size, -1)
    return Encoding(
        shape, tensor.array.ravel().view(np.int8), None, values, bits, int(np.argmax(starts.shape))
    )


def _table_bits(lookup: Operator, readers: dict[Tensor, Operator]) -> int:
    dtype, layer = lookup.input(0).dtype, lookup.layer
    later = {op.code for op in readers.values() if op.layer == layer} if "int" in dtype else set()
    return 16 if "BITCAST" in later else 4 if dtype == "uint8" and "FLOOR" in later else 0
