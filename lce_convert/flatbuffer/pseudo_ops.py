"""The ops that a model has only on its way from MLIR to the file. No runtime has them.

LowBit(signs)    a layer that its target emits with LiteRT's own ops; its options are the layer
Bsign(x)         +1 where x is at least zero or true, else -1
RoundToInt8(x)   the nearest float that int8 codes stand for; its options are their `Quantization`
"""

from dataclasses import replace
from typing import Any

from lce_convert.flatbuffer.editing import Editor, apply, edit
from lce_convert.flatbuffer.model import Model, Operator, Quantization, Tensor

LOW_BIT, SIGN, ROUND_TO_INT8 = OPS = "LowBit", "Bsign", "RoundToInt8"


def operator(code: str, x: Tensor, y: Tensor, layer: str, options: Any = None) -> Operator:
    return Operator(code, [x], [y], options, custom_options=b"", layer=layer)


def codes_like(x: Tensor, grid: Quantization) -> Tensor:
    """A new tensor for the int8 codes of these floats."""
    return replace(x.twin("int8"), quantization=grid)


def lower_roundings(model: Model) -> None:
    apply(model, _quantize_and_dequantize)


def lower_signs(model: Model) -> None:
    apply(model, _floor_and_clamp)


@edit(ROUND_TO_INT8)
def _quantize_and_dequantize(at: Editor, op: Operator) -> None:
    codes = at.op("QUANTIZE", op.inputs, codes_like(op.output, op.options))
    at.op("DEQUANTIZE", [codes], op.output, version=2)


@edit(SIGN)
def _floor_and_clamp(at: Editor, op: Operator) -> None:
    at.bsign(op.input(0))
    at.finish_in(op.output)
