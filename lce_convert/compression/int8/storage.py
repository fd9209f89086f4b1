"""Store float weights as int8 behind DEQUANTIZE, which runs once and keeps XNNPACK."""

from collections.abc import Callable

import numpy as np

from lce_convert.common.arrays import Array, relative_error, row_scales
from lce_convert.common.diagnostics import Log
from lce_convert.flatbuffer.model import Model, Operator, Quantization, Tensor
from lce_convert.flatbuffer.weights import KERNEL_OPS, compute_before_use, find_weights

SMALLEST = 1024  # weights, as with the stock converter
_BYTES_A_CHANNEL = 12
_READERS = (*KERNEL_OPS, "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM", "WHILE")


def store_as_int8(
    model: Model, log: Log, wanted: Callable[[str], bool], *, exact_only: bool = False
) -> None:
    makers = {}
    for weight in find_weights(model):
        readers = {op.code for op, _ in weight.uses}
        # A table that is also a kernel is widened whole in any case.
        readers = readers - {"GATHER"} or readers
        if not wanted(weight.layer) or not readers.issubset(_READERS):
            continue
        rows, like = weight.by_channel(), weight.tensor
        size = like.size + _BYTES_A_CHANNEL * len(rows)
        pays = like.size >= SMALLEST and size + 256 * len(weight.uses) < like.nbytes
        if not pays or not np.isfinite(rows).all():
            log.declined(weight.layer, "its weights are too few for int8 to pay, or are infinite")
            continue
        codes, scale = _quantize(rows)
        error = relative_error(codes * scale, rows)
        if exact_only and error:
            log.declined(
                weight.layer, "its weights are not binary or ternary, so int8 would round them"
            )
            continue
        quantization = Quantization(
            tuple(scale.ravel().tolist()), (0,) * len(scale), weight.channel_axis
        )
        stored = (codes.T if weight.channel_axis else codes).reshape(like.shape)
        for _, tensor in weight.uses:
            source = Tensor.of(stored, quantization)
            makers[tensor] = [
                Operator("DEQUANTIZE", [source], [tensor], version=5, layer=weight.layer)
            ]
        log.changed("int8 weights")
        if error:
            log.approximated(weight.layer, like.nbytes, size, error)
    compute_before_use(model, makers)


def _quantize(rows: Array) -> tuple[Array, Array]:
    """Symmetric. A channel that holds only zero and its extremes is stored exactly."""
    magnitude = np.abs(rows)
    reach = magnitude.max(axis=1, keepdims=True)
    is_ternary = ((magnitude == reach) | (rows == 0)).all(axis=1, keepdims=True)
    scale = np.where(is_ternary, row_scales(rows, 1), row_scales(rows, 127))
    return np.rint(rows / scale).astype(np.int8), scale
