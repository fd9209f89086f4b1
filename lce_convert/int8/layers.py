"""Emit a layer that reads and writes int8."""

from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array, compact
from lce_convert.flatbuffer import Editor, Operator, Quantization, Tensor, lce, table
from lce_convert.flatbuffer.context import Capabilities
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.weights import channel_axis
from lce_convert.int8 import forms, kernels

_LARGEST_BIAS = 1 << 30  # which leaves room for the sums
_LARGEST_FACTOR = 256  # from a sum to a result, past which XNNPACK fails


def emit_layer(
    at: Editor, op: Operator, x: Tensor, y: Tensor, target: Capabilities, *, may_round: bool
) -> bool:
    """Emit the op on these codes, and say whether it could be."""
    is_dense = op.code == "FULLY_CONNECTED"
    rows = kernels.int8_rows(
        op, may_round=may_round, one_scale=is_dense and not target.has_dense_scales
    )
    if rows is None:
        return False
    place = 3 if op.code == "TRANSPOSE_CONV" else 2
    biases = [bias.array for bias in op.inputs[place:] if bias]
    step = _scale_of(x)
    if biases and may_round:
        rows = _with_room_for(biases[0] / step, rows)
    scales = compact(rows.scales.ravel()).reshape(-1)
    sums = [np.rint(bias / (step * scales.astype(np.float64))) for bias in biases]
    is_too_large = any(np.abs(each).max() > 2 * _LARGEST_BIAS - 1 for each in sums)
    if is_too_large or step * scales.max() >= _LARGEST_FACTOR * _scale_of(y):
        return False
    axis, w = channel_axis(op, op.input(1)), op.input(1)
    kernel = Tensor.of(rows.laid_out(w.shape, axis).codes, Quantization.symmetric(scales, axis))
    whole = replace(op, inputs=[*op.inputs], outputs=[y], version=forms.int8_version(op))
    whole.inputs[op.inputs.index(forms.data_of(op))], whole.inputs[1] = x, kernel
    for each in sums:
        grid = Quantization.symmetric(np.float32(step) * scales)
        whole.inputs[place] = Tensor.of(each.astype(np.int32), grid)
    if is_dense and len(scales) > 1 and not target.has_dense_scales:
        whole = _as_convolution(at, whole)
    else:
        at.keep(whole)
    kernels.narrow_again(whole, w.encoding, target.free_bits)
    return True


def _with_room_for(bias: Array, rows: Encoding) -> Encoding:
    """The kernel, with coarser steps where a bias would not fit in 32 bits of them."""
    least = (np.abs(bias) / _LARGEST_BIAS).astype(np.float32).reshape(-1, 1)
    if (least <= rows.scales).all():
        return rows
    scale = np.maximum(rows.scales, least if rows.scales.size > 1 else least.max())
    return Encoding(rows.shape, np.rint(rows.real() / scale).astype(np.int8), scale)


def _as_convolution(at: Editor, dense: Operator) -> Operator:
    """Emit a Dense layer as a CONV_2D of 1 x 1, which may have a scale for each unit anywhere."""
    x, w, y = dense.input(0), dense.input(1), dense.output
    units, depth = w.shape
    image = Tensor("int8", (x.size // depth, 1, 1, depth), quantization=x.quantization)
    image.resizable = (0,) if x.resizable else ()
    result = replace(image, shape=(*image.shape[:3], units), quantization=y.quantization)
    assert w.quantization
    sums = Quantization.symmetric(_scale_of(x) * np.array(w.quantization.scale, np.float32))
    bias = dense.operands[2] if dense.operands[2:] else Tensor.of(np.zeros(units, np.int32), sums)
    options = table("Conv2DOptions", padding=lce.VALID, strideH=1, strideW=1)
    options.fusedActivationFunction = dense.options.fusedActivationFunction
    inputs = [at.reshape(x, image), replace(w, shape=(units, 1, 1, depth)), bias]
    at.op("CONV_2D", inputs, result, options, version=3)
    convolution = at.operators[-1]
    at.reshape(result, y)
    return convolution


def _scale_of(codes: Tensor) -> float:
    assert codes.quantization
    return codes.quantization.scale[0]
