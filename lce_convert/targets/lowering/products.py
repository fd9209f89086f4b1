"""Give a product of signs with a binary kernel one spelling: MatMul(signs, kernel).

Before: MatMul(w, x)                                    Einsum("abc,dec->abde", x, w)
After:  Transpose(MatMul(Transpose(x), Transpose(w)))   Reshape(MatMul(Reshape(x), w as a matrix))
"""

from dataclasses import dataclass

from lce_convert.common import traits
from lce_convert.common.grids import FEW_STEPS, MOST_STEPS
from lce_convert.graph import Capture, Graph, Pass, Value, op, ops, rule
from lce_convert.graph.levels import ladder
from lce_convert.targets.lowering.contraction import contraction, transposes
from lce_convert.targets.lowering.layouts import is_sized
from lce_convert.targets.lowering.weights import low_bit_kernel

_A, _B = Capture("a"), Capture("b")


@dataclass(frozen=True)
class CanonicalizeProducts(Pass):
    name = "canonicalize_products"
    most_steps: int = FEW_STEPS

    @rule(op(*traits.PRODUCTS)(_A, _B))
    def untranspose(self, graph: Graph, root: Value, a: Value) -> Value | None:
        is_plain = not (a.is_constant or transposes(root)[0])
        return None if is_plain else _as_matmul(graph, root, self.most_steps)

    @rule(op.Einsum(_A, _B))
    def expand_einsum(self, graph: Graph, root: Value) -> Value | None:
        return _as_matmul(graph, root, self.most_steps)


class ScaleAfterwards(Pass):
    """`(codes / scale) @ w` is `(codes @ w) / scale`, if each token has one scale, as in BitNet."""

    name = "scale_afterwards"

    @rule(op(*traits.PRODUCTS, "Conv2D")(Capture("x"), Capture("w")))
    def move_scale(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        scaled, (flips_x, transposed) = ops.behind(x, "Reshape"), transposes(root)
        is_plain = not flips_x and len(w.dims) == (4 if root.op == "Conv2D" else 2)
        if scaled.op not in ("Mul", "RealDiv") or not is_plain or not is_sized(x):
            return None
        orders = [scaled.node.inputs] + ([scaled.node.inputs[::-1]] if scaled.op == "Mul" else [])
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
                if not low_bit_kernel(graph, w, MOST_STEPS, transposed=transposed):
                    return None
                by_row = ops.reshape(graph, scale, (*x.dims[:-1], 1)) if is_by_row else scale
                product = ops.like(graph, root, ops.reshape(graph, codes, x.dims))
                return ops.build(graph, scaled.op, product, by_row)
        return None


def _as_matmul(graph: Graph, root: Value, most_steps: int) -> Value | None:
    found = contraction(root, swapped=root.node.inputs[0].is_constant)
    if found is None or found.batch:
        return None
    (x, _), (w, _) = found.operands
    if x.is_constant or not w.is_constant or not ladder(graph, x, most_steps):
        return None
    kernel = found.arranged(graph, 1, found.summed, found.units)
    if low_bit_kernel(graph, kernel, most_steps) is None:
        return None
    rows = found.arranged(graph, 0, found.rows, found.summed)
    return found.restored(graph, ops.build(graph, "MatMul", rows, kernel))
