"""Split each op into plain ones, so that fewer kernels are needed. Streaming joins them again.

Before: AVERAGE_POOL_2D(int8 x), with a fused ReLU
After:  QUANTIZE(RELU(AVERAGE_POOL_2D(DEQUANTIZE(x))))
"""

import copy
from collections.abc import Iterator
from dataclasses import replace

from lce_convert.common import traits
from lce_convert.firmware.layers import NORMALIZATIONS, POOLS, REDUCTIONS
from lce_convert.flatbuffer import Operator, lce
from lce_convert.flatbuffer.model import unfused

_READ_FLOATS = (*POOLS, *REDUCTIONS, *NORMALIZATIONS, "ARG_MAX")
_WRITE_FLOATS = (*traits.PLAIN_LAYERS, *_READ_FLOATS, lce.DEQUANTIZE)
_ON_CODES = traits.CASTS | traits.CHOICES | traits.EXTREMES | {"BITWISE_XOR"}  # they ignore scales


def split(op: Operator) -> Iterator[Operator]:
    op = copy.copy(op)
    if op.code in _ON_CODES and any(t.quantization for t in (*op.operands, *op.outputs)):
        yield from _on_codes(op)
        return
    if op.code in _READ_FLOATS and (x := op.input(0)).quantization:
        op.inputs = [x.twin("float32"), *op.inputs[1:]]
        yield Operator("DEQUANTIZE", [x], [op.input(0)], layer=op.layer)
    parts = unfused(op)
    if parts[1:] and op.output.quantization:
        parts[0].output.dtype = "float32"
    elif op.code in _WRITE_FLOATS and (op.output.quantization or op.output.dtype == "bool"):
        y, op.outputs = op.output, [op.output.twin("float32")]
        code = "QUANTIZE" if y.quantization else "POSITIVE"
        parts.append(Operator(code, [op.output], [y], layer=op.layer))
    yield from parts


def _on_codes(op: Operator) -> Iterator[Operator]:
    """Between views of its tensors that have no scale."""
    bare = {t: t.twin() for t in (*op.operands, op.output)}
    yield from (Operator("RESHAPE", [x], [bare[x]], layer=op.layer) for x in op.operands)
    yield replace(op, inputs=[bare[x] for x in op.operands], outputs=[bare[op.output]])
    yield Operator("RESHAPE", [bare[op.output]], op.outputs, layer=op.layer)
