"""Make LiteRT's ops of some layers ourselves, so that their kernels never meet MLIR.

It would turn a quantized kernel into floats, and takes seconds for each 50 MB of a float one.

Before: Relu(BatchNorm(MatMul(x, w)))
After:  FULLY_CONNECTED(x), which holds its kernel, its bias and its activation
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lce_convert.common import traits
from lce_convert.flatbuffer import Editor, Operator, Tensor, lce, table
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.model import Arithmetic
from lce_convert.graph import (
    Array,
    Capture,
    Graph,
    Node,
    Pass,
    Value,
    evaluate,
    monotone,
    op,
    ops,
    rule,
)

LAYERS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
ROUNDS_ITS_INPUT = "_rounds_its_input"  # an attribute of a layer whose source does so in each call
LARGE = 1 << 20  # bytes


@dataclass(frozen=True, eq=False)
class _Layer:
    kernel: Encoding  # as a matrix with a row for each unit; floats are their own codes
    shape: tuple[int, ...]  # of the kernel in the file
    options: dict[str, int]
    bias: Array | None = None
    arithmetic: Arithmetic = Arithmetic.AS_ROUNDED

    @property
    def activation(self) -> int:
        return self.options.get("fusedActivationFunction", lce.NO_ACTIVATION)


class FoldsIntoLayers(Pass):
    """A stage that gives our own layers what MLIR would have folded into them."""

    @rule(op(*traits.AFFINE))
    def fold_affine(self, graph: Graph, root: Value) -> Value | None:
        is_fed = any(map(_open_layer, root.node.inputs))
        link = monotone.as_monotone(graph, root) if is_fed else None
        if link is None or len(link.shape) > 1 or not (y := _open_layer(link.operand)):
            return None
        layer, (slope, offset) = y.node.attrs["layer"], link.slope_and_offset()
        if (kernel := _scaled(layer.kernel, slope)) is None:
            return None
        bias = (np.zeros(kernel.shape[0]) if layer.bias is None else layer.bias) * slope + offset
        if layer.bias is None and not bias.any():
            bias = None
        return _changed(graph, root, y, replace(layer, kernel=kernel, bias=bias))

    @rule(op("Relu", "Relu6")(Capture("x")))
    def fold_activation(self, graph: Graph, root: Value, x: Value) -> Value | None:
        if not (y := _open_layer(x)) or y.op == "TRANSPOSE_CONV":
            return None
        layer, activation = y.node.attrs["layer"], lce.RELU if root.op == "Relu" else lce.RELU6
        options = layer.options | {"fusedActivationFunction": activation}
        return _changed(graph, root, y, replace(layer, options=options))


class BypassLargeDense(FoldsIntoLayers):
    name = "bypass_large_dense"

    @rule(op.MatMul(Capture("x"), op.Const.named("w")))
    def take_dense(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        kernel: Array = w.node.attrs["value"]
        if not _is_plain_dense(root) or kernel.nbytes < LARGE or w.is_shared:
            return None
        rows = kernel if root.node.attrs.get("transpose_b") else kernel.T
        layer = _Layer(Encoding(rows.shape, rows, bits=32), rows.shape, {})
        return _node(graph, "FULLY_CONNECTED", root, [x], layer)


class BypassQuantizedLayers(FoldsIntoLayers):
    """Take the layers whose kernels have the codes that the source states."""

    name = "bypass_quantized_layers"

    @rule(op.MatMul(Capture("x"), Capture("w")))
    def take_dense(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        order = (0, 1) if root.node.attrs.get("transpose_b") else (1, 0)
        kernel = _stated_kernel(graph, w, order) if _is_plain_dense(root) else None
        if kernel is None:
            return None
        return _node(graph, "FULLY_CONNECTED", root, [x], _Layer(kernel, kernel.shape, {}))

    @rule(op.Conv2D(Capture("x"), Capture("w")))
    def take_convolution(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        if (kernel := _stated_kernel(graph, w, (3, 0, 1, 2))) is None:
            return None
        layer = _Layer(kernel, (kernel.shape[0], *_sizes(w)[:3]), _window_of(root))
        return _node(graph, "CONV_2D", root, [x], layer)

    @rule(op.DepthwiseConv2dNative(Capture("x"), Capture("w")))
    def take_depthwise(self, graph: Graph, root: Value, x: Value, w: Value) -> Value | None:
        kernel = _stated_kernel(graph, w, (2, 3, 0, 1), unit_axes=2)
        if kernel is None or kernel.block:
            return None
        options = _window_of(root) | {"depthMultiplier": _sizes(w)[3]}
        layer = _Layer(kernel, (1, *_sizes(w)[:2], kernel.shape[0]), options)
        return _node(graph, "DEPTHWISE_CONV_2D", root, [x], layer)

    @rule(op.Conv2DBackpropInput(Capture("sizes"), Capture("w"), Capture("x")))
    def take_transposed(
        self, graph: Graph, root: Value, sizes: Value, w: Value, x: Value
    ) -> Value | None:
        if (kernel := _stated_kernel(graph, w, (2, 0, 1, 3))) is None:
            return None
        (height, width, units, channels), window = _sizes(w), _window_of(root)
        options = {name: window[name] for name in ("padding", "strideH", "strideW")}
        layer = _Layer(kernel, (units, height, width, channels), options)
        return _node(graph, "TRANSPOSE_CONV", root, [x, sizes], layer)


def emit_layer(at: Editor, node: Node, stand_in: Operator) -> None:
    """Emit the op of one of these layers, for the op that has crossed MLIR in its place."""
    layer: _Layer = node.attrs["layer"]
    x, kernel = stand_in.input(0), Tensor("float32", layer.shape)
    if layer.kernel.bits == 32:
        kernel.set_array(layer.kernel.data)
    else:
        kernel.set_encoding(layer.kernel.laid_out(layer.shape, 3 * (node.op in traits.UNITS_LAST)))
    bias = None if layer.bias is None else layer.bias.astype(np.float32)
    if bias is None and node.op != "FULLY_CONNECTED":
        bias = np.zeros(layer.kernel.shape[0], np.float32)
    inputs: list[Any] = [x, kernel, bias]
    version = 1
    if node.op == "TRANSPOSE_CONV":
        inputs, version = [stand_in.input(1), kernel, x, bias], 3
    elif bias is None or (node.op == "CONV_2D" and x.shape[-1] != layer.shape[-1]):
        version = 6
    elif node.op == "DEPTHWISE_CONV_2D":
        version = 2
    kind = node.op.title().replace("_", "") + "Options"
    at.op(node.op, inputs, stand_in.output, table(kind, **layer.options), version)
    at.operators[-1].arithmetic = layer.arithmetic


def _node(graph: Graph, code: str, like: Value, inputs: list[Value], layer: _Layer) -> Value:
    if like.node.attrs.get(ROUNDS_ITS_INPUT):
        layer = replace(layer, arithmetic=Arithmetic.HYBRID)
    return graph.node(code, inputs, {"layer": layer}, [("float32", like.shape)]).output


def _changed(graph: Graph, root: Value, y: Value, layer: _Layer) -> Value:
    """The layer with other settings, in the shape of the value that it replaces."""
    twin = ops.like(graph, y)
    twin.node.attrs["layer"] = layer
    return ops.reshape(graph, twin, root.dims)


def _open_layer(value: Value) -> Value | None:
    """The layer that this is the result of, if nothing else reads that and it has no activation."""
    y = value.node.inputs[0] if value.op == "Reshape" and not value.is_shared else value
    is_alike = y is value or (y.dims[-1:] == value.dims[-1:] and value.dims.count(None) < 2)
    if y.op not in LAYERS or y.is_shared or not is_alike:
        return None
    return None if y.node.attrs["layer"].activation else y


def _scaled(kernel: Encoding, factors: Array) -> Encoding | None:
    """The kernel with each row multiplied, or None if its scales cannot take that."""
    column = factors.astype(np.float32).reshape(-1, 1)
    if (column == 1).all():
        return kernel
    if kernel.bits == 32:
        return replace(kernel, data=kernel.data * column)
    if (column <= 0).any():
        return None
    if kernel.block:
        return replace(
            kernel, scale=(kernel.scales.reshape(kernel.shape[0], -1) * column).reshape(-1, 1)
        )
    return replace(kernel, scale=kernel.scales * column)


def _stated_kernel(
    graph: Graph, w: Value, order: tuple[int, ...], unit_axes: int = 1
) -> Encoding | None:
    """A kernel as a matrix, if it only rearranges a constant whose codes the source states.

    In this order of its axes, the first `unit_axes` count its units.
    """
    constant = ops.behind(w, *traits.PICKS) if w.is_constant else w
    if (stated := constant.node.attrs.get("encoding")) is None or constant.op != "Const":
        return None

    def as_rows(part: Array) -> Array:
        spread = np.broadcast_to(part.astype(np.float32), stated.shape)
        moved = (spread if w is constant else evaluate(graph, w, {constant: spread})).transpose(
            order
        )
        return moved.reshape(np.prod(moved.shape[:unit_axes]), -1)

    scale, zero = (
        x.ravel() if x.size == 1 else as_rows(x) for x in (stated.scales, stated.zero_points)
    )
    try:
        numbers = as_rows(stated.codes).astype(np.int8)
        return Encoding.of_numbers(numbers, scale, zero, stated.bits)
    except ValueError:  # its scales go by the input's channels
        return None


def _is_plain_dense(product: Value) -> bool:
    is_flipped = product.node.attrs.get("transpose_a")
    return product.dtype == "float32" and len(product.dims) == 2 and not is_flipped


def _window_of(conv: Value) -> dict[str, int]:
    attrs = conv.node.attrs
    (_, down, across, _), rates = attrs["strides"], attrs.get("dilations", [1] * 4)
    return {
        "padding": {"SAME": lce.SAME, "VALID": lce.VALID}[attrs["padding"]],
        "strideH": down,
        "strideW": across,
        "dilationHFactor": rates[1],
        "dilationWFactor": rates[2],
    }


def _sizes(constant: Value) -> list[int]:
    return [size or 0 for size in constant.dims]
