"""Emit each low-bit layer as one of the custom ops of LCE and of our kernels.

Before: LowBit(bits)                      LowBit(codes)
After:  LceBconv2d(bits, packed filter)   LceIntegerConv2d(codes, packed filter)
"""

import numpy as np

from lce_convert.common.arrays import Array, pack_bits
from lce_convert.common.fields import pack_rows, signed_bits
from lce_convert.common.floats import is_short
from lce_convert.flatbuffer import lce
from lce_convert.graph import Capture, Graph, Pass, Value, op, ops, rule
from lce_convert.targets.low_bit import NO_PADS, LowBit
from lce_convert.targets.lowering.integers import code_of_zero
from lce_convert.targets.lowering.nodes import layer_of
from lce_convert.targets.ties import cancelling_sums

Operands = tuple[list[Array], dict[str, int]]  # an op's constants and its options
_LARGEST_BIAS = 1e30


class EmitCustomOps(Pass):
    name = "emit_custom_ops"

    @rule(op.LowBit(Capture("x")))
    def emit(self, graph: Graph, root: Value, x: Value) -> Value:
        layer = layer_of(root)
        if layer.reads_codes:
            code, (constants, options) = lce.INTEGER_CONV, _on_codes(layer)
        else:
            code, (constants, options) = lce.CONV, _on_bits(layer, root.dtype == "int32")
        inputs = [x, *(ops.sealed(graph, constant) for constant in constants)]
        return graph.node(code, inputs, options, [(root.dtype, root.shape)]).output


def _on_bits(layer: LowBit, writes_bits: bool) -> Operands:
    options = {
        "channels_in": layer.channels * layer.groups,
        "stride_height": layer.strides[0],
        "stride_width": layer.strides[1],
        "dilation_height_factor": layer.dilations[0],
        "dilation_width_factor": layer.dilations[1],
        "padding": lce.VALID if layer.pads == NO_PADS else lce.SAME,
        "pad_values": int(layer.pad_value),
        "fused_activation_function": layer.activation,
    }
    if layer.widths != (1, 1):  # for the report
        options["input_bits"], options["weight_bits"] = layer.widths
    packed, bias = pack_bits(layer.kernel.codes < 0), layer.by_unit(layer.bias)
    if writes_bits:  # a bit is set where depth - 2n + bias < 0, for n differing bits
        return [packed, np.floor((layer.depth + bias) / 2).astype(np.int32)], options
    return [packed, layer.by_unit(layer.multiplier).astype("f"), bias.astype("f")], options


def _on_codes(layer: LowBit) -> Operands:
    rows = layer.kernel.codes.reshape(layer.units, -1)
    options = {
        "filter_bits": signed_bits(rows),
        "weight_bits": layer.widths[1],
        "input_steps": len(layer.levels) - 1,
        "input_zero": code_of_zero(layer) or 0,
    }
    for axis, side in enumerate(lce.SIDES):
        sizes = layer.window[axis], layer.strides[axis], layer.dilations[axis], *layer.pads[axis]
        options |= {f"{name}_{side}": n for name, n in zip(lce.WINDOW, sizes, strict=True)}
    scale, bias = layer.by_unit(layer.multiplier), layer.by_unit(layer.bias)
    in_sums = _bias_before_the_scale(scale, bias)
    options["bias_first"] = in_sums is not None
    options["fused_activation_function"] = layer.activation
    floats = [scale, bias if in_sums is None else in_sums]
    if layer.kernel.zero_points.any():
        floats.append(layer.kernel.zero_points.ravel())
    return [pack_rows(rows, options["filter_bits"]), *(x.astype("f") for x in floats)], options


def _bias_before_the_scale(scale: Array, bias: Array) -> Array | None:
    """The bias in units of the sums, if the scale rounds. A sum that cancels it then gives zero."""
    if not scale.astype("f").all() or is_short(scale).all():
        return None
    sums = cancelling_sums(scale, bias)
    sums = np.where(np.isnan(sums), bias / scale, sums)
    return sums if np.abs(sums).max() < _LARGEST_BIAS else None
