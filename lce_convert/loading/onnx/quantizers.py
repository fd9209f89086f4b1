"""The quantizers of ONNX and of QONNX, as the arithmetic that they stand for."""

from typing import Any, Literal

import numpy as np

from lce_convert.common.arrays import Array, compact
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import Builder, RefusedNodeError, axis_of, fixed, translates
from lce_convert.loading.onnx.network import type_name

Mode = Literal["ROUND", "HALF_EVEN", "CEIL", "FLOOR", "UP", "DOWN", "HALF_UP", "HALF_DOWN"]

# What each does to a number that is not negative. The last four treat a negative one alike.
_ROUNDINGS = {
    "ROUND": ("Round", 0.0),
    "HALF_EVEN": ("Round", 0.0),
    "CEIL": ("Ceil", 0.0),
    "FLOOR": ("Floor", 0.0),
    "UP": ("Ceil", 0.0),
    "DOWN": ("Floor", 0.0),
    "HALF_UP": ("Floor", 0.5),
    "HALF_DOWN": ("Ceil", -0.5),
}
_BY_MAGNITUDE = ("UP", "DOWN", "HALF_UP", "HALF_DOWN")
_WIDTHS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8, 16)}


@translates("BipolarQuant")
def _bipolar(b: Builder, x: Value, scale: Value) -> Value:
    return _apply(b, "Mul", b.op("SelectV2", b.op("GreaterEqual", x, 0.0), 1.0, -1.0), scale)


@translates("Quant", "IntQuant")
def _quantize(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value,
    width: Value,
    *,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: Mode = "ROUND",
) -> Value:
    bits, place = _number(b, width), _apply(b, "AddV2", _apply(b, "RealDiv", x, scale), zero)
    if bits == 1 and signed:
        whole = _bipolar(b, place, b.constant(1, "float32"))
    else:
        whole = _rounded(b, _clamped(b, place, bits, signed, narrow), rounding_mode, signed)
    return _apply(b, "Mul", _apply(b, "Sub", whole, zero), scale)


@translates("Trunc")
def _truncate(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value,
    *rest: Value,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: Mode = "FLOOR",
) -> Value:
    """The rest are the two widths, and since version 2 the output's scale between them."""
    whole = b.op("Round", _apply(b, "AddV2", _apply(b, "RealDiv", x, scale), zero))
    if len(rest) == 2:
        place = b.op("Mul", whole, 2.0 ** (_number(b, rest[1]) - _number(b, rest[0])))
    else:
        ratio = b.known(rest[1], "a scale") / b.known(scale, "a scale")
        shift, scale = b.constant(2 ** np.round(np.log2(ratio)), "float32"), rest[1]
        place = _clamped(b, _apply(b, "RealDiv", whole, shift), _number(b, rest[2]), signed, narrow)
        zero = b.op("RealDiv", zero, shift)
    return _apply(b, "Mul", _apply(b, "Sub", _rounded(b, place, rounding_mode, 1), zero), scale)


@translates("MultiThreshold")
def _count_thresholds(
    b: Builder,
    x: Value,
    thresholds: Value,
    *,
    out_dtype: str = "",
    out_scale: float = 1.0,
    out_bias: float = 0.0,
    data_layout: str = "",
) -> Value:
    if not data_layout and len(x.dims) == 3 and thresholds.dims[0] != 1:
        data_layout = "NWC"
    axis, edges = (
        data_layout.index("C") if "C" in data_layout else 1,
        b.known(thresholds, "thresholds"),
    )
    edges = edges.astype(np.float32).reshape(len(edges), *[1] * (len(x.dims) - 1 - axis), -1)
    if edges.shape[-1] == 1:
        reached = b.op("GreaterEqual", _apply(b, "Sub", x, b.constant(edges[..., 0])), 0.0)
        return b.op("SelectV2", reached, out_scale + out_bias, out_bias)
    reached = b.op("GreaterEqual", b.op("Sub", b.reshape(x, (*x.dims, 1)), edges), 0.0)
    count = b.op("Sum", b.cast(reached, "float32"), np.array([len(x.dims)], np.int32))
    return _apply(
        b,
        "AddV2",
        _apply(b, "Mul", count, b.constant(out_scale, "float32")),
        b.constant(out_bias, "float32"),
    )


@translates("XnorPopcountMatMul")
def _count_equal_bits(b: Builder, x: Value, w: Value) -> Value:
    signs = (b.op("Sub", b.op("Mul", bits, 2.0), 1.0) for bits in (x, w))
    return b.op(
        "Mul", b.op("AddV2", b.op("BatchMatMulV2", *signs), float(fixed(x.dims[-1:])[0])), 0.5
    )


@translates("QuantizeLinear")
def _quantize_linearly(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: Literal[0, 1] = 0,
    saturate: int = 1,
) -> Value:
    dtype = b.true_types.get(zero, zero.dtype) if zero else type_name(output_dtype or 2)
    if dtype not in _WIDTHS or {x.dtype, scale.dtype} != {"float32"}:
        raise RefusedNodeError(f"from {x.dtype} to {dtype}")
    whole = b.op("Round", _apply(b, "RealDiv", x, _spread(b, scale, x, axis, block_size)))
    if zero:
        whole = _apply(b, "AddV2", whole, _spread(b, b.cast(zero, "float32"), x, axis, block_size))
    signed, bits = not dtype.startswith("u"), _WIDTHS[dtype]
    y = b.narrowed(_clamped(b, whole, bits, signed, 0), f"{'u' * (not signed)}int{max(bits, 8)}")
    b.true_types[y] = dtype
    return y


@translates("DequantizeLinear")
def _dequantize_linearly(
    b: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: Literal[0, 1] = 0,
) -> Value:
    if "int" not in x.dtype or scale.dtype != "float32":
        raise RefusedNodeError(f"from {x.dtype} to {scale.dtype}")
    y = b.cast(x, "float32")
    if zero:
        y = _apply(b, "Sub", y, _spread(b, b.cast(zero, "float32"), x, axis, block_size))
    return _apply(b, "Mul", y, _spread(b, scale, x, axis, block_size))


def _spread(b: Builder, numbers: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point, so that it broadcasts."""
    if not block_size or not numbers.dims:
        return b.along(numbers, axis, max(1, len(x.dims)))
    (size,) = fixed(x.dims[axis_of(x, axis) :][:1])
    return b.op(
        "GatherV2", numbers, np.arange(size, dtype=np.int32) // block_size, axis_of(x, axis)
    )


def _apply(b: Builder, name: str, x: Value, operand: Value) -> Value:
    """A constant that is all one number becomes a scalar, or nothing if it changes nothing."""
    if not operand.is_constant:
        return b.op(name, x, operand)
    given: Array = b.known(operand, "").astype(np.float32)
    pairs: Any = zip(given.shape[::-1], x.dims[::-1], strict=False)
    if given.ndim > len(x.dims) or any(size not in (1, own) for size, own in pairs):
        return b.op(name, x, given)  # which makes x larger
    return x if (given == (name in ("Mul", "RealDiv"))).all() else b.op(name, x, compact(given))


def _number(b: Builder, width: Value) -> float:
    given = compact(b.known(width, "a width"))
    if given.size != 1 or not 1 <= given.item() <= 32:
        raise RefusedNodeError("with a width for each channel, or one that is not from 1 to 32")
    return float(given.item())


def _clamped(b: Builder, x: Value, bits: float, signed: int, narrow: int) -> Value:
    low, high = (
        (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)
    )
    return b.op("Minimum", b.op("Maximum", x, float(low)), float(high))


def _rounded(b: Builder, x: Value, mode: Mode, signed: int) -> Value:
    name, shift = _ROUNDINGS[mode]
    is_mirrored = signed and mode in _BY_MAGNITUDE
    size = b.op("Abs", x) if is_mirrored else x
    whole = b.op(name, b.op("AddV2", size, shift) if shift else size)
    return (
        b.op("SelectV2", b.op("Less", x, 0.0), b.op("Neg", whole), whole) if is_mirrored else whole
    )
