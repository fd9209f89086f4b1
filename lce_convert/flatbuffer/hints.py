"""An entry of the metadata that says what a file's decoding ops stand for.

It has a row of int32 for each tensor, with the fields of `_Hint`. A palette's row names the
constants that its ops read, and holds only while those ops are as we wrote them. A table's row
names none, and gives the bits of the numbers that its elements hold. Our kernels read the rows too,
in kernels/delegate/hints.c.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.walks import walk
from lce_convert.flatbuffer.decoders import decode
from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.model import Model, Operator, Subgraph, Tensor
from lce_convert.flatbuffer.options import Watched

NAME = "lce-convert weights"
_ABSENT, _FIRST_HASH, _SAMPLES = -1, 2166136261, 64
_GROUP = 16


class _Hint(NamedTuple):
    subgraph: int
    tensor: int
    bits: int
    axis: int = 0  # of the channels, or else the length of a block, negated
    palettes: int = 0
    strip_groups: int = 0  # the height of its strips, in groups of rows
    holder: int = _ABSENT  # the subgraph that decodes it, and how many ops that has
    holder_ops: int = 0
    codes: int = _ABSENT  # these five are tensors of the holder
    values: int = _ABSENT
    scale: int = _ABSENT
    zero: int = _ABSENT
    gaps: int = _ABSENT
    variable: int = 0  # the hash of its name
    check: int = 0  # the same, continued over the four fields from `bits`, and the five tensors

    @property
    def parts(self) -> tuple[int, ...]:
        return self.codes, self.values, self.scale, self.zero, self.gaps


def hint(model: Model, indices: Mapping[Subgraph, Mapping[Tensor, int]]) -> bytes:
    rows, decoders = [], None
    for number, subgraph in enumerate(model.subgraphs):
        for tensor, index in indices[subgraph].items():
            if tensor.encoding:
                decoders = decoders or Decoders(model)
                rows += decoders.rows_for(_Hint(number, index, 0), tensor, tensor.encoding, indices)
            elif tensor.table_bits:
                rows.append(_Hint(number, index, tensor.table_bits))
    return np.array(rows, np.int64).astype("<u4").tobytes()


def follow(model: Model, tensors: list[list[Tensor]]) -> None:
    """Give the tensors their encodings."""
    if NAME not in model.metadata:
        with contextlib.suppress(ValueError, IndexError):  # they only looked like our ops
            _migrate(model)
        return
    decoders = Decoders(model)
    numbers, width = np.frombuffer(model.metadata.pop(NAME), "<i4"), len(_Hint._fields)
    if numbers.size % width:
        return
    for fields in numbers.reshape(-1, width):
        row = _Hint(*fields.tolist())
        with contextlib.suppress(ValueError, IndexError):  # another tool has rewritten the file
            tensor = tensors[row.subgraph][row.tensor]
            parts = [None if i == _ABSENT else tensors[row.holder][i] for i in row.parts]
            if not any(parts):
                tensor.table_bits = row.bits * tensor.is_constant
            elif {None, *decoders.constants_behind(tensor)}.issuperset(parts):
                if _checked(row, parts).check == row.check % (1 << 32):
                    encoding = _encoding(row, tensor, parts)
                    tensor.encoding = encoding if decoders.match(tensor, encoding) else None


class Decoders:
    """What each tensor is computed from. For a variable that is filled once, what fills it."""

    def __init__(self, model: Model) -> None:
        self.model, self.writers = model, {y: op for op in model.operators() for y in op.outputs}
        once = model.called_by(op for op in model.operators() if op.code == "CALL_ONCE")
        fills = (op for graph in once for op in graph.operators if op.code == "ASSIGN_VARIABLE")
        self.kept = {self.variable(op): [op.input(1)] for op in fills}

    def variable(self, op: Operator | None) -> bytes:
        handle = self.writers.get(op.input(0)) if op and op.code.endswith("_VARIABLE") else None
        name = handle and getattr(handle.options, "sharedName", None)
        return name.encode() if isinstance(name, str) else name or b""

    def behind(self, tensor: Tensor) -> list[Tensor]:
        if (op := self.writers.get(tensor)) is None:
            return []
        return self.kept.get(self.variable(op), []) if op.code == "READ_VARIABLE" else op.operands

    def constants_behind(self, tensor: Tensor) -> list[Tensor]:
        return [t for t in walk([tensor], self.behind) if t.is_constant]

    def match(self, tensor: Tensor, encoding: Encoding) -> bool:
        """Whether the ops behind the tensor are still those that we write for this encoding."""
        op = self.writers.get(tensor)
        (found,) = self.behind(tensor) if op and op.code == "READ_VARIABLE" else [tensor]
        ours = Emitter()
        expected = decode(ours, tensor, encoding)
        return self._is_alike(found, expected, {op.output: op for op in ours.operators})

    def _is_alike(self, found: Tensor, expected: Tensor, ours: Mapping[Tensor, Operator]) -> bool:
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            return False
        if expected.is_constant:
            return found.is_constant and np.array_equal(found.array, expected.array, equal_nan=True)
        op, own = self.writers.get(found), ours[expected]
        if not op or (op.code, len(op.operands)) != (own.code, len(own.operands)):
            return False
        options = Watched(op.options)
        if op.code == "GATHER" and getattr(options, "axis", 0) != own.options.axis:
            return False
        if options.unread():  # our others are all at their defaults
            return False
        return all(map(partial(self._is_alike, ours=ours), op.operands, own.operands))

    def rows_for(
        self,
        row: _Hint,
        tensor: Tensor,
        given: Encoding,
        indices: Mapping[Subgraph, Mapping[Tensor, int]],
    ) -> list[_Hint]:
        """The hint for a tensor, unless its ops no longer read what its encoding has."""
        constants = self.constants_behind(tensor)
        parts = [None if part is None else _holding(part, constants) for part in given.parts]
        if [part is None for part in parts] != [part is None for part in given.parts]:
            return []
        holder = next(graph for graph in indices if parts[0] in indices[graph])
        palettes = 1 if given.values is None else len(given.values)
        places = (indices[holder][part] if part else _ABSENT for part in parts)
        name = _mixed(_FIRST_HASH, self.variable(self.writers.get(tensor)))
        layout = given.bits, -given.block or given.axis, palettes, given.strip_height // _GROUP
        where = self.model.subgraphs.index(holder), len(holder.operators)
        return [_checked(_Hint._make((*row[:2], *layout, *where, *places, name, 0)), parts)]


def _holding(array: Array, constants: list[Tensor]) -> Tensor | None:
    wanted = array.ravel().view(np.uint8)
    return next((t for t in constants if np.array_equal(np.asarray(t.data), wanted)), None)


def _mixed(check: int, data: bytes | memoryview) -> int:
    """FNV-1a, of at most so many samples."""
    for byte in data[:: 1 + len(data) // (_SAMPLES + 1)]:
        check = (check ^ byte) * 16777619 % (1 << 32)
    return check


def _checked(row: _Hint, parts: Sequence[Tensor | None]) -> _Hint:
    layout = np.array([row.bits, row.axis, row.palettes, row.strip_groups], "<i4")
    check = _mixed(row.variable % (1 << 32), layout.tobytes())
    for part in filter(None, parts):
        check = _mixed(check, np.asarray(part.data).data)
    return row._replace(check=check)


def _encoding(row: _Hint, tensor: Tensor, parts: Sequence[Tensor | None]) -> Encoding:
    codes, values, scale, zero, gaps = (part.array.ravel() if part else None for part in parts)
    palettes = None if values is None else values.reshape(row.palettes, -1)
    axis, block = max(row.axis, 0), max(-row.axis, 0)
    if row.bits not in (*range(1, 9), 32) or (block and tensor.size % block):
        raise ValueError("it has no such layout")
    found = Encoding(tensor.shape, np.asarray(codes), None, palettes, row.bits, axis, block=block)
    channels = found.with_blocks_as_rows() if block else found
    scale, zero = (None if x is None else channels.along_channels(x) for x in (scale, zero))
    found = replace(
        found, scale=scale, zero=zero, gaps=gaps, strip_height=_GROUP * row.strip_groups
    )
    if not found.is_whole:
        raise ValueError("its codes do not fit its shape")
    return found


def _migrate(model: Model) -> None:
    """Work the encodings out from the ops of a file without hints, as up to report version 3."""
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
    decoders = Decoders(model)
    for op in (op for op in model.operators() if op.code == "READ_VARIABLE"):
        op.output.encoding = next((fill.encoding for fill in decoders.behind(op.output)), None)


def _palette_behind(lookup: Operator, writers: dict[Tensor, Operator]) -> Encoding | None:
    chain, tensor = {}, lookup.input(1)
    while (op := writers.get(tensor)) and op.operands and op.code != "GATHER":
        chain[op.code], tensor = op, op.input(0)
    is_known = "FLOOR_MOD" in chain and "TRANSPOSE" not in chain  # strips need their hint
    if not is_known or not tensor.is_constant or "int8" not in tensor.dtype:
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
