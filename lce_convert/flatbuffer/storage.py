"""Give a file's weights the encodings that make it smaller."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array, all_finite, relative_error
from lce_convert.common.grids import FEW_STEPS
from lce_convert.flatbuffer import narrowing, pseudo_ops, rounding
from lce_convert.flatbuffer.context import Context
from lce_convert.flatbuffer.decoders import bytes_in_file
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.flatbuffer.model import Arithmetic, Model, Operator, Tensor
from lce_convert.flatbuffer.narrowing import Choice
from lce_convert.flatbuffer.statistics import InputStatistics
from lce_convert.flatbuffer.weights import Weight, find_weights

SMALLEST = 1024  # weights that are worth int8, as with the stock converter
_PRUNED = 0.2  # the share of zeros from which they are meant, and must stay
_SHALLOW, _EVEN = 256, 4  # a depth, and a ratio of scales, below which one scale serves all units
Approximation = Callable[[Array, str], tuple[Array, Array | None] | None]


def store_sparingly(model: Model, context: Context, wanted: Callable[[str], bool]) -> None:
    """Store weights losslessly, wherever that costs the target no speed and matters to the size."""
    weights = (w for w in find_weights(model, ("float32", "int8")) if wanted(w.layer))
    choices = (narrowing.lossless(w, context.target.free_bits, sparingly=True) for w in weights)
    for choice in narrowing.worthwhile(model, list(filter(None, choices))):
        _encode(choice, context, choice.encoding.name)


def store_palettes(
    model: Model,
    context: Context,
    wanted: Callable[[str], bool],
    approximate: Approximation | None = None,
) -> None:
    """Store the weights of the wanted layers as palettes, where that makes the file smaller.

    `approximate` gets a weight with a row a channel, and its layer. It may return rows with fewer
    values to store instead, and a scale for each row or None.
    """
    for weight in find_weights(model, ("float32", "int8")):
        if not wanted(weight.layer) or any(op.code == "DEQUANTIZE" for op, _ in weight.uses):
            continue
        if approximate and (fewer := approximate(weight.by_channel(), weight.layer)):
            nearest = palette_of(*fewer)
            is_stored = bool(nearest and _store_rounded(weight, nearest, context))
        elif choice := narrowing.lossless(weight, context.target.free_bits):
            _encode(choice, context, choice.encoding.name)
            is_stored = True
        else:
            is_stored = False
        if not (is_stored or weight.tensor.encoding):
            reason = "its weights are too few, or have too many values, for a palette to pay"
            context.declined(weight.layer, reason)


def store_as_int8(
    model: Model,
    context: Context,
    wanted: Callable[[str], bool],
    *,
    min_size: int = SMALLEST,
    bits: int = 8,
    block: int = 0,
) -> None:
    """Round kernels and tables to whole numbers, with a scale for each channel or each block."""
    writers = {y: op for op in model.operators() for y in op.outputs}
    for weight in find_weights(model):
        if not wanted(weight.layer) or not takes_int8(weight):
            continue
        rows, is_in_int8 = weight.by_channel(), _reads_int8(weight, writers)
        if not all_finite(rows) or (rows.size < min_size and not is_in_int8):
            reason = "its weights are too few for int8 to pay, or are infinite"
            context.declined(weight.layer, reason)
            continue
        one_scale = is_in_int8 and _takes_one_scale(weight, rows, context)
        nearest = as_integers(weight, rows, bits, block, one_scale=one_scale)
        if bits < 8 and not _beats_int8(weight, nearest):
            nearest = as_integers(weight, rows, 8, 0, one_scale=one_scale)
        is_needed = is_in_int8 and not weight.tensor.encoding
        if not (
            _store_rounded(weight, nearest, context, always=is_needed) or weight.tensor.encoding
        ):
            context.declined(weight.layer, f"{nearest.name} would not make it smaller")


def suit_stated(model: Model, free_bits: int) -> None:
    """Widen the encodings that a source has stated, where they would cost more than they save."""
    writers = {y: op for op in model.operators() for y in op.outputs}
    for weight in find_weights(model):
        stated = weight.tensor.encoding
        is_hybrid = any(op.arithmetic is Arithmetic.HYBRID for op, _ in weight.uses)
        if stated is None or is_hybrid or _reads_int8(weight, writers):
            continue
        if free_bits > 1 and not stated.is_plain_int8:
            in_int8 = map(weight.laid_out, find_encodings(weight.by_channel(), Scheme.SYMMETRIC))
            stated = next(in_int8, stated.within_bytes())
        for tensor in weight.tensors:
            tensor.set_encoding(stated)
            if bytes_in_file(weight, stated) >= tensor.nbytes:
                tensor.encoding = None


def palette_of(rows: Array, scale: Array | None) -> Encoding | None:
    """The encoding of rows that have few values, and that are to be multiplied by these scales."""
    return next((replace(x, scale=scale) for x in find_encodings(rows, Scheme.PALETTE)), None)


def as_integers(
    weight: Weight, rows: Array, bits: int, block: int, *, one_scale: bool = False
) -> Encoding:
    """Some rows of a weight as the nearest whole numbers. In int8, few levels stay exact."""
    if bits == 8 and not one_scale and (exact := find_encodings(rows, Scheme.SYMMETRIC, FEW_STEPS)):
        return exact[0]
    if weight.channel_axis or rows.shape[1] % (block or 1) or rows.shape[1] == block:
        block = 0
    if bits == 8 and not block:
        return rounding.to_int8(rows, one_scale=one_scale)
    return rounding.to_levels(rows, bits, block)


def takes_int8(weight: Weight) -> bool:
    return weight.tensor.dtype == "float32" and (weight.is_kernel or weight.is_table)


def int8_saving(weight: Weight, min_size: int = SMALLEST) -> int:
    like = weight.tensor
    scale = np.ones(like.shape[weight.channel_axis], np.float32)
    stand_in = Encoding(like.shape, np.broadcast_to(np.int8(0), like.shape), scale)
    return weight.nbytes - bytes_in_file(weight, stand_in) if like.size >= min_size else 0


def _beats_int8(weight: Weight, narrow: Encoding) -> bool:
    """For a small weight, the ops that decode it take more than its fewer bits save."""
    laid_out = weight.laid_out(narrow)
    size = min(bytes_in_file(weight, each) for each in (laid_out, laid_out.within_bytes()))
    return weight.nbytes - size > int8_saving(weight, 0)


def _reads_int8(weight: Weight, writers: dict[Tensor, Operator]) -> bool:
    """Whether its layers will compute in int8, as far as their own inputs show."""
    for op, _ in weight.uses:
        earlier = writers.get(op.input(2 if op.code == "TRANSPOSE_CONV" else 0))
        is_rounded = earlier is not None and earlier.code == pseudo_ops.ROUND_TO_INT8
        if not is_rounded or op.arithmetic is not Arithmetic.AS_ROUNDED:
            return False
    return True


def _takes_one_scale(weight: Weight, rows: Array, context: Context) -> bool:
    """Whether the target needs a single scale for it, or more would cost more than they gain."""
    if any(op.code != "FULLY_CONNECTED" for op, _ in weight.uses):
        return False
    reach = np.abs(rows).max(axis=1)
    gains_little = rows.shape[1] < _SHALLOW and reach.max() <= _EVEN * reach.min()
    return gains_little or not context.target.has_dense_scales


def _store_rounded(
    weight: Weight, nearest: Encoding, context: Context, *, always: bool = False
) -> bool:
    """Store an approximation of a weight's rows, unless that would not make the file smaller."""
    rows = weight.by_channel()
    is_pruned = np.count_nonzero(rows) < (1 - _PRUNED) * rows.size

    def choice_for(encoding: Encoding) -> Choice | None:
        laid_out = weight.laid_out(encoding)
        if not encoding.is_plain_int8 or (is_pruned and context.target.free_bits == 1):
            if smallest := narrowing.smallest(weight, context.target.free_bits, laid_out):
                return smallest
        plain = narrowing.choice_of(weight, laid_out)
        return plain if always or (encoding.is_plain_int8 and plain.saving > 0) else None

    if (choice := choice_for(nearest)) is None:
        return False
    is_exact = np.array_equal(nearest.real(), rows)
    inputs = None if is_exact or rows.dtype != np.float32 else context.statistics(weight)
    if inputs and inputs.compensates and not is_pruned:
        choice = choice_for(rounding.by_the_samples(nearest, rows, inputs)) or choice
    name = "int8 weights" if nearest.is_plain_int8 else choice.encoding.name
    _encode(choice, context, name, is_exact=is_exact)
    if inputs:
        _correct_biases(weight, rows, inputs)
    return True


def _correct_biases(weight: Weight, exact: Array, inputs: InputStatistics) -> None:
    """Have each layer's bias make up for the mean error of its rounded kernel."""
    shift = (exact - weight.by_channel()) @ inputs.mean
    for op, _ in weight.uses:
        bias = op.operands[2].array if op.operands[2:] else 0
        op.inputs[2:] = [Tensor.of(np.asarray(bias + shift, np.float32))]


def _encode(choice: Choice, context: Context, change: str, *, is_exact: bool = True) -> None:
    weight, encoding, saving = choice
    real, size = encoding.real(), bytes_in_file(weight, encoding)
    context.changed(change)
    if not is_exact:
        error = relative_error(real, weight.tensor.array)
        context.approximated(weight.layer, size + saving, size, error)
    for tensor in weight.tensors:
        tensor.set_array(real)
        tensor.encoding = encoding
