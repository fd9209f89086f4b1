"""The dense form of the lists that sparse ops work on.

`tf.sparse.from_dense(x)` lists the places where a mask is true, and x's values there. Whatever is
then done to such a list can be done to the whole grid instead, carrying the mask along.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lce_convert.graph import (
    Array,
    Graph,
    Node,
    Skip,
    Value,
    broadcast_constant,
    evaluate,
    ops,
    traits,
    walk,
)

Shape = tuple[int | None, ...]
_WITH_A_DENSE_TENSOR = {
    "SparseDenseCwiseAdd": "AddV2",
    "SparseDenseCwiseMul": "Mul",
    "SparseDenseCwiseDiv": "RealDiv",
}
_UNKNOWN_SIZE = 10_007  # stands in for a dynamic batch while a shape is worked out


@dataclass(frozen=True)
class Entries:
    """The list `dense[mask]`, kept as its whole grid and its mask."""

    dense: Value
    mask: Value
    is_zero_elsewhere: bool = False
    # The Unique op that has shortened the list, until it is gathered back.
    unique: Node | None = None

    @property
    def element(self) -> Shape:
        return self.dense.dims[len(self.mask.dims) :]


class Densifier:
    """Builds the dense form of sparse lists, and raises `Skip` where there is none."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._known: dict[Value, Entries] = {}

    def places(self, indices: Value) -> Value:
        """The mask whose true places these indices list."""
        node = indices.node
        if node.op == "Where" and node.inputs[0].dtype == "bool" and node.inputs[0].dims:
            if None not in node.inputs[0].dims[1:]:
                return node.inputs[0]
        if node.op == "SparseReorder":
            earlier, order = self._before_transposing(node.inputs[0])
            mask = self.places(earlier)
            return ops.transpose(self.graph, mask, order) if order else mask
        is_reshape = node.op == "SparseReshape"
        if is_reshape and self.sizes(node.inputs[1]) == self.places(node.inputs[0]).dims:
            return ops.reshape(self.graph, self.places(node.inputs[0]), self._reshaped(node))
        if node.op == "SparseFillEmptyRows":
            return self._filled(node).mask
        if keep := self._filter(indices):
            mask = self.places(node.inputs[0])
            return self._both(mask, self._kept(keep))
        raise Skip(f"its indices come from {node.op}, not from tf.sparse.from_dense")

    def entries(self, value: Value) -> Entries:
        if value not in self._known:
            self._known[value] = self._densify(value)
        return self._known[value]

    def at(self, mask: Value, found: Entries) -> Entries:
        """The entries on the grid of these places, where both masks hold."""
        if found.unique:
            raise Skip("it works on the unique ids only")
        both = self._both(mask, found.mask)
        dense = ops.reshape(self.graph, found.dense, (*mask.dims, *found.element))
        return Entries(dense, both, found.is_zero_elsewhere and both is found.mask)

    def filled_with(self, found: Entries, filler: Any = 0) -> Value:
        """The whole grid, with `filler` wherever there is no entry."""
        if found.is_zero_elsewhere and not isinstance(filler, Value) and filler == 0:
            return found.dense
        mask = ops.reshape(self.graph, found.mask, (*found.mask.dims, *(1,) * len(found.element)))
        value = (
            filler if isinstance(filler, Value) else self.graph.constant(filler, found.dense.dtype)
        )
        # Selecting, unlike multiplying, also hides a NaN under the mask.
        return ops.build(self.graph, "SelectV2", mask, found.dense, value)

    def looked_up(self, table: Value, ids: Value) -> Entries:
        """The entries of `table[ids]`, where the ids are a list or positions in the table's."""
        if ids.op == "Unique" and ids.index == 1 and self._is_list(table):
            rows = self.entries(table)
            if rows.unique is ids.node:
                return replace(rows, unique=None)
        if self._is_list(table):
            raise Skip("it picks from a sparse list by position")
        found = self.entries(ids)
        return Entries(
            ops.gather(self.graph, table, self.filled_with(found)), found.mask, unique=found.unique
        )

    def empty_rows(self, fill: Node) -> Value:
        mask = self.at(self.places(fill.inputs[0]), self.entries(fill.inputs[1])).mask
        if len(mask.dims) != 2 or self.sizes(fill.inputs[2]) != mask.dims:
            raise Skip("its sparse tensor is not the matrix that it was made from")
        return ops.build(
            self.graph, "LogicalNot", ops.build(self.graph, "Any", mask, 1, keep_dims=True)
        )

    def sizes(self, shape: Value) -> Shape:
        """The contents of a shape tensor."""
        given: dict[Value, Any] = {}
        for value in walk([shape], lambda v: [] if v in given else v.node.inputs):
            if value.op == "Shape" and not self._is_list(value.node.inputs[0]):
                dims = value.node.inputs[0].dims
                given[value] = np.array([n or _UNKNOWN_SIZE for n in dims], value.dtype)
            elif value.op == "SparseReshape" and value.index == 1:
                given[value] = np.array([n or _UNKNOWN_SIZE for n in self._reshaped(value.node)])
            elif not (value.node.inputs or value.is_constant):
                raise Skip("its shape depends on the input")
        sizes = evaluate(self.graph, shape, given).tolist()
        is_dynamic = any((dims % _UNKNOWN_SIZE == 0).any() for dims in given.values())
        return tuple(None if n % _UNKNOWN_SIZE == 0 and is_dynamic else n for n in sizes)

    def _reshaped(self, reshape: Node) -> Shape:
        """The new shape of a SparseReshape, with its -1 worked out."""
        old, new = (self.sizes(shape) for shape in reshape.inputs[1:])
        rest = fixed_size(old) // max(1, abs(fixed_size(new)))
        is_open = None in old and None not in new
        return tuple((None if is_open else rest) if size == -1 else size for size in new)

    def _before_transposing(self, indices: Value) -> tuple[Value, list[int]]:
        """The indices before a `tf.sparse.transpose`, and its order, which is empty without one."""
        # That function permutes the columns of the indices, and then sorts them.
        if indices.op != "Transpose" or not self._is_row_gather(indices.node.inputs[0]):
            return indices, []
        columns, order = indices.node.inputs[0].node.inputs[:2]
        if columns.op != "Transpose" or not order.is_constant:
            return indices, []
        flips = (v.node.inputs[1] for v in (indices, columns))
        are_flipped = all(v.is_constant and evaluate(self.graph, v)[0] for v in flips)
        axes = evaluate(self.graph, order).tolist()
        if not are_flipped or sorted(axes) != list(range(columns.dims[0] or 0)):
            return indices, []
        return columns.node.inputs[0], axes

    def _densify(self, value: Value) -> Entries:
        node, graph = value.node, self.graph
        if node.op == "GatherNd":
            dense = node.inputs[0]
            mask = self.places(node.inputs[1])
            if dense.dims[: len(mask.dims)] == mask.dims:
                return Entries(dense, mask, self._marks_nonzeros(mask, dense))
        elif node.op == "SparseReorder":
            earlier, order = self._before_transposing(node.inputs[0])
            if not order:
                return self.entries(node.inputs[1])
            found = self.at(self.places(earlier), self.entries(node.inputs[1]))
            dense, mask = (ops.transpose(graph, v, order) for v in (found.dense, found.mask))
            return Entries(dense, mask)
        elif node.op in _WITH_A_DENSE_TENSOR and value.dtype == "float32":
            found = self.at(self.places(node.inputs[0]), self.entries(node.inputs[1]))
            dense = ops.build(graph, _WITH_A_DENSE_TENSOR[node.op], found.dense, node.inputs[3])
            if dense.dims == found.mask.dims == self.sizes(node.inputs[2]):
                return Entries(dense, found.mask)
        elif node.op in ("OnesLike", "Fill") and len(value.dims) == 1:
            like = node.inputs[0].node.inputs[0] if node.inputs[0].op == "Shape" else node.inputs[0]
            if (filler := broadcast_constant(graph, value)) is not None and self._is_list(like):
                found = self.entries(like)
                return replace(self._spread(found.mask, filler), unique=found.unique)
        elif node.op == "StridedSlice" and (column := column_of(graph, value)):
            mask = self.places(column[0])
            axis = column[1]
            if size := mask.dims[axis]:
                positions = np.arange(size, dtype=value.dtype)
                return self._spread(mask, positions.reshape(-1, *(1,) * len(mask.dims[axis + 1 :])))
        elif node.op == "SparseFillEmptyRows" and value.index == 1:
            return self._filled(node)
        elif node.op == "Unique" and value.index == 0:
            return replace(self.entries(node.inputs[0]), unique=node)
        elif keep := self._filter(value):
            if not self._is_list(keep):  # tf.boolean_mask
                return Entries(node.inputs[0], keep)
            return self.at(self._kept(keep), self.entries(node.inputs[0]))
        elif self._is_row_gather(value):
            return self.looked_up(*node.inputs[:2])
        elif node.op == "Cast":
            found = self.entries(node.inputs[0])
            return replace(found, dense=ops.cast(graph, found.dense, value.dtype))
        elif node.op in traits.RESHAPES and value.dims and None not in value.dims[1:]:
            found = self.entries(node.inputs[0])
            if fixed_size(found.element) == fixed_size(value.dims[1:]):
                return replace(
                    found, dense=ops.reshape(graph, found.dense, found.mask.dims + value.dims[1:])
                )
        elif node.op == "Sum" and node.inputs[1].is_constant:
            found = self.entries(node.inputs[0])
            axes = evaluate(graph, node.inputs[1]) % (1 + len(found.element))
            if axes.all():
                shifted = np.asarray(axes + len(found.mask.dims) - 1, np.int32)
                total = ops.build(
                    graph, "Sum", found.dense, shifted, keep_dims=node.attrs.get("keep_dims", False)
                )
                return replace(found, dense=total)
        elif node.op in traits.ELEMENTWISE or (
            node.op in ("FloorMod", "FloorDiv") and node.inputs[1].is_constant  # never a masked 0
        ):
            return self._elementwise(value)
        raise Skip(f"there is no dense form for its {node.op}")

    def _spread(self, mask: Value, values: Array) -> Entries:
        dense = ops.build(self.graph, "SelectV2", mask, values, np.zeros((), values.dtype))
        return Entries(dense, mask, is_zero_elsewhere=True)

    def _elementwise(self, value: Value) -> Entries:
        constants = [broadcast_constant(self.graph, operand) for operand in value.node.inputs]
        varying = [v for v, c in zip(value.node.inputs, constants, strict=True) if c is None]
        lists = list(filter(self._is_list, varying))
        found = [self.entries(operand) for operand in lists]
        others = [v for v in varying if v not in lists]
        ranks = [len(v.dims) + 1 if v.shape is not None else math.inf for v in others]
        ranks += [c.ndim + 1 for c in constants if c is not None]
        kinds = {(len(f.element), f.unique) for f in found}
        if len(kinds) != 1 or max(ranks, default=0) > len(value.dims):
            raise Skip(f"its {value.op} pairs a sparse list with something else")
        mask = found[0].mask
        for other in found[1:]:
            mask = self._both(mask, other.mask)
        operands = [
            ops.reshape(self.graph, self.entries(v).dense, mask.dims + self.entries(v).element)
            if v in lists
            else (v if c is None else self.graph.constant(c, v.dtype))
            for v, c in zip(value.node.inputs, constants, strict=True)
        ]
        dense = ops.build(self.graph, "SelectV2" if value.op == "Select" else value.op, *operands)
        return Entries(dense, mask, unique=found[0].unique)

    def _filled(self, fill: Node) -> Entries:
        """The entries after a SparseFillEmptyRows, which fills each empty row's first column."""
        if fill.outputs[1] not in self._known:
            found = self.at(self.places(fill.inputs[0]), self.entries(fill.inputs[1]))
            first = np.arange(found.mask.dims[-1] or 0) == 0
            added = ops.build(self.graph, "LogicalAnd", self.empty_rows(fill), first)
            mask = ops.build(self.graph, "LogicalOr", found.mask, added)
            self._known[fill.outputs[1]] = Entries(self.filled_with(found, fill.inputs[3]), mask)
        return self._known[fill.outputs[1]]

    def _filter(self, value: Value) -> Value | None:
        """The list of booleans by which `tf.sparse.retain` has shortened this one."""
        positions = value.node.inputs[1] if self._is_row_gather(value) else None
        if positions is None or positions.op not in traits.RESHAPES:
            return None
        where = positions.node.inputs[0]
        is_filter = where.op == "Where" and len(where.node.inputs[0].dims) == 1
        return where.node.inputs[0] if is_filter else None

    def _kept(self, keep: Value) -> Value:
        found = self.entries(keep)
        return self._both(found.mask, self.at(found.mask, found).dense)

    def _both(self, mask: Value, other: Value) -> Value:
        if mask is other:
            return mask
        if not _possible_sizes(mask) & _possible_sizes(other):
            raise Skip("its sparse tensors have different shapes")
        return ops.build(self.graph, "LogicalAnd", mask, ops.reshape(self.graph, other, mask.dims))

    def _is_row_gather(self, value: Value) -> bool:
        if value.op != "GatherV2" or value.node.attrs.get("batch_dims"):
            return False
        axis = value.node.inputs[2]
        return axis.is_constant and evaluate(self.graph, axis) == 0

    def _is_list(self, value: Value) -> bool:
        """Whether a value's length depends on how many entries there are."""

        def sources(v: Value) -> list[Value]:
            inputs = v.node.inputs if v.shape is None or v.dims[:1] == (None,) else []
            is_ones_like = inputs and v.op == "Fill" and inputs[0].op == "Shape"
            return [*inputs, *inputs[0].node.inputs] if is_ones_like else inputs

        return any(v.op == "Where" for v in walk([value], sources))

    def _marks_nonzeros(self, mask: Value, dense: Value) -> bool:
        if mask.op != "NotEqual" or mask.node.inputs[0] is not dense:
            return False
        zero = broadcast_constant(self.graph, mask.node.inputs[1])
        return zero is not None and dense.dtype != "string" and not zero.any()


def column_of(graph: Graph, indices: Value) -> tuple[Value, int] | None:
    """The matrix and k, if the indices are `matrix[:, k]`."""
    picked = ops.behind(indices, "Cast")
    if picked.op != "StridedSlice" or not all(v.is_constant for v in picked.node.inputs[1:]):
        return None
    matrix = picked.node.inputs[0]
    attrs = picked.node.attrs
    is_open = (attrs.get("end_mask", 0) | attrs.get("ellipsis_mask", 0)) & 1
    if len(matrix.dims) != 2 or not matrix.dims[1] or not is_open:
        return None
    trial = np.arange(64 * matrix.dims[1], dtype=matrix.dtype).reshape(64, -1)
    result = evaluate(graph, picked, {matrix: trial})
    matches = (k for k, column in enumerate(trial.T) if np.array_equal(result, column))
    return next(((matrix, k) for k in matches), None)


def fixed_size(shape: Shape) -> int:
    """The number of elements, leaving out a dynamic batch."""
    return math.prod(filter(None, shape))


def _possible_sizes(value: Value) -> set[int]:
    """A value's sizes without its dynamic batch, which a reshape may have merged with others."""
    is_derived = value.op in (*traits.RESHAPES, "LogicalAnd") and None in value.dims
    earlier = _possible_sizes(value.node.inputs[0]) if is_derived else set()
    return {fixed_size(value.dims), *earlier}
