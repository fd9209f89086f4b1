"""Give a product of signs with a binary kernel one spelling: MatMul(signs, kernel).

Before: MatMul(w, x)                                    Einsum("abc,dec->abde", x, w)
After:  Transpose(MatMul(Transpose(x), Transpose(w)))   Reshape(MatMul(Reshape(x), w as a matrix))
"""

import string
from dataclasses import dataclass

from lce_convert.common import traits
from lce_convert.common.arrays import element_count
from lce_convert.common.grids import FEW_STEPS, MOST_STEPS
from lce_convert.graph import Capture, Graph, Pass, Value, op, ops, rule
from lce_convert.graph.levels import ladder
from lce_convert.targets.lowering.layouts import is_sized
from lce_convert.targets.lowering.weights import low_bit_kernel

_A, _B = Capture("a"), Capture("b")


@dataclass(frozen=True)
class CanonicalizeProducts(Pass):
    name = "canonicalize_products"
    most_steps: int = FEW_STEPS

    @rule(op(*traits.PRODUCTS)(_A, _B))
    def untranspose(self, graph: Graph, root: Value, a: Value, b: Value) -> Value | None:
        attrs = root.node.attrs
        flip_a = attrs.get("transpose_a") or attrs.get("adj_x")
        flip_b = attrs.get("transpose_b") or attrs.get("adj_y")
        if not (a.is_constant or flip_a):
            return None
        left, right = "ki" if flip_a else "ik", "jk" if flip_b else "kj"
        left, right = ("..." * (len(v.dims) > 2) + axes for v, axes in ((a, left), (b, right)))
        return _contract(graph, root, f"{left},{right}->...ij", self.most_steps)

    @rule(op.Einsum(_A, _B))
    def spell_out_einsum(self, graph: Graph, root: Value) -> Value | None:
        return _contract(graph, root, root.node.attrs["equation"], self.most_steps)


class ScaleAfterwards(Pass):
    """`(codes / scale) @ w` is `(codes @ w) / scale`, if each token has one scale, as in BitNet."""

    name = "scale_afterwards"

    @rule(op(*traits.PRODUCTS, "Conv2D")(Capture("x"), Capture("w")))
    def move_scale(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        scaled, attrs = ops.behind(x, "Reshape"), root.node.attrs
        is_plain = not (attrs.get("transpose_a") or attrs.get("adj_x")) and len(w.dims) == (
            4 if root.op == "Conv2D" else 2
        )
        if scaled.op not in ("Mul", "RealDiv") or not is_plain or not is_sized(x):
            return None
        orders = [scaled.node.inputs] + [scaled.node.inputs[::-1]] * (scaled.op == "Mul")
        for codes, scale in orders:
            summed = scale.dims[1:] if root.op == "Conv2D" else scale.dims[-1:]
            if (
                scale.is_constant
                or scale.shape is None
                or set(summed) - {1}
                or codes.shape != scaled.shape
            ):
                continue
            is_by_row = scale.dims == (*scaled.dims[:-1], 1) and x.dims[-1] == scaled.dims[-1]
            if (x is scaled or is_by_row or not scale.dims) and ladder(graph, codes, MOST_STEPS):
                transposed = bool(attrs.get("transpose_b") or attrs.get("adj_y"))
                if not low_bit_kernel(graph, w, MOST_STEPS, transposed=transposed):
                    return None
                by_row = ops.reshape(graph, scale, (*x.dims[:-1], 1)) if is_by_row else scale
                product = ops.like(graph, root, ops.reshape(graph, codes, x.dims))
                return ops.build(graph, scaled.op, product, by_row)
        return None


def _contract(graph: Graph, root: Value, equation: str, most_steps: int) -> Value | None:
    values = [*root.node.inputs, root]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    terms = equation.replace("->", ",").split(",")
    axes = [_lettered(term, len(v.dims), spare) for term, v in zip(terms, values, strict=True)]
    order = (1, 0) if values[0].is_constant else (0, 1)
    (x, of_x), (w, of_w) = ((values[i], axes[i]) for i in order)
    has_sizes = all(v.shape is not None for v in values) and x.dims.count(None) <= 1
    if x.is_constant or not w.is_constant or not has_sizes or not ladder(graph, x, most_steps):
        return None
    summed = [axis for axis in of_x if axis in of_w]
    rows, units = ([axis for axis in term if axis not in summed] for term in (of_x, of_w))
    has_diagonal = any(len(set(term)) < len(term) for term in axes)
    if has_diagonal or not summed or sorted(axes[2]) != sorted(rows + units):
        return None
    sizes = dict(zip(of_x, x.dims, strict=True))
    if any(sizes.setdefault(axis, n) != n for axis, n in zip(of_w, w.dims, strict=True)):
        return None  # it broadcasts

    def matrix(value: Value, term: str, *groups: list[str]) -> Value:
        arranged = ops.transpose(graph, value, [term.index(a) for group in groups for a in group])
        shape = tuple(element_count(tuple(sizes[axis] for axis in group)) for group in groups)
        return ops.reshape(graph, arranged, shape)

    kernel = matrix(w, of_w, summed, units)
    if low_bit_kernel(graph, kernel, most_steps) is None:
        return None
    y = ops.build(graph, "MatMul", matrix(x, of_x, rows, summed), kernel)
    y = ops.reshape(graph, y, tuple(sizes[axis] for axis in rows + units))
    return ops.transpose(graph, y, [(rows + units).index(axis) for axis in axes[2]])


def _lettered(term: str, rank: int, spare: str) -> str:
    """With a letter for each axis that an ellipsis stands for."""
    return term.replace("...", spare[: max(0, rank - len(term) + 3)][::-1])
