"""Split each op into plain ones, so that fewer kernels are needed. Streaming joins them again.

Before: AVERAGE_POOL_2D(int16 x), with a fused ReLU
After:  QUANTIZE(RELU(AVERAGE_POOL_2D(DEQUANTIZE(x))))
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

from lce_convert.common import traits
from lce_convert.firmware import integer_arithmetic, moves, normalizations, reductions, updates
from lce_convert.firmware.fixed_point import has_codes
from lce_convert.firmware.recurrent import LSTM
from lce_convert.flatbuffer import Operator, lce
from lce_convert.flatbuffer.model import ACTIVATIONS, unfused

_FOLDS = (*reductions.POOLS, *reductions.REDUCTIONS)
_READ_FLOATS = (*_FOLDS, *normalizations.NORMALIZATIONS)
_WRITE_FLOATS = (*_READ_FLOATS, lce.DEQUANTIZE)
_ON_CODES = traits.CASTS | traits.CHOICES | traits.EXTREMES | {"BITWISE_XOR", "COPY"}  # no scales


def split(op: Operator) -> Iterator[Operator]:
    op = copy.copy(op)
    if op.code in traits.SPLITS:
        yield from moves.results_apart(op)
    elif op.code == updates.UPDATE:
        yield from updates.on_a_copy(op)
    elif op.code in _ON_CODES and any(t.quantization for t in (*op.operands, *op.outputs)):
        yield from _on_codes(op)
    elif not op.outputs or op.code in (LSTM, updates.UPDATE_IN_PLACE) or _is_in_integers(op):
        yield op
    elif op.code == lce.INTEGER_CONV:
        code = ACTIVATIONS.get(lce.options(op)["fused_activation_function"])
        sums = op.output.twin() if code else op.output
        yield replace(op, outputs=[sums])
        if code:
            yield Operator(code, [sums], op.outputs, layer=op.layer)
    else:
        yield from _in_floats(op)


def _is_in_integers(op: Operator) -> bool:
    if op.code in _FOLDS:
        return reductions.is_in_integers(op)
    if op.code in normalizations.NORMALIZATIONS:
        return normalizations.is_in_integers(op)
    if op.code in traits.PLAIN_LAYERS:
        return has_codes(op.output)
    return integer_arithmetic.is_in_integers(op)


def _in_floats(op: Operator) -> Iterator[Operator]:
    if op.code in _READ_FLOATS and (x := op.input(0)).quantization:
        op.inputs = [x.twin("float32"), *op.inputs[1:]]
        yield Operator("DEQUANTIZE", [x], [op.input(0)], layer=op.layer)
    parts = unfused(op)
    if parts[1:] and op.output.quantization:
        parts[0].output.dtype = "float32"
    elif op.code in _WRITE_FLOATS and (op.output.quantization or op.output.dtype == "bool"):
        y = op.output
        op.outputs = [op.output.twin("float32")]
        code = "QUANTIZE" if y.quantization else "POSITIVE"
        parts.append(Operator(code, [op.output], [y], layer=op.layer))
    yield from parts


def _on_codes(op: Operator) -> Iterator[Operator]:
    """The op on bare codes, between views of its tensors that have no scale."""
    bare = {t: t.twin() if t.quantization else t for t in (*op.operands, op.output)}
    for x in op.operands:
        if x.quantization:
            yield Operator("RESHAPE", [x], [bare[x]], layer=op.layer)
    yield replace(op, inputs=[bare[x] for x in op.operands], outputs=[bare[op.output]])
    if op.output.quantization:
        yield Operator("RESHAPE", [bare[op.output]], [op.output], layer=op.layer)
