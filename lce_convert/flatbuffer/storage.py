"""Give a file's weights the encodings that make it smaller: palettes, or int8."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array, relative_error, row_scales
from lce_convert.common.diagnostics import Log
from lce_convert.common.grids import whole_multiples
from lce_convert.flatbuffer import narrowing
from lce_convert.flatbuffer.decoders import bytes_in_file
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.integers import can_multiply_integers, multiply_integers
from lce_convert.flatbuffer.model import Model
from lce_convert.flatbuffer.narrowing import Choice
from lce_convert.flatbuffer.palettes import find_shared_palette
from lce_convert.flatbuffer.weights import Weight, find_weights

SMALLEST = 1024  # weights that are worth int8, as with the stock converter

Approximation = Callable[[Array, str], tuple[Array, Array | None] | None]


def store_sparingly(model: Model, log: Log, wanted: Callable[[str], bool]) -> None:
    """Losslessly, wherever that costs the target no speed, and matters to the size."""
    weights = (w for w in find_weights(model, ("float32", "int8")) if wanted(w.layer))
    choices = filter(None, (narrowing.lossless(model, w, sparingly=True) for w in weights))
    for choice in narrowing.worthwhile(model, list(choices)):
        _encode(choice, log, choice.encoding.name)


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
        if fewer:
            palette = find_shared_palette(fewer[0])
            scaled = palette and weight.laid_out(replace(palette, scale=fewer[1]))
            choice = narrowing.smallest(model, weight, scaled)
        else:
            choice = narrowing.lossless(model, weight)
        if choice:
            _encode(choice, log, choice.encoding.name, is_exact=not fewer)
        elif not weight.tensor.encoding:
            reason = "its weights are too few, or have too many values, for a palette to pay"
            log.declined(weight.layer, reason)


def store_as_int8(
    model: Model, log: Log, wanted: Callable[[str], bool], *, min_size: int = SMALLEST
) -> None:
    """Store weights as int8. Where the target allows, few levels are multiplied as integers."""
    for weight in find_weights(model):
        if not wanted(weight.layer) or not takes_int8(weight):
            continue
        rows, like = weight.by_channel(), weight.tensor
        if like.size < min_size or not np.isfinite(rows).all():
            log.declined(weight.layer, "its weights are too few for int8 to pay, or are infinite")
            continue
        if (
            takes_integers(model, weight)
            and int8_saving(weight, 0) > 0
            and (few := whole_multiples(rows))
        ):
            for op, _ in weight.uses:
                multiply_integers(op, few[0].astype(np.int8).reshape(like.shape), few[1])
            log.changed("integer kernel")
            continue
        codes, scale = _quantize(rows)
        encoding = weight.laid_out(Encoding(rows.shape, codes, scale))
        choice: Choice | None = narrowing.choice_of(weight, encoding)
        if model.free_bits == 1 and np.count_nonzero(rows) < rows.size / 2:
            choice = narrowing.smallest(model, weight, encoding)
        if choice and choice.saving > 0:
            _encode(choice, log, "int8 weights", is_exact=np.array_equal(codes * scale, rows))
        else:
            log.declined(weight.layer, "int8 would not make it smaller")


def takes_int8(weight: Weight) -> bool:
    return weight.tensor.dtype == "float32" and weight.is_kernel


def takes_integers(model: Model, weight: Weight) -> bool:
    return model.has_integer_kernels and all(can_multiply_integers(*use) for use in weight.uses)


def int8_saving(weight: Weight, min_size: int = SMALLEST) -> int:
    like = weight.tensor
    scale = np.ones(like.shape[weight.channel_axis], np.float32)
    stand_in = Encoding(like.shape, np.broadcast_to(np.int8(0), like.shape), scale)
    return weight.nbytes - bytes_in_file(weight, stand_in) if like.size >= min_size else 0


def _encode(choice: Choice, log: Log, change: str, *, is_exact: bool = True) -> None:
    weight, encoding, saving = choice
    real, size = encoding.real(), bytes_in_file(weight, encoding)
    log.changed(change)
    if not is_exact:
        error = relative_error(real, weight.tensor.array)
        log.approximated(weight.layer, size + saving, size, error)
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
