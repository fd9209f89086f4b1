"""The weights as C reads them: as they are stored, with no op to decode them."""

from dataclasses import replace

import numpy as np

from lce_convert.flatbuffer import Model, Tensor
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.model import BITS
from lce_convert.flatbuffer.quantization import Kind, codes_of, kind_of, real_values, scale_and_zero


def encoding_of(constant: Tensor) -> Encoding:
    """Its kind must be known. What the kernels cannot read becomes floats."""
    (scale, zero), kind, shape = scale_and_zero(constant), kind_of(constant), constant.shape
    if kind is Kind.PLAIN and constant.dtype not in BITS:
        return Encoding(shape, constant.array)
    if kind is Kind.BLOCKWISE or zero.any() or constant.dtype not in ("int8", *BITS):
        return Encoding(shape, real_values(constant))
    if bits := BITS.get(constant.dtype):
        values = np.arange(1 << bits) - (1 << bits - 1)
        indices = (codes_of(constant) - values[0]).astype(np.uint8)
        return Encoding.of_indices(indices, values, scale, 0)
    return Encoding(shape, constant.array, scale)


def drop_decoders(model: Model) -> None:
    """Each tensor that they wrote is then a constant, or has its encoding."""
    main = model.subgraphs[0]
    for op in (op for op in main.operators if op.outputs):
        y, stored = op.output, op.input(0) if op.code == "DEQUANTIZE" else None
        if y.encoding and y.quantization:
            y.encoding = replace(y.encoding, scale=scale_and_zero(y)[0])
        elif stored and stored.is_constant and kind_of(stored) is not Kind.UNKNOWN:
            if stored.is_matrix and (found := encoding_of(stored)).codes.dtype.kind != "f":
                y.encoding = found
            else:
                y.set_array(real_values(stored))
    main.operators = [
        op for op in main.operators if not any(y.encoding or y.is_constant for y in op.outputs)
    ]
    main.drop_unread(*{op.code for op in main.operators} - {"ASSIGN_VARIABLE"})
