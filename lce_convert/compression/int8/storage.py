"""Store float weights as int8 behind DEQUANTIZE, which runs once and keeps XNNPACK."""

from collections.abc import Callable

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array, relative_error, row_scales
from lce_convert.common.diagnostics import Log
from lce_convert.flatbuffer.integers import can_multiply_integers, exact_codes, multiply_integers
from lce_convert.flatbuffer.model import Model, Operator, Quantization, Tensor
from lce_convert.flatbuffer.weights import Weight, compute_before_use, find_weights

SMALLEST = 1024  # weights, as with the stock converter
_BYTES_A_CHANNEL = 12
_READERS = traits.WEIGHTED | traits.RECURRENT


def store_as_int8(
    model: Model,
    log: Log,
    wanted: Callable[[str], bool],
    *,
    exact_only: bool = False,
    min_size: int = SMALLEST,
) -> None:
    """Where the target allows, a kernel of few levels is multiplied as integers instead."""
    makers = {}
    for weight in find_weights(model):
        if not wanted(weight.layer) or not takes(weight):
            continue
        rows, like = weight.by_channel(), weight.tensor
        if saving(weight, min_size) <= 0 or not np.isfinite(rows).all():
            log.declined(weight.layer, "its weights are too few for int8 to pay, or are infinite")
            continue
        few = exact_codes(rows) if takes_integers(model, weight) and not exact_only else None
        if few:
            for op, _ in weight.uses:
                multiply_integers(op, few[0].reshape(like.shape), few[1])
            log.changed("integer kernel")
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
        for tensor in weight.tensors:
            source = Tensor.of(stored, quantization)
            makers[tensor] = [
                Operator("DEQUANTIZE", [source], [tensor], version=5, layer=weight.layer)
            ]
        log.changed("int8 weights")
        if error:
            log.approximated(
                weight.layer, like.nbytes, like.size + _BYTES_A_CHANNEL * len(rows), error
            )
    compute_before_use(model, makers)


def takes(weight: Weight) -> bool:
    readers = {op.code for op, _ in weight.uses}
    # A table that is also a kernel is widened whole in any case.
    return weight.tensor.dtype == "float32" and (readers - {"GATHER"} or readers).issubset(_READERS)


def takes_integers(model: Model, weight: Weight) -> bool:
    return model.has_integer_kernels and all(can_multiply_integers(*use) for use in weight.uses)


def saving(weight: Weight, min_size: int = SMALLEST) -> int:
    like = weight.tensor
    stored = like.size + _BYTES_A_CHANNEL * like.shape[weight.channel_axis] + 256 * len(weight.uses)
    return like.nbytes - stored if like.size >= min_size else 0


def _quantize(rows: Array) -> tuple[Array, Array]:
    """Symmetric. A channel that holds only zero and its extremes is stored exactly."""
    magnitude = np.abs(rows)
    reach = magnitude.max(axis=1, keepdims=True)
    is_ternary = ((magnitude == reach) | (rows == 0)).all(axis=1, keepdims=True)
    scale = np.where(is_ternary, row_scales(rows, 1), row_scales(rows, 127))
    return np.rint(rows / scale).astype(np.int8), scale
