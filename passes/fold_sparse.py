"""Compute with dense, builtin ops what was written with sparse tensors.

Before: SparseSegmentMean(table, GatherNd(ids, Where(ids != 0)), rows)
After:  Sum(Select(ids != 0, Gather(table, ids), 0), axis=1) / count

A constant sparse matrix stays a list of its entries, where that is smaller.
"""

import math
from dataclasses import dataclass

import numpy as np

from lce_convert.graph import (
    Array,
    Capture,
    Constant,
    Context,
    Graph,
    Pass,
    Scalar,
    Skip,
    Value,
    broadcast_constant,
    evaluate,
    op,
    ops,
    rule,
    traits,
)
from lce_convert.passes._entries import Densifier, Entries, column_of, fixed_size
from lce_convert.passes._shards import merged_lookup

_INDICES, _VALUES, _SHAPE = Capture("indices"), Capture("values"), Capture("shape")
_PRODUCT = op("MatMul", "BatchMatMulV2")
_MADE_DENSE = op.SparseToDense(
    Constant("indices"), Constant("shape"), _VALUES, Scalar("default")
).named("matrix")
_BYTES_AN_ENTRY = 12  # a row, a column and a value


@dataclass(frozen=True)
class FoldSparse(Pass):
    """Replace sparse tensors that were made from dense ones by dense, builtin ops."""

    name = "fold_sparse"

    def run(self, graph: Graph, context: Context) -> None:
        super().run(graph, context)
        for node in graph.nodes():
            rows = node.inputs[1] if node.op == "SegmentSum" else None
            if rows and not rows.is_constant and _indices_behind(graph, rows):
                context.warn(
                    f"The sparse lookup in {node.layer!r} was not folded, so the file fails on an "
                    "empty row. --explain says why."
                )

    @rule(op("NotEqual", "Equal")(Capture("x"), Capture("zeros")))
    def drop_zeros(self, graph: Graph, root: Value, x: Value, zeros: Value) -> Value | None:
        """Compare with a scalar where `from_dense` uses zeros as large as its input."""
        if x.is_constant or not zeros.dims or x.shape != root.shape:
            return None
        scalar = broadcast_constant(graph, zeros)
        is_scalar = scalar is not None and not scalar.ndim
        return ops.like(graph, root, x, graph.constant(scalar)) if is_scalar else None

    @rule(op("DynamicStitch", "ParallelDynamicStitch"))
    def merge_shards(self, graph: Graph, root: Value) -> Value | None:
        return merged_lookup(graph, root)

    @rule(op.SparseToDense(_INDICES, _SHAPE, _VALUES, Capture("default")))
    def fold_round_trip(
        self, graph: Graph, root: Value, indices: Value, shape: Value, values: Value, default: Value
    ) -> Value | None:
        if root.is_constant or indices.is_constant:
            return None
        dense = Densifier(graph)
        is_zero = default.is_constant and default.dtype != "string" and not evaluate(graph, default)
        return dense.filled_with(
            _sparse_tensor(dense, indices, values, shape), 0 if is_zero else default
        )

    @rule(op.SparseReduceSum(_INDICES, _VALUES, _SHAPE, Constant("axes")))
    def fold_sum(
        self, graph: Graph, root: Value, indices: Value, values: Value, shape: Value, axes: Array
    ) -> Value | None:
        if root.is_constant:
            return None
        dense = Densifier(graph)
        matrix = dense.filled_with(_sparse_tensor(dense, indices, values, shape))
        return ops.build(
            graph, "Sum", matrix, axes, keep_dims=root.node.attrs.get("keep_dims", False)
        )

    @rule(op.SparseTensorDenseMatMul(_INDICES, _VALUES, _SHAPE, Capture("b")))
    def fold_product(
        self, graph: Graph, root: Value, indices: Value, values: Value, shape: Value, b: Value
    ) -> Value | None:
        if root.is_constant:
            return None
        flip_a, flip_b = (root.node.attrs.get(f"adjoint_{side}", False) for side in "ab")
        if indices.is_constant and shape.is_constant:
            return _constant_product(
                graph, evaluate(graph, indices), values, evaluate(graph, shape), b, flip_a, flip_b
            )
        dense = Densifier(graph)
        a = dense.filled_with(_sparse_tensor(dense, indices, values, shape))
        return ops.build(graph, "MatMul", a, b, transpose_a=flip_a, transpose_b=flip_b)

    @rule(_PRODUCT(_MADE_DENSE, Capture("x")), _PRODUCT(Capture("x"), _MADE_DENSE))
    def keep_sparse(
        self, graph: Graph, root: Value, matrix: Value, indices: Array, shape: Array, x: Value
    ) -> Value | None:
        """Keep a constant `a` as a list in `to_dense(a) @ x` and in `x @ to_dense(a)`."""
        _, _, values, default = matrix.node.inputs
        is_listed = len(values.dims) == 1 and len(shape) == 2 and _is_worth_listing(indices, shape)
        is_sized = len(x.dims) >= 2 and x.dims.count(None) <= 1 and None not in x.dims[1:]
        if x.is_constant or not is_listed or not is_sized or evaluate(graph, default):
            return None
        attrs = root.node.attrs
        flips_left = bool(attrs.get("transpose_a") or attrs.get("adj_x"))
        flips_right = bool(attrs.get("transpose_b") or attrs.get("adj_y"))
        rank = len(x.dims)
        if root.node.inputs[0] is matrix:
            flips_matrix = flips_left
            summed = rank - 1 if flips_right else rank - 2
            result = rank - 2
        else:
            flips_matrix = not flips_right
            summed = rank - 2 if flips_left else rank - 1
            result = rank - 1
        # Bring the axis that is summed to the front, and every other one into the columns.
        moved = ops.transpose(graph, x, [summed, *(a for a in range(rank) if a != summed)])
        others = moved.dims[1:]
        width = None if None in others else fixed_size(others)
        columns = ops.reshape(graph, moved, (moved.dims[0], width))
        y = _constant_product(graph, indices, values, shape, columns, flips_matrix)
        y = ops.reshape(graph, y, (y.dims[0], *others))
        return ops.transpose(graph, y, [*range(1, result + 1), 0, *range(result + 1, rank)])

    @rule(op.SegmentSum(Capture("data"), Capture("rows")))
    def fold_weighted_lookup(self, graph: Graph, data: Value, rows: Value) -> Value | None:
        if _indices_behind(graph, rows) is None or rows.is_constant:
            return None
        dense = Densifier(graph)
        return _row_sums(dense, _by_row(dense, rows, dense.entries(data)))

    @rule(op(*traits.SPARSE_LOOKUPS)(Capture("table"), Capture("ids"), Capture("rows")))
    def fold_lookup(
        self, graph: Graph, root: Value, table: Value, ids: Value, rows: Value
    ) -> Value | None:
        if root.is_constant:
            return None
        if rows.is_constant:
            counts = np.bincount(evaluate(graph, rows))
            total = _add_up(
                graph, ops.gather(graph, table, ids), evaluate(graph, rows), len(counts)
            )
            count = graph.constant(counts, table.dtype)
        else:
            dense = Densifier(graph)
            found = _by_row(dense, rows, dense.looked_up(table, ids))
            total = _row_sums(dense, found)
            count = ops.build(graph, "Sum", ops.cast(graph, found.mask, table.dtype), 1)
        return _combined(graph, root.op, total, count)

    @rule(
        op(*(f"{name}WithNumSegments" for name in traits.SPARSE_LOOKUPS))(
            Capture("table"), Capture("ids"), Capture("rows"), Capture("size")
        )
    )
    def fold_counted_lookup(
        self, graph: Graph, root: Value, table: Value, ids: Value, rows: Value, size: Value
    ) -> Value | None:
        """Fold a lookup with a count of segments, as in TFRA's FieldWiseEmbedding."""
        if root.is_constant or table.dtype != "float32":
            return None
        segments = ops.cast(graph, rows, "int32"), ops.cast(graph, size, "int32")
        ones = ops.build(graph, "OnesLike", ops.cast(graph, rows, table.dtype))
        total, count = (
            ops.build(graph, "UnsortedSegmentSum", terms, *segments)
            for terms in (ops.gather(graph, table, ids), ones)
        )
        return _combined(graph, root.op.removesuffix("WithNumSegments"), total, count)

    @rule(op.Select(op.Tile(op.Reshape(Capture("empty"))), Scalar("filler"), Capture("y")))
    def fold_empty_rows(self, graph: Graph, empty: Value, filler: float, y: Value) -> Value | None:
        """Fold the Select with which `safe_embedding_lookup_sparse` zeroes rows without ids."""
        if empty.op != "SparseFillEmptyRows" or empty.index != 2 or len(y.dims) != 2:
            return None
        if empty.is_constant:
            is_empty = graph.constant(evaluate(graph, empty)[:, None])
        elif y.op in ("SegmentSum", *traits.SPARSE_LOOKUPS):
            return None  # the lookup itself was declined
        else:
            is_empty = Densifier(graph).empty_rows(empty.node)
        return ops.build(graph, "SelectV2", is_empty, graph.constant(filler, y.dtype), y)


def _combined(graph: Graph, kind: str, total: Value, count: Value) -> Value:
    if kind == "SparseSegmentSum":
        return total
    count = ops.build(graph, "Maximum", count, graph.constant(1, total.dtype))
    divisor = count if kind == "SparseSegmentMean" else ops.build(graph, "Sqrt", count)
    by_row = ops.reshape(graph, divisor, (*count.dims, *(1,) * (len(total.dims) - 1)))
    return ops.build(graph, "RealDiv", total, by_row)


def _sparse_tensor(dense: Densifier, indices: Value, values: Value, shape: Value) -> Entries:
    mask = dense.places(indices)
    if dense.sizes(shape) != mask.dims:
        raise Skip("its shape is not that of the dense tensor it was made from")
    return dense.at(mask, dense.entries(values))


def _indices_behind(graph: Graph, rows: Value) -> Value | None:
    """The indices of which this is `indices[:, 0]`."""
    indices, column = column_of(graph, rows) or (None, 0)
    return None if column else indices


def _by_row(dense: Densifier, rows: Value, found: Entries) -> Entries:
    indices = _indices_behind(dense.graph, rows)
    if indices is None:
        raise Skip("its segments are not the rows of a sparse tensor")
    mask = dense.places(indices)
    matrix = ops.reshape(dense.graph, mask, (mask.dims[0], fixed_size(mask.dims[1:])))
    return dense.at(matrix, found)


def _row_sums(dense: Densifier, found: Entries) -> Value:
    return ops.build(dense.graph, "Sum", dense.filled_with(found), 1)


def _is_worth_listing(indices: Array, shape: Array) -> bool:
    return bool(_BYTES_AN_ENTRY * len(indices) < 4 * math.prod(shape.tolist()))


def _constant_product(
    graph: Graph,
    indices: Array,
    values: Value,
    shape: Array,
    b: Value,
    flip_a: bool = False,
    flip_b: bool = False,
) -> Value:
    rows, columns = indices.T[::-1] if flip_a else indices.T
    size = (shape[::-1] if flip_a else shape).tolist()
    if values.is_constant and not (len(indices) and _is_worth_listing(indices, shape)):
        matrix = np.zeros(size, values.dtype)
        np.add.at(matrix, (rows, columns), evaluate(graph, values))
        return ops.build(graph, "MatMul", matrix, b, transpose_b=flip_b)
    picked = ops.gather(
        graph, ops.transpose(graph, b, [1, 0]) if flip_b else b, columns.astype(np.int32)
    )
    terms = ops.build(graph, "Mul", picked, ops.reshape(graph, values, (len(indices), 1)))
    return _add_up(graph, terms, rows, size[0])


def _add_up(graph: Graph, terms: Value, rows: Array, count: int) -> Value:
    return ops.build(graph, "UnsortedSegmentSum", terms, rows.astype(np.int32), int(count))
