"""Emit each layer on signs as a float convolution, which every runtime has."""

import numpy as np

from lce_convert.common.arrays import Array, compact
from lce_convert.flatbuffer import Editor, Emitter, Operator, Tensor, edit, lce, pseudo_ops
from lce_convert.targets.low_bit import NO_PADS, LowBit


@edit(pseudo_ops.LOW_BIT)
def emit_in_floats(at: Editor, op: Operator) -> None:
    layer: LowBit = op.options
    bias = layer.by_unit(layer.bias)
    if layer.is_threshold:
        _sums(at, layer, op.input(0), op.output, bias)
    else:  # in the kernel, a scale would break exact ties
        sums = _sums(at, layer, op.input(0), op.output, np.zeros(layer.units))
        scale_and_shift(at, sums, layer.by_unit(layer.multiplier), bias)
    at.finish_in(op.output)


def scale_and_shift(out: Emitter, y: Tensor, scale: Array, bias: Array) -> Tensor:
    if (scale != 1).any():
        y = out.arithmetic("MUL", y, compact(scale))
    return out.arithmetic("ADD", y, compact(bias)) if bias.any() else y


def _sums(out: Emitter, layer: LowBit, x: Tensor, like: Tensor, bias: Array) -> Tensor:
    kernel, padding = layer.kernel.codes.astype(np.float32), lce.VALID
    if layer.is_same_at_any_size or (layer.pad_value == 0 and layer.pads != NO_PADS):
        padding = lce.SAME
        if layer.pad_value == 1:  # shifted, the ones become the op's own zeros
            x, bias = out.arithmetic("ADD", x, -1), bias + kernel.sum(axis=(1, 2, 3))
    elif layer.pads != NO_PADS:
        pads = np.array([(0, 0), *layer.pads, (0, 0)], np.int32)
        padded = x.twin(shape=tuple((x.shape + pads.sum(axis=1)).tolist()))
        x = out.op("PADV2", [x, pads, np.float32(1)], padded)
    inputs, version = [x, kernel, bias.astype(np.float32)], 6 if layer.groups > 1 else 1
    return out.op("CONV_2D", inputs, like.twin(), layer.conv_options(padding), version)
