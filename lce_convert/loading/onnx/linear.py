"""QuantizeLinear and DequantizeLinear.

They become the arithmetic that they stand for. If the builder has them `stated`, a weight keeps its
codes instead, and an activation of 8 bits becomes one op that rounds it.
"""

from typing import Any, Literal

import numpy as np

from lce_convert.common.arrays import Array, compact
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.pseudo_ops import ROUND_TO_INT8
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import (
    MICROSOFT,
    Builder,
    Codes,
    Narrow,
    RefusedNodeError,
    axis_of,
    fixed,
    translates,
)
from lce_convert.loading.onnx.network import type_name

WIDTHS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8, 16)}


@translates("QuantizeLinear", narrow=Narrow.READS)
@translates("QuantizeLinear", narrow=Narrow.READS, domain=MICROSOFT)
def quantize(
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
    if dtype not in WIDTHS or {x.dtype, scale.dtype} != {"float32"}:
        raise RefusedNodeError(f"from {x.dtype} to {dtype}")
    if grid := _stated_grid(b, x, scale, zero, dtype):
        return rounded(b, grid)
    whole = b.op("Round", apply(b, "RealDiv", x, _spread(b, scale, x, axis, block_size)))
    if zero:
        whole = apply(b, "AddV2", whole, _spread(b, b.cast(zero, "float32"), x, axis, block_size))
    is_signed, bits = not dtype.startswith("u"), WIDTHS[dtype]
    container = f"{'int' if is_signed else 'uint'}{max(bits, 8)}"
    y = b.narrowed(clamped(b, whole, bits, is_signed, 0), container)
    b.true_types[y] = dtype
    return y


@translates("DequantizeLinear", narrow=Narrow.READS)
@translates("DequantizeLinear", narrow=Narrow.READS, domain=MICROSOFT)
def dequantize(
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
    dtype = b.true_types.get(x, x.dtype)
    grid = _stated_grid(b, x, scale, zero, dtype)
    if grid and x in b.codes and b.codes[x][1:] == grid[1:]:
        return b.codes[x].real
    scale = _spread(b, scale, x, axis, block_size)
    zero = zero and _spread(b, b.cast(zero, "float32"), x, axis, block_size)
    is_a_weight = len(x.dims) > 1 and all(v.is_constant for v in (x, scale, zero or x))
    if b.stated and is_a_weight and WIDTHS.get(dtype, 32) <= 8:
        parts = b.known(x, ""), b.known(scale, ""), b.known(zero, "") if zero else np.float32(0)
        return stated_weight(b, *parts, bits=WIDTHS[dtype])
    y = b.cast(x, "float32")
    y = apply(b, "Mul", apply(b, "Sub", y, zero) if zero else y, scale)
    return b.codes[rounded(b, grid._replace(real=y))].real if grid else y


def stated_weight(b: Builder, codes: Array, scale: Array, zero: Any, *, bits: int) -> Value:
    """The constant `(codes - zero) * scale`, which keeps those parts if the builder wants them."""
    half = (1 << bits - 1) * (codes.dtype.kind == "u")
    numbers, zero = (codes - half).view(np.int8), np.asarray(zero, np.float32) - half
    encoding = Encoding(codes.shape, numbers, scale, bits=bits, zero=zero)
    weight = b.constant(encoding.real())
    if b.stated:
        weight.node.attrs["encoding"] = encoding
    return weight


def rounded(b: Builder, grid: Codes) -> Value:
    """The codes of some floats. Only an op that cannot read their real values computes them."""
    is_signed = grid.dtype == "int8"
    attrs = {"scale": grid.scale, "zero_point": grid.zero if is_signed else grid.zero - 128}
    real = grid.real
    if real.op != ROUND_TO_INT8 or real.node.attrs != attrs:
        real = b.graph.node(ROUND_TO_INT8, [real], attrs, [("float32", real.shape)]).output
    whole = b.op("AddV2", b.op("Round", b.op("RealDiv", real, grid.scale)), float(grid.zero))
    b.codes[codes := b.narrowed(whole, grid.dtype)] = grid._replace(real=real)
    return codes


def apply(b: Builder, name: str, x: Value, operand: Value) -> Value:
    """Apply an op. A uniform constant becomes a scalar, or is dropped if it is neutral."""
    if not operand.is_constant:
        return b.op(name, x, operand)
    given: Array = b.known(operand, "").astype(np.float32)
    pairs: Any = zip(given.shape[::-1], x.dims[::-1], strict=False)
    if given.ndim > len(x.dims) or any(size not in (1, own) for size, own in pairs):
        return b.op(name, x, given)  # which makes x larger
    return x if (given == (name in ("Mul", "RealDiv"))).all() else b.op(name, x, compact(given))


def clamped(b: Builder, x: Value, bits: float, signed: int, narrow: int) -> Value:
    low, high = (
        (narrow - 2 ** (bits - 1), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - narrow)
    )
    return b.op("Minimum", b.op("Maximum", x, float(low)), float(high))


def _stated_grid(
    b: Builder, x: Value, scale: Value, zero: Value | None, dtype: str
) -> Codes | None:
    """The one scale and zero point of an activation that is to be computed in int8."""
    parts = [scale, zero] if zero else [scale]
    if not (b.stated and b.stated.is_static) or x.is_constant or WIDTHS.get(dtype) != 8:
        return None
    if not all(part.is_constant and b.known(part, "").size == 1 for part in parts):
        return None
    step, first = b.known(scale, "").item(), b.known(zero, "").item() if zero else 0
    return Codes(x, step, first, dtype) if np.finfo(np.float32).tiny <= step < np.inf else None


def _spread(b: Builder, numbers: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point, so that it broadcasts."""
    if not block_size or not numbers.dims:
        return b.along(numbers, axis, max(1, len(x.dims)))
    (size,) = fixed(x.dims[axis_of(x, axis) :][:1])
    return b.op(
        "GatherV2", numbers, np.arange(size, dtype=np.int32) // block_size, axis_of(x, axis)
    )
