"""Edits that only the C can use: it has kernels that do the work of two ops."""

from dataclasses import replace

import numpy as np

from lce_convert.firmware import layers
from lce_convert.firmware.resampling import SPREAD
from lce_convert.firmware.updates import find_update
from lce_convert.firmware.weights import kernel_of
from lce_convert.firmware.windows import PADDED_BY
from lce_convert.flatbuffer import Editor, Model, Operator, edit, editing, lce, table
from lce_convert.flatbuffer.encoding import Encoding


def simplify(model: Model) -> None:
    editing.apply(model, _spread_input, _absorb_padding, _keep_only_signs, find_update)


@edit("TRANSPOSE_CONV")
def _spread_input(at: Editor, op: Operator) -> None:
    """Make a transposed convolution a plain one, on an input with zeros in between."""
    shape, w, x, *bias = op.operands
    y, given = op.output, op.options
    if not shape.is_constant or not (w.is_constant or w.encoding):
        return
    places = []
    for axis, stride in ((1, given.strideH), (2, given.strideW)):
        taps, size = w.shape[axis], y.shape[axis]
        cropped = lce.same_padding(size, taps, stride)[0] if given.padding == lce.SAME else 0
        source, rest = np.divmod(np.arange(size + taps - 1) + cropped - taps + 1, stride)
        is_inside = (rest == 0) & (source >= 0) & (source < x.shape[axis])
        places.append(np.where(is_inside, source, -1))
    spread = replace(
        x.twin(shape=(x.shape[0], *map(len, places), x.shape[3])), quantization=x.quantization
    )
    coded = kernel_of(w)
    codes = np.ascontiguousarray(coded.codes[:, ::-1, ::-1])
    turned = Encoding(w.shape, codes, coded.scale)
    if coded.values is not None:
        turned = Encoding.of_indices(codes, coded.values, coded.scale, 0)
    options = table("Conv2DOptions", padding=lce.VALID, strideH=1, strideW=1)
    options.fusedActivationFunction = given.fusedActivationFunction
    inputs = [at.op(SPREAD, [x, *places], spread), replace(w, encoding=turned), *bias]
    at.op("CONV_2D", inputs, y, options)


@edit("CONV_2D", "DEPTHWISE_CONV_2D", lce.CONV)
def _absorb_padding(at: Editor, op: Operator) -> None:
    pad = at.writers.get(op.input(0))
    padding = lce.options(op)["padding"] if op.is_custom else op.options.padding
    if not pad or pad.code != "PAD" or padding != lce.VALID or not pad.input(1).is_constant:
        return
    pads = pad.input(1).array
    if not pads[::3].any() and pad.input(0).quantization == pad.output.quantization:
        op.inputs[0] = pad.input(0)
        op.extras[PADDED_BY] = pads[1:3, 0].tolist()


@edit(lce.QUANTIZE)
def _keep_only_signs(at: Editor, op: Operator) -> None:
    x = op.input(0)
    conv = at.writers.get(x)
    if not conv or conv.code != "CONV_2D" or at.readers[x] != [op] or x in at.subgraph.outputs:
        return
    w = conv.input(1)
    is_float = {t.dtype for t in (*conv.operands, x)} == {"float32"}
    is_small = w.size <= layers.MOST_INPUTS * w.shape[0] and w.shape[3] == conv.input(0).shape[3]
    if is_float and is_small and w.is_matrix and not conv.options.fusedActivationFunction:
        at.keep(replace(conv, code=layers.TO_SIGNS, outputs=op.outputs))
