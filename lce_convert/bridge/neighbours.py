"""Keep MLIR from folding a norm into the Dense layers that follow it.

A factor for each input would take a quantized kernel off its few levels. Factors of very
different sizes would leave inputs and weights that no later rounding suits. And where the norm has
other readers, it must be computed in any case.

Before: MatMul(x * factors + shifts, kernel)
After:  MatMul(x * sealed factors + sealed shifts, kernel)
"""

from collections.abc import Iterator

from lce_convert.common import traits
from lce_convert.common.disparity import are_unlike
from lce_convert.flatbuffer.finder import find_encodings
from lce_convert.graph import Graph, Node, Pass, Value, op, ops, rule, walk

_PRODUCTS = traits.PRODUCTS | {"BatchMatMul"}
_LINEAR = traits.AFFINE - traits.BATCH_NORMS
_SAMPLED_UNITS = 64


class SealNeighbours(Pass):
    name = "seal_neighbours"

    @rule(op("Mul", "RealDiv"))
    def seal_factors(self, graph: Graph, root: Value) -> None:
        factors = list(filter(_is_vector, root.node.inputs))
        if root.dtype != "float32" or not factors:
            return
        if _follows_a_layer(root.node):
            return  # the layer before takes it, as a scale for each of its channels
        chain = list(walk([root.node], _linear_users))
        users = [user for node in chain for user in node.output.users]
        layers = [user for user in users if user.op in _PRODUCTS and user.inputs[1].op == "Const"]
        is_shared = len(users) > len(chain)
        if layers and (
            is_shared
            or any(are_unlike(x.node.attrs["value"].flat) for x in factors)
            or any(map(_has_quantized_kernel, layers))
        ):
            for node in chain:
                _seal_vectors(graph, node)


def _is_vector(value: Value) -> bool:
    return value.op == "Const" and value.dtype == "float32" and value.node.attrs["value"].size > 1


def _is_linear(node: Node) -> bool:
    """Whether it is arithmetic with a constant."""
    return node.op in _LINEAR and any(x.op == "Const" for x in node.inputs)


def _follows_a_layer(node: Node) -> bool:
    while _is_linear(node):
        node = next((x for x in node.inputs if x.op != "Const"), node.inputs[0]).node
    return node.op in traits.WEIGHTED


def _linear_users(node: Node) -> Iterator[Node]:
    """The readers through which MLIR can move a factor."""
    return (user for user in node.output.users if user.op in traits.RESHAPES or _is_linear(user))


def _has_quantized_kernel(layer: Node) -> bool:
    kernel = layer.inputs[1].node.attrs["value"]
    is_transposed = layer.attrs.get("transpose_b") or layer.attrs.get("adj_y")
    kernel = kernel.reshape(-1, kernel.shape[-1])
    rows = (kernel if is_transposed else kernel.T)[:_SAMPLED_UNITS]
    return rows.size > 0 and any(each.nbytes < rows.nbytes / 2 for each in find_encodings(rows))


def _seal_vectors(graph: Graph, node: Node) -> None:
    for index, x in enumerate(node.inputs):
        if _is_vector(x):
            graph.set_input(node, index, ops.sealed(graph, x.node.attrs["value"]))
