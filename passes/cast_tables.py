"""Store embedding tables in fewer bits, and widen only the rows that are looked up.

Before: Gather(float32 table, ids)
After:  Cast(Bitcast(Gather(the float16 bits as int16, ids)))
        Cast(Gather(int8 table, ids)) * Gather(a scale a row, ids)
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from lce_convert.graph import Array, Graph, Log, Node, Pass, Skip, Value, evaluate, ops, row_scales
from lce_convert.passes._selection import is_selected, require_one_of

Dtype = Literal["float16", "int8", "int4"]
_LARGEST = {"float16": 65504.0, "int8": 127.0, "int4": 7.0}
_CHUNK = 1 << 18  # elements at a time, so that a large table is never copied whole
BYTES_A_LOOKUP = 1024  # for the ops that widen the rows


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

    def run(self, graph: Graph, log: Log) -> None:
        for table in dict.fromkeys(
            node.inputs[0] for node in graph.nodes() if _is_lookup(graph, node)
        ):
            layer = next(user.layer for user in table.users if _is_lookup(graph, user))
            try:
                if is_selected(layer, self.only):
                    self._cast(graph, table, layer, log)
            except Skip as reason:
                log.declined(layer, str(reason))

    def _cast(self, graph: Graph, table: Value, layer: str, log: Log) -> None:
        lookups = list(table.users)
        if not all(_is_lookup(graph, user) and user.inputs[0] is table for user in lookups):
            raise Skip("the table is also used whole, so a second copy would make the file grow")
        array = evaluate(graph, table)
        if array.size < max(self.min_size, 1):
            raise Skip(f"the table has {array.size} values, fewer than min_size")
        codes, scales, error = encode(array, self.dtype)
        size = codes.nbytes + (0 if scales is None else scales.nbytes)
        if size + BYTES_A_LOOKUP * len(lookups) >= array.nbytes:
            raise Skip("the table is too small to gain")
        stored = ops.sealed(graph, codes, {"float16": 16, "int4": 4}.get(self.dtype, 0))
        stored_scales = None if scales is None else ops.sealed(graph, scales)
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


def encode(table: Array, dtype: Dtype) -> tuple[Array, Array | None, float]:
    """The stored codes, a scale a row if they need one, and the relative error."""
    if dtype == "int4" and table.ndim != 2:
        raise Skip("int4 needs a table of two dimensions")
    largest = max(float(table.max()), -float(table.min()))
    if not np.isfinite(largest):
        raise Skip("the table holds an infinity")
    # Scaled by row, float16 neither overflows nor loses a table of tiny values.
    is_scaled = dtype != "float16" or not 1e-3 < largest <= _LARGEST[dtype]
    width = table.shape[-1]
    shape = (len(table), -(-width // 2)) if dtype == "int4" else table.shape
    codes = np.empty(shape, {"float16": np.int16, "int8": np.int8, "int4": np.uint8}[dtype])
    scales = np.ones((len(table),) + (1,) * (table.ndim - 1), np.float32) if is_scaled else None
    squared_error = squared = 0.0
    step = max(1, _CHUNK // table[0].size)
    for part in (slice(start, start + step) for start in range(0, len(table), step)):
        rows, scale = table[part], np.ones(1, np.float32)
        if scales is not None:
            scale = scales[part] = row_scales(rows, _LARGEST[dtype])
        if dtype == "float16":
            rounded = (rows / scale).astype(np.float16)
            codes[part] = rounded.view(np.int16)
        else:
            rounded = np.rint(rows / scale)
            codes[part] = _two_a_byte(rounded) if dtype == "int4" else rounded
        squared_error += float(np.square(rounded * scale - rows, dtype=np.float64).sum())
        squared += float(np.square(rows, dtype=np.float64).sum())
    return codes, scales, (squared_error / (squared or 1)) ** 0.5


def as_stored(table: Array, dtype: Dtype) -> tuple[Array, int]:
    """The values that lookups would return, and the bytes that the table would take."""
    codes, scales, _ = encode(table, dtype)
    size = codes.nbytes + (0 if scales is None else scales.nbytes)
    if dtype == "int4":
        codes = np.concatenate([codes % 16, codes // 16], axis=1)[:, : table.shape[1]] - np.float32(
            8
        )
    values = (codes.view(np.float16) if dtype == "float16" else codes).astype(np.float32)
    return values if scales is None else values * scales, size


def _two_a_byte(rows: Array) -> Array:
    """The first half of a row in the low four bits, and the second in the high."""
    low, high = np.split(np.pad(rows + 8, ((0, 0), (0, rows.shape[1] % 2))), 2, axis=1)
    return np.asarray(low + 16 * high)


def _is_lookup(graph: Graph, node: Node) -> bool:
    if node.op != "GatherV2" or node.is_constant or node.attrs.get("batch_dims"):
        return False
    table, _, axis = node.inputs
    is_table = table.is_constant and table.dtype == "float32" and len(table.dims) > 1
    return is_table and axis.is_constant and evaluate(graph, axis) == 0
