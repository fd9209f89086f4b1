"""Emit the layers that round their input in each call.

LiteRT's have no zero points. A kernel that needs them is multiplied without, and the sums of the
inputs that each zero point goes with make up the difference.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Editor, Operator, Tensor, integers, table
from lce_convert.flatbuffer.context import Capabilities
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.model import BITS, Arithmetic
from lce_convert.int8 import kernels

_HALF = np.finfo(np.float16)
_FAINTEST = 1e-3  # of a row's largest scale: a block that float16 cannot hold must be below it


def emit_hybrid(at: Editor, op: Operator, target: Capabilities, *, may_round: bool) -> None:
    """Make a layer hybrid if it is meant to be, and its kernel is quantized."""
    is_meant = op.arithmetic is Arithmetic.HYBRID and target.has_hybrid_layers
    if not (is_meant and integers.can_multiply_integers(op)) or not (given := op.input(1).encoding):
        return
    if given.block:
        if integers.can_multiply_blocks(op, given):
            _in_blocks(at, op, given)
    elif rows := kernels.int8_rows(op, may_round=may_round and not _has_zero_points(given)):
        _multiply(op, rows, given, target)
    elif _has_zero_points(given):
        _with_zero_points(at, op, given, target)


def _multiply(op: Operator, rows: Encoding, given: Encoding, target: Capabilities) -> None:
    if rows.codes.min() < -127:  # Without XNNPACK, x86 gives that code's products the wrong sign.
        rows = replace(rows, data=np.maximum(rows.codes, -127))
    bits = BITS.get(integers.narrowest_type(rows.codes), 8)
    is_native = op.code == "FULLY_CONNECTED" and (bits <= given.bits or target.free_bits >= 8)
    integers.multiply_integers(op, rows.laid_out(given.shape, 0), narrowly=is_native)
    if op.input(1).dtype == "int8":
        kernels.narrow_again(op, given, target.free_bits)


def _has_zero_points(kernel: Encoding) -> bool:
    """Whether it is whole numbers less a zero point, which may not fit in int8 together."""
    values = kernel.values
    is_even = values is not None and len(values) == 1 and bool((np.diff(values) == 1).all())
    return is_even and kernel.scale is not None and kernel.gaps is None


def _centred(kernel: Encoding, half: int) -> tuple[Array, Array, Array]:
    """Numbers from `-half` with a row for each scale, those scales, and what each number lacks."""
    spans = kernel.with_blocks_as_rows() if kernel.block else kernel
    numbers = spans.codes.reshape(spans.shape[0], -1).astype(np.int16) - half
    scales = np.broadcast_to(spans.scales.reshape(-1, 1), (len(numbers), 1))
    lacking = np.asarray(kernel.values).flat[0] + half - spans.zero_points.reshape(-1, 1)
    # Mirrored, the numbers would reach one too far up.
    is_mirrored = scales < 0
    numbers = np.where(is_mirrored, -numbers - 1, numbers)
    return numbers.astype(np.int8), np.abs(scales), np.where(is_mirrored, 1 - lacking, lacking)


def _with_zero_points(at: Editor, op: Operator, given: Encoding, target: Capabilities) -> None:
    numbers, scales, lacking = _centred(given, 1 << given.bits - 1)
    # A layer of the same kind rounds its input alike, so that the errors of the two cancel.
    ones = np.ones((1, *given.shape[1:]), np.int8)
    totals = op.output.twin(shape=(*op.output.shape[:-1], 1))
    options = _without_activation(op.options)
    at.op(op.code, [op.input(0), None, np.zeros(1, np.float32)], totals, options)
    integers.multiply_integers(at.operators[-1], Encoding(ones.shape, ones), narrowly=False)
    offsets = (scales * lacking).ravel().astype(np.float32)
    correction = at.op("MUL", [totals, offsets], op.output.twin(), table("MulOptions"))
    _multiply(op, Encoding(numbers.shape, numbers, np.where(scales, scales, 1)), given, target)
    _add_to_the_result(at, op, correction)


def _in_blocks(at: Editor, op: Operator, given: Encoding) -> None:
    if not _has_zero_points(given):
        return
    units = given.shape[0]
    numbers, scales, lacking = _centred(given, 1 << given.bits - 1)
    by_row = scales.reshape(units, -1)
    is_lost = (by_row < _HALF.tiny) & (by_row > _FAINTEST * by_row.max(axis=1, keepdims=True))
    if is_lost.any() or scales.max() > _HALF.max / 16:
        return
    is_faint = scales < _HALF.tiny
    halves = np.maximum(scales, _HALF.tiny).astype(np.float16)
    numbers = np.where(is_faint, np.rint(numbers * scales / _HALF.tiny), numbers).astype(np.int8)
    offsets = (np.where(is_faint, scales, halves) * lacking).astype(np.float16).reshape(units, -1)
    integers.multiply_blocks(op, numbers.reshape(given.shape), halves)
    if offsets.any():
        widened = at.op("DEQUANTIZE", [offsets], Tensor("float32", offsets.shape), version=3)
        inputs = [_block_sums(at, op.input(0), given.block), widened, None]
        options, version = _without_activation(op.options), 6
        options.asymmetricQuantizeInputs = False
        correction = at.op("FULLY_CONNECTED", inputs, op.output.twin(), options, version)
        _add_to_the_result(at, op, correction)


def _block_sums(at: Editor, x: Tensor, block: int) -> Tensor:
    """The sum of each block of the input. Layers that read the same one share them."""
    known = at.once(_known_sums)
    if (x, block) not in known:
        shape = (*x.shape[:-1], x.shape[-1] // block)
        blocks = at.reshape(x, x.twin(shape=(*shape, block)))
        axis, options = np.array([len(shape)], np.int32), table("ReducerOptions")
        known[x, block] = at.op("SUM", [blocks, axis], x.twin(shape=shape), options)
    return known[x, block]


def _known_sums(at: Editor) -> dict[tuple[Tensor, int], Tensor]:
    return {}


def _add_to_the_result(at: Editor, op: Operator, correction: Tensor) -> None:
    activation = op.options.fusedActivationFunction
    bare = replace(op, outputs=[op.output.twin()], options=_without_activation(op.options))
    at.keep(bare)
    at.arithmetic("ADD", bare.output, correction, activation)
    at.finish_in(op.output)


def _without_activation(options: Any) -> Any:
    bare = copy.copy(options)
    bare.fusedActivationFunction = 0
    return bare
