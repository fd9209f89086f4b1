"""A layer's kernel as the int8 numbers and the positive scales that LiteRT multiplies with."""

from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array, all_finite
from lce_convert.common.fields import signed_bits
from lce_convert.flatbuffer import Operator, narrowing, rounding
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.flatbuffer.weights import Weight, by_channel, channel_axis


def int8_rows(op: Operator, *, may_round: bool, one_scale: bool = False) -> Encoding | None:
    """The kernel with a row for each unit. `one_scale` holds only if it has to be rounded."""
    rows, given = by_channel(op, op.input(1)), op.input(1).encoding
    if not all_finite(rows):
        return None
    if given and (own := _with_its_own_scales(rows, given, channel_axis(op, op.input(1)))):
        return own
    if given or not may_round:
        if found := find_encodings(rows, Scheme.SYMMETRIC):
            return _with_usable_scales(found[0])
    if not may_round:
        return None
    if given and given.values is not None and len(given.values) == 1 and given.zero is None:
        # Its palette is rounded as a whole, so that the rows still share it.
        scale = np.abs(given.scales).reshape(-1, 1) * np.abs(given.values).max() / np.float32(127)
        if not given.block and len(scale) in (1, len(rows)) and scale.all():
            return Encoding(rows.shape, np.rint(rows / scale).astype(np.int8), scale)
    return _with_usable_scales(rounding.to_int8(rows, one_scale=one_scale and not given))


def narrow_again(op: Operator, before: Encoding | None, free_bits: int) -> None:
    """Store a layer's int8 kernel as a palette, if it was stored in fewer bits as floats."""
    if before and not before.is_plain_int8 and (before.bits < 8 or before.gaps is not None):
        if choice := narrowing.lossless(Weight([(op, op.input(1))]), free_bits):
            op.input(1).encoding = choice.encoding


def _with_its_own_scales(rows: Array, given: Encoding, axis: int) -> Encoding | None:
    if given.scale is None or not given.goes_by(axis):
        return None
    scale = np.abs(given.scale).reshape(-1, 1)
    numbers = np.rint(rows / np.where(scale, scale, 1))
    if signed_bits(numbers) > 8 or not np.array_equal(numbers * scale, rows):
        return None
    return _with_usable_scales(Encoding(rows.shape, numbers.astype(np.int8), scale))


def _with_usable_scales(kernel: Encoding) -> Encoding:
    """The kernel with a plain scale for its rows of zeros, since runtimes refuse a tiny one."""
    is_used = kernel.codes.any(axis=1, keepdims=True)
    if is_used.all() or (kernel.scales.size == 1 and is_used.any()):
        return kernel
    usual = kernel.scales[is_used].max() if is_used.any() else 1
    return replace(kernel, scale=np.where(is_used, kernel.scales, usual).astype(np.float32))
