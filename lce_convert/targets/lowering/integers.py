"""Lower a low-bit layer to one that multiplies codes.

Before: LowBit(Round(Clip(x) / step) * step)
After:  IntegerConv(LceEncode(x)), and at last LceIntegerConv2d
"""

from dataclasses import replace

import numpy as np

from lce_convert.common.fields import pack_rows, signed_bits
from lce_convert.common.floats import is_short
from lce_convert.flatbuffer import lce
from lce_convert.graph import Graph, Value, ops
from lce_convert.targets.lowering.codes import codes_of
from lce_convert.targets.lowering.nodes import NO_PADS, LowBit, conv_of, shared_filter
from lce_convert.targets.target import Target

MOST_PRODUCTS = 2  # of planes, which are then faster; docs/benchmarks.md has both
_DEEPEST = 1 << 16  # weights of a unit, so that no sum overflows
_WIDEST = 1 << 14


def takes_integers(target: Target, layer: LowBit) -> bool:
    window, conv = layer.kernel.codes.shape[:3], layer.conv
    sizes = *window[:2], *conv.strides, *conv.dilations, *conv.pads[0], *conv.pads[1]
    fits = conv.groups == 1 and np.prod(window) <= _DEEPEST and max(sizes) <= _WIDEST
    is_faster = np.prod(layer.widths) > MOST_PRODUCTS
    return bool(target.multiplies_codes and is_faster and fits and _code_of_zero(layer) is not None)


def multiply_codes(graph: Graph, y: Value, x: Value, layer: LowBit) -> Value:
    """Lower a layer to codes. With x = unit * (codes - first) + rest, the rest joins the bias."""
    known, first = layer.levels, _code_of_zero(layer) or 0
    numbers, zero, scale = layer.kernel.signed()
    rows = np.ascontiguousarray(numbers.reshape(-1, len(zero)).T)
    unit = (known[-1] - known[0]) / (len(known) - 1)
    rest = np.round(known[first] / unit, 4)
    rest = rest if 2 * rest % 1 == 0 else known[first] / unit
    sums = rows.sum(axis=1) - zero * rows.shape[1]
    conv = replace(layer.conv, multiplier=unit * scale, bias=unit * scale * rest * sums)
    options = {
        "filter_bits": signed_bits(rows),
        "weight_bits": layer.kernel.bits,
        "input_steps": len(known) - 1,
        "input_zero": first,
    }
    for axis, side in enumerate(lce.SIDES):
        sizes = numbers.shape[axis], conv.strides[axis], conv.dilations[axis], *conv.pads[axis]
        options |= {f"{name}_{side}": n for name, n in zip(lce.WINDOW, sizes, strict=True)}
    inputs = [
        codes_of(graph, x, known),
        shared_filter(graph, pack_rows(rows, options["filter_bits"])),
    ]
    attrs = {"conv": conv, "options": options, "zero": zero}
    return graph.node("IntegerConv", inputs, attrs, [("float32", y.shape)]).output


def emit(graph: Graph, y: Value) -> Value:
    """A scale that rounds comes after the bias, so that a sum which cancels that gives zero."""
    conv, zero = conv_of(y), y.node.attrs["zero"]
    scale, bias = (np.zeros(len(zero)) + part for part in (conv.multiplier, conv.bias))
    bias_first = bool(scale.astype("f").all() and not is_short(scale).all())
    if bias_first:
        sums = bias / scale
        bias = np.where(np.abs(sums - np.rint(4 * sums) / 4) < 1e-9, np.rint(4 * sums) / 4, sums)
        bias_first = bool(np.abs(bias).max() < 1e30)
        bias = bias if bias_first else bias * scale
    parts = (scale, bias, zero) if zero.any() else (scale, bias)
    inputs = [*y.node.inputs, *(ops.sealed(graph, part.astype(np.float32)) for part in parts)]
    attrs = {"bias_first": bias_first, "fused_activation_function": conv.activation}
    types = [("float32", y.shape)]
    return graph.node(lce.INTEGER_CONV, inputs, y.node.attrs["options"] | attrs, types).output


def _code_of_zero(layer: LowBit) -> int | None:
    """The code of the padding, which must be a level, or else of the level nearest to 0."""
    is_padded = layer.conv.pads != NO_PADS
    distances = np.abs(np.array(layer.levels) - layer.conv.pad_value * is_padded)
    is_a_level = distances.min() <= 1e-4 * (layer.levels[1] - layer.levels[0])
    return int(distances.argmin()) if is_a_level or not is_padded else None
