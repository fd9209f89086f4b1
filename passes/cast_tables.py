"""Store embedding tables in fewer bits, and widen only the rows that are looked up.

Before: Gather(float32 table, ids)
After:  Cast(Bitcast(Gather(the float16 bits as int16, ids)))
        Cast(Gather(int8 table, ids)) * Gather(a scale a row, ids)
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from lce_convert.flatbuffer import Encoding, Weight
from lce_convert.graph import (
    Array,
    Context,
    Graph,
    Log,
    Node,
    Pass,
    Skip,
    Value,
    evaluate,
    ops,
    row_scales,
)
from lce_convert.passes._selection import is_selected, require_one_of

Dtype = Literal["float16", "int8", "int4"]
_LARGEST = {"float16": 65504.0, "int8": 127.0, "int4": 7.0}
_BITS = {"float16": 16, "int8": 8, "int4": 4}
_CHUNK = 1 << 18  # elements at a time, so that a large table is never copied whole
HUGE_TABLE = 1 << 25  # values, from which no other pass should work on its floats
_BYTES_A_LOOKUP = 1024  # for the ops that widen the rows


@dataclass(frozen=True)
class CastTables(Pass):
    """Store embedding tables as float16, int8 or int4."""

    name = "cast_tables"
    lossy = True
    follows = ("fold_sparse",)

    dtype: Dtype = "float16"
    only: str = "*"
    min_size: int = 1024

    def __post_init__(self) -> None:
        require_one_of("dtype", self.dtype, get_args(Dtype))

    @classmethod
    def candidates(cls, weight: Weight) -> Iterable[Pass]:
        dtypes = get_args(Dtype)[: None if weight.tensor.size >= HUGE_TABLE else 1]
        return [cls(dtype) for dtype in dtypes if weight.is_table]

    @classmethod
    def advice(cls, weight: Weight, exact_saving: int) -> int:
        if exact_saving or not weight.is_table:
            return 0
        return weight.tensor.nbytes // 2 - _BYTES_A_LOOKUP // 4 * len(weight.uses)

    def preview(self, weight: Weight, rows: Array) -> Encoding | None:
        try:
            return encode(rows, self.dtype)[0]
        except Skip:
            return None

    def run(self, graph: Graph, context: Context) -> None:
        self.cast_all(graph, context)

    def cast_all(self, graph: Graph, log: Log, *, quietly: bool = False) -> None:
        """Cast the chosen tables. Unless `quietly`, say why any other stays as it is."""
        tables = (node.inputs[0] for node in graph.nodes() if _is_lookup(graph, node))
        for table in dict.fromkeys(tables):
            layer = next(user.layer for user in table.users if _is_lookup(graph, user))
            try:
                if is_selected(layer, self.only):
                    self._cast(graph, table, layer, log)
            except Skip as reason:
                if not quietly:
                    log.declined(layer, str(reason))

    def _cast(self, graph: Graph, table: Value, layer: str, log: Log) -> None:
        lookups = list(table.users)
        if not all(_is_lookup(graph, user) and user.inputs[0] is table for user in lookups):
            raise Skip("the table is also used whole, so a second copy would make the file grow")
        array = evaluate(graph, table)
        if array.size < max(self.min_size, 1):
            raise Skip(f"the table has {array.size} values, fewer than min_size")
        encoding, error = encode(array, self.dtype)
        codes = _as_stored(encoding)
        size = codes.nbytes + (0 if encoding.scale is None else encoding.scale.nbytes)
        if size + _BYTES_A_LOOKUP * len(lookups) >= array.nbytes:
            raise Skip("the table is too small to gain")
        stored = ops.sealed(graph, codes, 0 if encoding.bits == 8 else encoding.bits)
        stored_scales = None if encoding.scale is None else ops.sealed(graph, encoding.scale)
        for lookup in lookups:
            ids = lookup.inputs[1]
            rows = self._widen(graph, ops.gather(graph, stored, ids), array.shape[-1])
            if stored_scales is not None:
                rows = ops.build(graph, "Mul", rows, ops.gather(graph, stored_scales, ids))
            graph.replace(lookup.output, rows)
        log.changed("cast table")
        log.approximated(layer, array.nbytes, size, error)

    def _widen(self, graph: Graph, codes: Value, width: int) -> Value:
        if self.dtype == "float16":  # GATHER takes no float16
            codes = ops.build(graph, "Bitcast", codes, type="float16")
        rows = ops.cast(graph, codes, "float32")
        if self.dtype != "int4":
            return rows
        high = ops.build(graph, "Floor", ops.affine(graph, rows, 1 / 16, 0))
        low = ops.build(graph, "Sub", rows, ops.affine(graph, high, 16, 0))
        if width % 2:
            high = ops.gather(
                graph, high, np.arange(width // 2, dtype=np.int32), len(high.dims) - 1
            )
        return ops.affine(graph, ops.concat(graph, [low, high] if width > 1 else [low]), 1, -8)


def encode(table: Array, dtype: Dtype) -> tuple[Encoding, float]:
    """The table in this type, with a scale for each row if it needs one, and the relative error."""
    if dtype == "int4" and table.ndim != 2:
        raise Skip("int4 needs a table of two dimensions")
    largest = max(float(table.max()), -float(table.min()))
    if not np.isfinite(largest):
        raise Skip("the table holds an infinity")
    # Scaled by row, float16 neither overflows nor loses a table of tiny values.
    is_scaled = dtype != "float16" or not 1e-3 < largest <= _LARGEST[dtype]
    codes: Array = np.empty(table.shape, np.float16 if dtype == "float16" else np.int8)
    scales = np.ones((len(table),) + (1,) * (table.ndim - 1), np.float32)
    squared_error = squared = 0.0
    step = max(1, _CHUNK // table[0].size)
    for part in (slice(start, start + step) for start in range(0, len(table), step)):
        rows = table[part]
        if is_scaled:
            scales[part] = row_scales(rows, _LARGEST[dtype])
        places = rows / scales[part]
        codes[part] = places if dtype == "float16" else np.rint(places)
        squared_error += float(np.square(codes[part] * scales[part] - rows, dtype=np.float64).sum())
        squared += float(np.square(rows, dtype=np.float64).sum())
    encoding = Encoding(table.shape, codes, scales if is_scaled else None, bits=_BITS[dtype])
    return encoding, (squared_error / (squared or 1)) ** 0.5


def _as_stored(table: Encoding) -> Array:
    """The codes in a type that LiteRT looks up. In int4, a row's first half is the low bits."""
    if table.bits != 4:
        return table.codes.view(np.int16) if table.bits == 16 else table.codes
    nibbles = table.codes.view(np.uint8) + np.uint8(8)
    if nibbles.shape[1] % 2:
        nibbles = np.pad(nibbles, ((0, 0), (0, 1)))
    low, high = np.split(nibbles, 2, axis=1)
    return np.asarray(low | high << 4)


def _is_lookup(graph: Graph, node: Node) -> bool:
    if node.op != "GatherV2" or node.is_constant or node.attrs.get("batch_dims"):
        return False
    table, _, axis = node.inputs
    is_table = table.is_constant and table.dtype == "float32" and len(table.dims) > 1
    return is_table and axis.is_constant and evaluate(graph, axis) == 0
