"""Find the low-bit layers that stay float, and say why.

Where no proof says that an input has few values, its quantizer is run on noise. So a layer is
reported whatever that quantizer is made of.
"""

import math

import numpy as np

from lce_convert.common import traits
from lce_convert.common.diagnostics import Code
from lce_convert.graph import Array, Graph, Skip, Value, evaluate, monotone, ops, walk
from lce_convert.graph.levels import FEWEST, has_few_values, ladder, levels
from lce_convert.targets.lowering import planes
from lce_convert.targets.lowering.weights import has_few_weights, low_bit_kernel

_SPREADS = (0.1, 1, 1, 30)
_FEWEST_A_CHANNEL = 64
_PADDING = traits.PADS | {"SpaceToBatchND"}
_OPAQUE = traits.WEIGHTED | traits.LOOKUPS | traits.CALLS | traits.TF1_CONTROL
_OPAQUE |= {"LowBit", "TensorListGetItem", "TensorListStack"}


def why_float(graph: Graph, layer: Value) -> Skip | None:
    """Why a layer stays float, if its input has few values or was meant to."""
    x, w = ops.operand_and_kernel(layer)
    if (unpadded := ops.behind(x, *_PADDING)).is_constant:
        return None
    if known := ladder(graph, x if layer.op == "Conv2D" else unpadded):
        if not w.is_constant:
            return why_not_a_kernel(graph, layer)
        kernel = low_bit_kernel(graph, w)
        pays = kernel and planes.pay((len(known) - 1).bit_length(), kernel.level_bits)
        cause = f"there is no binary kernel for this {layer.op}"
        return Skip(cause, code=Code.NO_BINARY_KERNEL) if pays else None
    if reason := _what_is_in_the_way(graph, x):
        return reason if low_bit_kernel(graph, w) else None
    x = ops.behind(x, *_PADDING, *traits.LAYOUTS)
    if ladder(graph, x) or not has_few_weights(graph, layer):
        return None
    region = [v for v in walk([x], _operands) if not v.is_constant]
    if not _shows_few_values(graph, x, region):
        return None
    kinds = dict.fromkeys(v.op for v in region if v is x or not _is_source(v))
    return Skip(
        "its input shows few values, but they are not provably even steps of one tensor; "
        f"in the way are {', '.join(list(kinds)[:6])}",
        "write its quantizer with elementwise ops, or use ste_sign",
        Code.UNKNOWN_SPELLING,
    )


def why_not_a_kernel(graph: Graph, layer: Value) -> Skip:
    """Why a layer stays float whose input has few levels, and whose kernel has not."""
    _, w = ops.operand_and_kernel(layer)
    if not w.is_constant and ladder(graph, w):
        cause = "a product of two binarized activations is computed in float"
        return Skip(cause, "make both of them signs, and use --target delegate", Code.FLOAT_PRODUCT)
    if has_few_weights(graph, layer):
        return Skip("its kernel's few values are unevenly spaced", code=Code.TOO_MANY_LEVELS)
    return Skip("its input has few values, but its kernel has not")


def _what_is_in_the_way(graph: Graph, value: Value) -> Skip | None:
    """What keeps a layer from using the sign that lies before this value."""
    while value.op in traits.PICKS | _PADDING | traits.MONOTONE:
        if value.op == "Bsign":
            cause = "its input is scaled by channel, or padded unevenly, after the sign"
            return Skip(cause, code=Code.UNEVEN_INPUT)
        if monotone.find_step(graph, value):
            cure = "add fuse_bsign to the passes, or start their list with `default`"
            return Skip("its sign is not fused", cure, Code.UNFUSED_SIGN)
        operands = [v for v in value.node.inputs if not v.is_constant and v.dtype == "float32"]
        if value.op == "Mul" and len(operands) == 2 and any(levels(graph, v) for v in operands):
            cause = "its signs are scaled by a factor that depends on the input"
            return Skip(cause, code=Code.UNEVEN_INPUT)
        if len(operands) != 1:
            break
        value = operands[0]
    return None


def _is_source(value: Value) -> bool:
    node = value.node
    return not value.is_constant and (not node.inputs or node.is_stateful or node.op in _OPAQUE)


def _operands(value: Value) -> list[Value]:
    return [] if value.is_constant or _is_source(value) else value.node.inputs


def _shows_few_values(graph: Graph, x: Value, region: list[Value]) -> bool:
    sources, rng = list(filter(_is_source, region)), np.random.default_rng(0)
    if any(v.shape is None or v.dtype != "float32" for v in sources):
        return False
    results = []
    for spread in _SPREADS:
        given = {v: _stand_in(graph, v, spread, rng) for v in sources}
        try:
            results.append(evaluate(graph, x, given))
        except graph.kernels.errors:
            return False
        if not _is_coarse(results[-1]):
            return False
    return not all(np.allclose(y, results[0], atol=1e-4) for y in results)


def _stand_in(graph: Graph, source: Value, spread: float, rng: np.random.Generator) -> Array:
    shape = [size or 1 for size in source.dims]
    if source.op == "GatherV2" and source.node.inputs[0].is_constant:
        return rng.choice(evaluate(graph, source.node.inputs[0]).ravel(), shape)
    return spread * rng.standard_normal(shape, np.float32)


def _is_coarse(y: Array) -> bool:
    """Whether an array has few values, in all or in each channel."""
    rows = y.reshape(-1, *y.shape[-1:]).T
    by_channel = math.prod(rows.shape[1:]) >= _FEWEST_A_CHANNEL and all(map(has_few_values, rows))
    return by_channel or (y.size >= FEWEST and has_few_values(y[y != 0]) and has_few_values(y))
