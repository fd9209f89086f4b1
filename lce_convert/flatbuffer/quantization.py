"""The kinds of encoding that a file's tensors may have, and the real numbers behind each."""

from enum import Enum

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.fields import unpack_fields
from lce_convert.flatbuffer.model import BITS, Tensor


class QuantizationKind(Enum):
    """Code names the kinds that it handles. Each value completes "a tensor ..."."""

    PLAIN = "without scales"
    PER_TENSOR = "with one scale"
    PER_AXIS = "with a scale for each channel"
    BLOCKWISE = "with a scale for each block"
    UNKNOWN = "that is sparse, or has a quantization of its own"


def kind_of(tensor: Tensor) -> QuantizationKind:
    if "sparsity" in tensor.extras:
        return QuantizationKind.UNKNOWN
    if "quantization" in tensor.extras:
        return QuantizationKind.BLOCKWISE if "scales" in tensor.parts else QuantizationKind.UNKNOWN
    if not tensor.quantization or tensor.dtype.startswith("float"):
        return QuantizationKind.PLAIN
    return (
        QuantizationKind.PER_AXIS
        if len(tensor.quantization.scale) > 1
        else QuantizationKind.PER_TENSOR
    )


def codes_of(constant: Tensor) -> Array:
    """A constant's codes as int8 at least, however narrowly they are stored."""
    if constant.dtype not in BITS or constant.data is None:
        return constant.array
    spare = 8 - BITS[constant.dtype]
    fields = unpack_fields(constant.data, BITS[constant.dtype], constant.size)
    return np.asarray((fields << spare).view(np.int8) >> spare).reshape(constant.shape)


def scale_and_zero(tensor: Tensor) -> tuple[Array, Array]:
    """The scale and zero point, which broadcast. It raises ValueError for an unknown kind."""
    kind = kind_of(tensor)
    if kind is QuantizationKind.UNKNOWN:
        raise ValueError(f"a tensor {kind.value} has no known scale")
    if kind is QuantizationKind.BLOCKWISE:
        block = tensor.extras["quantization"].details.blockSize

        def spread(part: Tensor) -> Array:
            return np.repeat(codes_of(part).reshape(*tensor.shape[:-1], -1), block, axis=-1)

        zero = spread(tensor.parts["zeroPoints"]) if "zeroPoints" in tensor.parts else np.zeros(())
        return spread(tensor.parts["scales"]).astype(np.float32), zero.astype(np.float32)
    if kind is QuantizationKind.PLAIN or not tensor.quantization:
        return np.ones((), np.float32), np.zeros((), np.float32)
    return tensor.quantization.along(len(tensor.shape))


def real_values(constant: Tensor) -> Array:
    scale, zero = scale_and_zero(constant)
    return np.asarray((codes_of(constant).astype(np.float32) - zero) * scale)
