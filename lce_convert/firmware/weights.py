"""The weights as C reads them: as they are stored, with no op to decode them."""

import math
from dataclasses import replace

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.fields import pack_fields
from lce_convert.firmware.program import Program, UnsupportedFormError
from lce_convert.firmware.syntax import Initializer, braces
from lce_convert.flatbuffer import Model, Tensor
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.model import BITS
from lce_convert.flatbuffer.quantization import (
    QuantizationKind,
    codes_of,
    kind_of,
    real_values,
    scale_and_zero,
)


def encoding_of(constant: Tensor) -> Encoding:
    """The encoding of a constant of a known kind. What the kernels cannot read becomes floats."""
    scale, zero = scale_and_zero(constant)
    kind = kind_of(constant)
    shape = constant.shape
    if kind is QuantizationKind.PLAIN and constant.dtype not in BITS:
        return Encoding(shape, constant.array)
    if kind is QuantizationKind.BLOCKWISE or zero.any() or constant.dtype not in ("int8", *BITS):
        return Encoding(shape, real_values(constant))
    if bits := BITS.get(constant.dtype):
        values = np.arange(1 << bits) - (1 << bits - 1)
        indices = (codes_of(constant) - values[0]).astype(np.uint8)
        return Encoding.of_indices(indices, values, scale, 0)
    return Encoding(shape, constant.array, scale)


def kernel_of(w: Tensor, axis: int = 0) -> Encoding:
    """The encoding of a layer's weights, whose scales and palettes vary only along `axis`."""
    if not (w.is_constant or w.encoding):
        raise UnsupportedFormError("with weights that are not constant")
    if kind_of(w) is QuantizationKind.UNKNOWN:
        raise UnsupportedFormError(f"on a tensor {QuantizationKind.UNKNOWN.value}")
    coded = (w.encoding or encoding_of(w)).with_zero_in_palettes()
    # The runtimes disagree on weights with zero points, or with scales along another axis.
    if w.quantization and (any(w.quantization.zero_point) or not coded.goes_by(axis)):
        raise UnsupportedFormError("with zero points in its weights, or scales along another axis")
    return coded if coded.goes_by(axis) else Encoding(w.shape, coded.real())


def weights_initializer(program: Program, coded: Encoding, codes: Array) -> Initializer:
    """The initializer of an `lce_weights`, with its codes in the order of `codes`."""
    if coded.values is None:
        return braces(program.array(codes), "NULL", 0, 0)
    palette = braces(
        codes=program.array(pack_fields(codes, coded.bits)),
        values=program.floats(coded.values),
        values_apart=coded.values.shape[1] if len(coded.values) > 1 else 0,
        bits=coded.bits,
    )
    if not coded.block:
        return palette
    zero = "NULL" if coded.zero is None else program.array(coded.zero)
    blocks = braces(palette, program.floats(coded.scale), zero, coded.block)
    return braces(f"&{program.define('lce_blocks', blocks)}", "NULL", 0, 0)


def element(program: Program, tensor: Tensor, place: str) -> str:
    """The C for one element of any tensor. Of an encoded one, only that element is decoded."""
    if not tensor.encoding:
        return f"{program.whole(tensor)}[{place}]"
    coded = tensor.encoding.with_zero_in_palettes()
    shape = tensor.shape
    axis = next((axis for axis in range(len(shape)) if coded.goes_by(axis)), None)
    if axis is None:
        coded = Encoding(shape, coded.real())
        axis = 0
    channel = f"({place}) / {math.prod(shape[axis + 1 :])} % {shape[axis]}"
    if coded.values is None:
        value = f"{program.array(coded.codes)}[{place}]"
    else:
        program.use("dot_palette.h")
        palette = program.define("lce_weights", weights_initializer(program, coded, coded.codes))
        value = f"lce_look_up(&{palette}, {channel}, {place})"
    if coded.scale is not None and tensor.dtype == "float32":
        scales = program.floats(coded.scale)
        value = f"(float){value} * {scales}[{channel if coded.scale.size > 1 else 0}]"
    return f"({program.type_of(tensor)})({value})"


def drop_decoders(model: Model) -> None:
    """Remove the decoding ops. Each tensor that they wrote is then constant or encoded."""
    for op in model.operators():
        if not op.outputs:
            continue
        y = op.output
        stored = op.input(0) if op.code == "DEQUANTIZE" else None
        if y.encoding and y.quantization:
            y.encoding = replace(y.encoding, scale=scale_and_zero(y)[0])
        elif stored and stored.is_constant and kind_of(stored) is not QuantizationKind.UNKNOWN:
            if stored.is_matrix and (found := encoding_of(stored)).codes.dtype.kind != "f":
                y.encoding = found
            else:
                y.set_array(real_values(stored))
    for subgraph in model.subgraphs:
        subgraph.operators = [
            op
            for op in subgraph.operators
            if not any(y.encoding or y.is_constant for y in op.outputs)
        ]
