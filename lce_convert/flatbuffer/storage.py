"""Give a file's weights the encodings that make it smaller: palettes, or int8."""

from collections.abc import Callable

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array, relative_error, row_scales
from lce_convert.common.diagnostics import Log
from lce_convert.flatbuffer.decoders import is_kept
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.integers import can_multiply_integers, exact_codes, multiply_integers
from lce_convert.flatbuffer.model import Model
from lce_convert.flatbuffer.palettes import Palette, find_palette
from lce_convert.flatbuffer.weights import Weight, find_weights

SMALLEST = 1024  # weights that are worth int8, as with the stock converter
# Upper bounds on what an encoding's ops and scales take in the file.
_DECODER_BYTES, _VARIABLE_BYTES, _READER_BYTES, _BYTES_A_CHANNEL = 1100, 700, 250, 12

Approximation = Callable[[Array, str], tuple[Array, Array | None] | None]


def store_palettes(
    model: Model, log: Log, wanted: Callable[[str], bool], approximate: Approximation | None = None
) -> None:
    """Every weight of the wanted layers for which that makes the file smaller.

    `approximate` gets a weight with a row a channel, and its layer. It may return rows with fewer
    values to store instead, and a scale for each row or None.
    """
    for weight in find_weights(model, ("float32", "int8")):
        if not wanted(weight.layer) or any(op.code == "DEQUANTIZE" for op, _ in weight.uses):
            continue
        fewer = approximate(weight.by_channel(), weight.layer) if approximate else None
        if (palette := paying_palette(weight, *fewer or ())) is None:
            reason = "its weights are too few, or have too many values, for a palette to pay"
            log.declined(weight.layer, reason)
            continue
        codes, scale = weight.shaped(palette.indices), weight.shaped_scale(palette.scale)
        encoding = Encoding.of_indices(codes, palette.values, scale, weight.channel_axis)
        log.changed(encoding.name)
        _encode(weight, encoding, palette.nbytes, log, is_exact=not fewer)


def store_as_int8(
    model: Model,
    log: Log,
    wanted: Callable[[str], bool],
    *,
    exact_only: bool = False,
    min_size: int = SMALLEST,
) -> None:
    """Where the target allows, a kernel of few levels is multiplied as integers instead."""
    for weight in find_weights(model):
        if not wanted(weight.layer) or not takes_int8(weight):
            continue
        rows, like = weight.by_channel(), weight.tensor
        if int8_saving(weight, min_size) <= 0 or not np.isfinite(rows).all():
            log.declined(weight.layer, "its weights are too few for int8 to pay, or are infinite")
            continue
        if takes_integers(model, weight) and not exact_only and (few := exact_codes(rows)):
            for op, _ in weight.uses:
                multiply_integers(op, few[0].reshape(like.shape), few[1])
            log.changed("integer kernel")
            continue
        codes, scale = _quantize(rows)
        is_exact = np.array_equal(codes * scale, rows)
        if exact_only and not is_exact:
            reason = "its weights are not binary or ternary, so int8 would round them"
            log.declined(weight.layer, reason)
            continue
        stored, axis = (weight.shaped(codes), weight.shaped_scale(scale)), weight.channel_axis
        log.changed("int8 weights")
        size = like.size + _BYTES_A_CHANNEL * len(rows)
        _encode(weight, Encoding(like.shape, *stored, axis=axis), size, log, is_exact=is_exact)


def paying_palette(
    weight: Weight, rows: Array | None = None, scale: Array | None = None
) -> Palette | None:
    """Of the weight, or of these rows times this scale."""
    if weight.tensor.nbytes <= _DECODER_BYTES:
        return None
    palette = find_palette(weight.by_channel() if rows is None else rows, scale)
    return palette if palette and palette_saving(weight, palette) > 0 else None


def palette_saving(weight: Weight, palette: Palette) -> int:
    ops, count = _DECODER_BYTES, len(weight.tensors)
    if is_kept(weight.tensor.size, count):
        ops += _VARIABLE_BYTES + _READER_BYTES * count
    return weight.tensor.nbytes - palette.nbytes - ops


def takes_int8(weight: Weight) -> bool:
    """A table that is also a kernel is widened whole in any case."""
    readers = {op.code for op, _ in weight.uses}
    are_layers = (readers - {"GATHER"} or readers) <= traits.WEIGHTED | traits.RECURRENT
    return weight.tensor.dtype == "float32" and are_layers


def takes_integers(model: Model, weight: Weight) -> bool:
    return model.has_integer_kernels and all(can_multiply_integers(*use) for use in weight.uses)


def int8_saving(weight: Weight, min_size: int = SMALLEST) -> int:
    like = weight.tensor
    stored = like.size + _BYTES_A_CHANNEL * like.shape[weight.channel_axis] + 256 * len(weight.uses)
    return like.nbytes - stored if like.size >= min_size else 0


def _encode(weight: Weight, encoding: Encoding, size: int, log: Log, *, is_exact: bool) -> None:
    real = given = weight.tensor.array
    if not is_exact:
        real = encoding.real()
        log.approximated(weight.layer, given.nbytes, size, relative_error(real, given))
    for tensor in weight.tensors:
        tensor.set_array(real)
        tensor.encoding = encoding


def _quantize(rows: Array) -> tuple[Array, Array]:
    """Symmetric. A channel that holds only zero and its extremes is stored exactly."""
    magnitude = np.abs(rows)
    reach = magnitude.max(axis=1, keepdims=True)
    is_ternary = ((magnitude == reach) | (rows == 0)).all(axis=1, keepdims=True)
    scale = np.where(is_ternary, row_scales(rows, 1), row_scales(rows, 127))
    return np.rint(rows / scale).astype(np.int8), scale
