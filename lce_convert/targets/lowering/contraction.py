"""A product of two tensors as a batch of products of matrices, however it is spelled."""

import string
from dataclasses import dataclass

from lce_convert.common.arrays import element_count
from lce_convert.graph import Graph, Value, ops


@dataclass(frozen=True)
class Contraction:
    """Axes are letters, as in `einsum`."""

    operands: tuple[tuple[Value, str], tuple[Value, str]]  # each with its axes
    result: str
    sizes: dict[str, int | None]
    batch: str  # the axes of both operands and the result
    rows: str  # of the first operand alone
    units: str  # of the second
    summed: str

    def arranged(self, graph: Graph, operand: int, *groups: str) -> Value:
        """An operand, with one axis for each group of its axes."""
        value, axes = self.operands[operand]
        ordered = ops.transpose(graph, value, [axes.index(axis) for axis in "".join(groups)])
        sizes = dict(zip(axes, value.dims, strict=True))
        shape = tuple(element_count(tuple(sizes[axis] for axis in group)) for group in groups)
        return ops.reshape(graph, ordered, shape)

    def restored(self, graph: Graph, matrices: Value) -> Value:
        """The result, from the products of rows and units."""
        axes = self.batch + self.rows + self.units
        spread = ops.reshape(graph, matrices, tuple(self.sizes[axis] for axis in axes))
        return ops.transpose(graph, spread, [axes.index(axis) for axis in self.result])


def contraction(product: Value, *, swapped: bool = False) -> Contraction | None:
    """A product as a contraction. None for a size in doubt, a diagonal, or a one-sided sum."""
    values, equation = [*product.node.inputs, product], _equation(product)
    if any(value.shape is None or value.dims.count(None) > 1 for value in values):
        return None
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    terms = equation.replace("->", ",").split(",")
    axes = [_lettered(term, len(v.dims), spare) for term, v in zip(terms, values, strict=True)]
    (a, of_a), (b, of_b) = ((values[i], axes[i]) for i in ((1, 0) if swapped else (0, 1)))
    both = [axis for axis in of_a if axis in of_b]
    batch, summed = ("".join(x for x in both if (x in axes[2]) == kept) for kept in (True, False))
    rows, units = ("".join(axis for axis in term if axis not in both) for term in (of_a, of_b))
    has_diagonal = any(len(set(term)) < len(term) for term in axes)
    if has_diagonal or not summed or sorted(axes[2]) != sorted(batch + rows + units):
        return None
    sizes, others = dict(zip(of_a, a.dims, strict=True)), dict(zip(of_b, b.dims, strict=True))
    if any(sizes[axis] is None or sizes[axis] != others[axis] for axis in summed):
        return None  # it may broadcast
    sizes = others | sizes | {axis: product.dims[axes[2].index(axis)] for axis in batch}
    return Contraction(((a, of_a), (b, of_b)), axes[2], sizes, batch, rows, units, summed)


def transposes(product: Value) -> tuple[bool, bool]:
    attrs = product.node.attrs
    first = attrs.get("transpose_a") or attrs.get("adj_x")
    return bool(first), bool(attrs.get("transpose_b") or attrs.get("adj_y"))


def _equation(product: Value) -> str:
    if product.op == "Einsum":
        return str(product.node.attrs["equation"])
    (a, b), (flips_a, flips_b) = product.node.inputs, transposes(product)
    left, right = "ki" if flips_a else "ik", "jk" if flips_b else "kj"
    left, right = (("..." if len(v.dims) > 2 else "") + axes for v, axes in ((a, left), (b, right)))
    return f"{left},{right}->...ij"


def _lettered(term: str, rank: int, spare: str) -> str:
    """A term of an equation, with a letter for each axis that an ellipsis stands for."""
    return term.replace("...", spare[: max(0, rank - len(term) + 3)][::-1])
