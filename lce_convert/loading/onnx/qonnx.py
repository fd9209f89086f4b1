"""The quantizers of QONNX, as the arithmetic that they stand for."""

from typing import Literal

import numpy as np

from lce_convert.common.arrays import compact
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import (
    ANY_DOMAIN,
    Builder,
    RefusedNodeError,
    fixed,
    translates,
)
from lce_convert.loading.onnx.linear import apply, clamped

Mode = Literal[
    "ROUND", "HALF_EVEN", "CEIL", "FLOOR", "UP", "DOWN", "ROUND_TO_ZERO", "HALF_UP", "HALF_DOWN"
]

# What each does to a number that is not negative. The last five treat a negative one alike.
_ROUNDINGS = {
    "ROUND": ("Round", 0.0),
    "HALF_EVEN": ("Round", 0.0),
    "CEIL": ("Ceil", 0.0),
    "FLOOR": ("Floor", 0.0),
    "UP": ("Ceil", 0.0),
    "DOWN": ("Floor", 0.0),
    "ROUND_TO_ZERO": ("Floor", 0.0),
    "HALF_UP": ("Floor", 0.5),
    "HALF_DOWN": ("Ceil", -0.5),
}
_BY_MAGNITUDE = ("UP", "DOWN", "ROUND_TO_ZERO", "HALF_UP", "HALF_DOWN")


@translates("BipolarQuant", domain=ANY_DOMAIN)
def _bipolar(b: Builder, x: Value, scale: Value) -> Value:
    return apply(b, "Mul", b.op("SelectV2", b.op("GreaterEqual", x, 0.0), 1.0, -1.0), scale)


@translates("Quant", "IntQuant", domain=ANY_DOMAIN)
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
    bits, place = _number(b, width), apply(b, "AddV2", apply(b, "RealDiv", x, scale), zero)
    if bits == 1 and signed:
        whole = _bipolar(b, place, b.constant(1, "float32"))
    else:
        whole = _rounded(b, clamped(b, place, bits, signed, narrow), rounding_mode, signed)
    return apply(b, "Mul", apply(b, "Sub", whole, zero), scale)


@translates("Trunc", domain=ANY_DOMAIN)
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
    """Drop low bits. The rest are the two widths, and since version 2 a scale between them."""
    whole = b.op("Round", apply(b, "AddV2", apply(b, "RealDiv", x, scale), zero))
    if len(rest) == 2:
        place = b.op("Mul", whole, 2.0 ** (_number(b, rest[1]) - _number(b, rest[0])))
    else:
        ratio = b.known(rest[1], "a scale") / b.known(scale, "a scale")
        shift, scale = b.constant(2 ** np.round(np.log2(ratio)), "float32"), rest[1]
        place = clamped(b, apply(b, "RealDiv", whole, shift), _number(b, rest[2]), signed, narrow)
        zero = b.op("RealDiv", zero, shift)
    return apply(b, "Mul", apply(b, "Sub", _rounded(b, place, rounding_mode, 1), zero), scale)


@translates("MultiThreshold", domain=ANY_DOMAIN)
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
    is_last = data_layout.endswith("C") if data_layout else len(x.dims) == 3
    axis = len(x.dims) - 1 if is_last else min(1, len(x.dims) - 1)
    edges = b.known(thresholds, "thresholds")
    edges = edges.astype(np.float32).reshape(len(edges), *[1] * (len(x.dims) - 1 - axis), -1)
    if edges.shape[-1] == 1:
        reached = b.op("GreaterEqual", apply(b, "Sub", x, b.constant(edges[..., 0])), 0.0)
        return b.op("SelectV2", reached, out_scale + out_bias, out_bias)
    reached = b.op("GreaterEqual", b.op("Sub", b.reshape(x, (*b.shape(x), 1)), edges), 0.0)
    count = b.op("Sum", b.cast(reached, "float32"), np.array([len(x.dims)], np.int32))
    return apply(
        b,
        "AddV2",
        apply(b, "Mul", count, b.constant(out_scale, "float32")),
        b.constant(out_bias, "float32"),
    )


@translates("XnorPopcountMatMul", domain=ANY_DOMAIN)
def _count_equal_bits(b: Builder, x: Value, w: Value) -> Value:
    signs = (b.op("Sub", b.op("Mul", bits, 2.0), 1.0) for bits in (x, w))
    return b.op(
        "Mul", b.op("AddV2", b.op("BatchMatMulV2", *signs), float(fixed(x.dims[-1:])[0])), 0.5
    )


def _number(b: Builder, width: Value) -> float:
    given = compact(b.known(width, "a width"))
    if given.size != 1 or not 1 <= given.item() <= 32:
        raise RefusedNodeError("with a width for each channel, or one that is not from 1 to 32")
    return float(given.item())


def _rounded(b: Builder, x: Value, mode: Mode, signed: int) -> Value:
    name, shift = _ROUNDINGS[mode]
    is_mirrored = signed and mode in _BY_MAGNITUDE
    size = b.op("Abs", x) if is_mirrored else x
    whole = b.op(name, b.op("AddV2", size, shift) if shift else size)
    return (
        b.op("SelectV2", b.op("Less", x, 0.0), b.op("Neg", whole), whole) if is_mirrored else whole
    )
