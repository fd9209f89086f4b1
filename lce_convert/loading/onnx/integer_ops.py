"""The ops that onnxruntime's quantizers write, as float ops between quantizers."""

from typing import Any, Literal

import numpy as np

from lce_convert.bridge.own_layers import ROUNDS_ITS_INPUT
from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.fields import unpack_rows
from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import (
    MICROSOFT,
    Builder,
    Ints,
    Narrow,
    RefusedNodeError,
    translates,
)
from lce_convert.loading.onnx.linear import WIDTHS, clamped, dequantize, quantize, stated_weight
from lce_convert.loading.onnx.windows import AutoPad

Zero = Value | None  # a zero point, which may be left out


@translates("QLinearConv", narrow=Narrow.READS)
def _convolve(
    b: Builder,
    *given: Any,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    x, w = dequantize(b, *given[:3]), dequantize(b, *given[3:6], axis=0)
    bias = _real_bias(b, given[8], given[1], given[4]) if given[8:] else None
    window = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    return quantize(b, b.translated("Conv", x, w, bias, group=group, **window), *given[6:8])


@translates("QLinearMatMul", narrow=Narrow.READS)
def _multiply(b: Builder, *given: Any) -> Value:
    x, w = dequantize(b, *given[:3], axis=-2), dequantize(b, *given[3:6], axis=-1)
    return quantize(b, b.translated("MatMul", x, w), *given[6:8], axis=-2)


@translates("QGemm", narrow=Narrow.READS, domain=MICROSOFT)
def _multiply_and_add(
    b: Builder,
    *given: Any,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    x, w = dequantize(b, *given[:3]), dequantize(b, *given[3:6], axis=0 if transB else 1)
    bias = _real_bias(b, given[6], given[1], given[4]) if given[6:] else None
    y = b.translated("Gemm", x, w, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return quantize(b, y, *given[7:]) if any(given[7:]) else y


@translates("QLinearAdd", "QLinearMul", narrow=Narrow.READS, domain=MICROSOFT)
def _combine(b: Builder, *given: Any) -> Value:
    operands = dequantize(b, *given[:3]), dequantize(b, *given[3:6])
    return _like(b, b.translated(_float_op(b), *operands), given[0], *given[6:])


@translates("QLinearSigmoid", narrow=Narrow.READS, domain=MICROSOFT)
def _sigmoid(b: Builder, *given: Any) -> Value:
    return _of_one_operand(b, given)


@translates("QLinearLeakyRelu", narrow=Narrow.READS, domain=MICROSOFT)
def _leaky_relu(b: Builder, *given: Any, alpha: float = 0.01) -> Value:
    return _of_one_operand(b, given, alpha=alpha)


@translates("QLinearSoftmax", narrow=Narrow.READS, domain=MICROSOFT)
def _softmax(b: Builder, *given: Any, opset: int, axis: int = -1) -> Value:
    own, b.opset = b.opset, opset
    y = _of_one_operand(b, given, axis=axis)
    b.opset = own
    return y


@translates("QLinearGlobalAveragePool", narrow=Narrow.READS, domain=MICROSOFT)
def _average_globally(b: Builder, *given: Any, channels_last: Literal[0] = 0) -> Value:
    return _of_one_operand(b, given)


@translates("QLinearAveragePool", narrow=Narrow.READS, domain=MICROSOFT)
def _average(
    b: Builder,
    *given: Any,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: Literal[0] = 0,
    count_include_pad: int = 0,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    return _of_one_operand(
        b, given, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window
    )


@translates("QLinearConcat", narrow=Narrow.READS, domain=MICROSOFT)
def _concatenate(b: Builder, scale: Value, zero: Zero, *given: Any, axis: int) -> Value:
    parts = (dequantize(b, *given[first : first + 3]) for first in range(0, len(given), 3))
    return _like(b, b.translated("Concat", *parts, axis=axis), given[0], scale, zero)


@translates("QLinearWhere", narrow=Narrow.READS, domain=MICROSOFT)
def _choose(b: Builder, condition: Value, *given: Any) -> Value:
    options = dequantize(b, *given[:3]), dequantize(b, *given[3:6])
    return _like(b, b.translated("Where", condition, *options), given[0], *given[6:])


@translates("DynamicQuantizeLinear")
def _quantize_dynamically(b: Builder, x: Value) -> tuple[Value, Value, Value]:
    if b.stated and b.node in b.stated.dynamic:
        # Its products round for themselves, so the floats stand for codes with a scale of 1.
        b.unrounded.add(x)
        return x, b.constant(1, "float32"), b.constant(0, "uint8")
    axes = np.arange(len(x.dims), dtype=np.int32)
    low, high = (
        b.op("Minimum", b.op("Min", x, axes), 0.0),
        b.op("Maximum", b.op("Max", x, axes), 0.0),
    )
    width = b.op("Sub", high, low)
    scale = b.op("SelectV2", b.op("Equal", width, 0.0), 1.0, b.op("RealDiv", width, 255.0))
    zero = b.op("Round", clamped(b, b.op("RealDiv", b.op("Neg", low), scale), 8, 0, 0))
    codes = clamped(b, b.op("AddV2", b.op("Round", b.op("RealDiv", x, scale)), zero), 8, 0, 0)
    return b.narrowed(codes, "uint8"), scale, b.narrowed(zero, "uint8")


@translates("MatMulInteger", narrow=Narrow.READS)
def _multiply_codes(
    b: Builder, x: Value, w: Value, x_zero: Zero = None, w_zero: Zero = None
) -> Value:
    sums = b.translated("MatMul", _centred(b, x, x_zero, -2), _centred(b, w, w_zero, -1))
    return _as_sums(b, sums, x, w)


@translates("ConvInteger", narrow=Narrow.READS)
def _convolve_codes(
    b: Builder,
    x: Value,
    w: Value,
    x_zero: Zero = None,
    w_zero: Zero = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    window = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    operands = _centred(b, x, x_zero, 1), _centred(b, w, w_zero, 0)
    return _as_sums(b, b.translated("Conv", *operands, group=group, **window), x, w)


@translates("MatMulNBits", narrow=Narrow.READS, domain=MICROSOFT)
def _multiply_blocks(
    b: Builder,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Zero = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,  # noqa: N803
    N: int,  # noqa: N803
    block_size: int,
    accuracy_level: int = 0,
    bits: Literal[2, 4, 8] = 4,
) -> Value:
    if groups or scales.dtype != "float32":
        raise RefusedNodeError("with g_idx" if groups else f"on {scales.dtype}")
    blocks = -(-K // block_size)
    codes = unpack_rows(b.known(packed, "weights").reshape(N, -1), bits, K)
    zero: Any = np.full((N, blocks), 1 << bits - 1)
    if zeros:
        zero = b.known(zeros, "zero points").reshape(N, -1)
        zero = unpack_rows(zero, bits, blocks) if zero.dtype == np.uint8 else zero
    scale, zero = (
        _by_weight(part, block_size, K) for part in (b.known(scales, "scales").reshape(N, -1), zero)
    )
    y = b.translated(
        "MatMul", x, b.transpose(stated_weight(b, codes, scale, zero, bits=bits), [1, 0])
    )
    if b.stated and b.node in b.stated.dynamic:
        _let_products_round(b)
    return b.op("AddV2", y, bias) if bias else y


@translates("GatherBlockQuantized", narrow=Narrow.READS, domain=MICROSOFT)
def _gather_blocks(
    b: Builder,
    table: Value,
    ids: Value,
    scales: Value,
    zeros: Zero = None,
    *,
    bits: Literal[4] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    if WIDTHS.get(b.true_types.get(table, "")) != 4:
        raise RefusedNodeError("with codes that are not int4 or uint4")
    real = dequantize(b, table, scales, zeros, axis=quantize_axis, block_size=block_size)
    return b.translated("Gather", real, ids, axis=gather_axis)


def _float_op(b: Builder) -> str:
    return b.op_type.removeprefix("QLinear")


def _of_one_operand(b: Builder, given: tuple[Any, ...], **attrs: Any) -> Value:
    y = b.translated(_float_op(b), dequantize(b, *given[:3]), **attrs)
    return _like(b, y, given[0], *given[3:])


def _like(b: Builder, y: Value, operand: Value, scale: Value, zero: Zero = None) -> Value:
    """The codes of a result, which have the type of the operand's."""
    return quantize(b, y, scale, zero or b.constant(0, operand.dtype))


def _real_bias(b: Builder, sums: Value | None, x_scale: Value, w_scale: Value) -> Value | None:
    return sums and b.op("Mul", b.cast(sums, "float32"), b.op("Mul", x_scale, w_scale))


def _centred(b: Builder, codes: Value, zero: Zero, axis: int) -> Value:
    """Codes less their zero point, as floats."""
    if codes.dtype == "float32":
        return codes
    if zero and len(zero.dims) > 1:
        return b.op("Sub", b.cast(codes, "float32"), b.cast(zero, "float32"))
    stated = b.stated
    b.stated = stated if codes.is_constant else None  # a scale of 1 is no activation's own
    real = dequantize(b, codes, b.constant(1, "float32"), zero, axis=axis)
    b.stated = stated
    return real


def _as_sums(b: Builder, sums: Value, *operands: Value) -> Value:
    if b.unrounded.isdisjoint(operands):
        return b.narrowed(sums, "int32")
    _let_products_round(b)
    return sums


def _let_products_round(b: Builder) -> None:
    for node in b.graph.created:
        if node.op in traits.WEIGHTED:
            node.attrs[ROUNDS_ITS_INPUT] = True


def _by_weight(by_block: Array, block_size: int, depth: int) -> Array:
    """A number for each weight of a matrix, or one for all if they are the same."""
    if (by_block == by_block.flat[0]).all():
        return by_block[:1, :1]
    return np.repeat(by_block, block_size, axis=1)[:, :depth]
