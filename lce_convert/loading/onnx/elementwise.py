"""Arithmetic, logic and activations."""

import functools
import math
from typing import Literal

import numpy as np

from lce_convert.common.arrays import compact
from lce_convert.graph import Value, traits, walk
from lce_convert.loading.onnx.builder import (
    NARROW_TYPES,
    Builder,
    Narrow,
    RefusedNodeError,
    translates,
)
from lce_convert.loading.onnx.network import type_name

# By ONNX's name, with TensorFlow's.
_ALIKE = {
    **{name: name for name in "Ceil Cos Erf Exp Floor Log Neg Relu Round Sigmoid".split()},  # noqa: SIM905
    **{name: name for name in "Sin Softplus Sqrt Tanh Sub Mul".split()},  # noqa: SIM905
    "Not": "LogicalNot",
    "And": "LogicalAnd",
    "Or": "LogicalOr",
    "Add": "AddV2",
}
_COMPARISONS = {
    **{name: name for name in ("Equal", "Less", "Greater")},
    "LessOrEqual": "LessEqual",
    "GreaterOrEqual": "GreaterEqual",
    "Xor": "NotEqual",
}
_LARGEST = float(np.finfo(np.float32).max)  # which MLIR makes of an infinite constant
_PASS_INFINITY = traits.PICKS | traits.CHOICES | traits.JOINS | {"AddV2"}


@translates(*_ALIKE)
def _alike(b: Builder, *operands: Value) -> Value:
    return b.op(_ALIKE[b.op_type], *operands)


@translates(*_COMPARISONS, narrow=Narrow.MOVES)
def _compare(b: Builder, x: Value, y: Value) -> Value:
    return b.op(_COMPARISONS[b.op_type], x, y)


@translates("Abs")
def _magnitude(b: Builder, x: Value) -> Value:
    return b.op("Maximum", x, b.op("Neg", x)) if "int" in x.dtype else b.op("Abs", x)


@translates("Sign")
def _sign(b: Builder, x: Value) -> Value:
    return b.op("Minimum", b.op("Maximum", x, -1.0), 1.0) if "int" in x.dtype else b.op("Sign", x)


@translates("IsNaN")
def _is_nan(b: Builder, x: Value) -> Value:
    is_nan = b.op("NotEqual", x, x)
    if x.op == "Softmax" and (mask := _infinite_mask(b, x.node.inputs[0])):
        # PyTorch finds the rows that are all masked by their NaN, which a finite mask cannot give.
        highest = b.op(
            "Max", mask, len(mask.dims) - 1, keep_dims=True, shape=[*b.shape(mask)[:-1], 1]
        )
        return b.op("LogicalOr", is_nan, b.op("LessEqual", highest, -_LARGEST))
    return is_nan


def _infinite_mask(b: Builder, scores: Value) -> Value | None:
    """The part of some scores that may be minus infinity, if a constant makes it so."""

    def is_infinite(x: Value) -> bool:
        sources = walk([x], lambda y: y.node.inputs if y.op in _PASS_INFINITY else ())
        floats = (y for y in sources if y.is_constant and y.dtype == "float32")
        return any(np.isneginf(b.known(y, "")).any() for y in floats)

    terms = [*filter(is_infinite, scores.node.inputs if scores.op == "AddV2" else [scores])]
    return next((x for x in (terms if len(terms) < 2 else [scores]) if x.dims), None)


@translates("IsInf")
def _is_infinite(
    b: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1
) -> Value:
    if not (detect_negative or detect_positive):
        return b.filled(b.shape(x), 0, "bool")
    if detect_negative:
        x = b.op("Abs" if detect_positive else "Neg", x)
    return b.op("Greater", x, _LARGEST)


@translates("Identity", narrow=Narrow.MOVES)
def _identity(b: Builder, x: Value) -> Value:
    return x


@translates("Dropout")
def _dropout(
    b: Builder,
    x: Value,
    _: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0,
    seed: int = 0,
) -> tuple[Value, Value]:
    if training and b.known(training, "a training mode").any():
        raise RefusedNodeError("in training mode")
    return x, b.filled(b.shape(x), 1, "bool" if b.opset >= 10 else x.dtype)


@translates("Div")
def _divide(b: Builder, x: Value, y: Value) -> Value:
    if "int" not in x.dtype:
        return b.op("RealDiv", x, y)
    magnitudes = [_magnitude(b, x), _magnitude(b, y)]
    if x.dtype != "int64" or (x.is_constant and y.is_constant):
        whole = b.op("FloorDiv", *magnitudes)
    elif b.sizes.are_sizes(x, y):
        whole = b.cast(b.op("FloorDiv", *(b.cast(v, "int32") for v in magnitudes)), "int64")
    else:
        whole = _long_division(b, *magnitudes)
    is_negative = b.op("NotEqual", b.op("Less", x, 0.0), b.op("Less", y, 0.0))
    return b.op("SelectV2", is_negative, b.op("Neg", whole), whole)


def _long_division(b: Builder, x: Value, y: Value) -> Value:
    """`x // y` of two int64 magnitudes, which LiteRT divides only in 32 bits or as floats.

    Each round takes away an estimate that is a little low, and so finds 16 more bits.
    """
    factor, parts = b.op("RealDiv", 1 - 2.0**-16, b.cast(y, "float32")), []
    for _ in range(4):
        parts.append(b.cast(b.op("Mul", b.cast(x, "float32"), factor), "int64"))
        x = b.op("Sub", x, b.op("Mul", parts[-1], y))
    parts.append(b.cast(b.op("GreaterEqual", x, y), "int64"))
    return functools.reduce(functools.partial(b.op, "AddV2"), parts)


@translates("Mod")
def _modulo(b: Builder, x: Value, y: Value, *, fmod: int = 0) -> Value:
    if not fmod:
        return b.op("FloorMod", x, y)
    rest = b.op("FloorMod", _magnitude(b, x), _magnitude(b, y))
    return b.op("SelectV2", b.op("Less", x, 0.0), b.op("Neg", rest), rest)


@translates("Atan")
def _arctangent(b: Builder, x: Value) -> Value:
    return b.op("Atan2", x, b.filled(b.shape(x), 1), shape=b.shape(x))


@translates("Reciprocal")
def _reciprocal(b: Builder, x: Value) -> Value:
    return b.op("RealDiv", 1.0, x)


@translates("Pow")
def _power(b: Builder, x: Value, y: Value) -> Value:
    if "int" in x.dtype and "int" not in y.dtype:
        raise RefusedNodeError("of integers to a float")
    if y.is_constant and not y.dims and (exponent := float(b.known(y, "an exponent"))) in (0.5, 2):
        return b.op("Sqrt", x) if exponent < 1 else b.op("Mul", x, x)
    return b.op("Pow", x, b.cast(y, x.dtype))


@translates("Min", "Max", narrow=Narrow.MOVES)
def _extreme(b: Builder, *operands: Value) -> Value:
    return functools.reduce(functools.partial(b.op, f"{b.op_type}imum"), operands)


@translates("Sum", "Mean")
def _total(b: Builder, *operands: Value) -> Value:
    total = functools.reduce(functools.partial(b.op, "AddV2"), operands)
    return total if b.op_type == "Sum" else b.op("RealDiv", total, float(len(operands)))


@translates("Where", narrow=Narrow.MOVES)
def _choose(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.op("SelectV2", condition, x, y)


@translates("Clip", narrow=Narrow.MOVES)
def _clip(
    b: Builder,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    ends = [given or named for given, named in ((low, min), (high, max))]
    numbers = [
        b.known(end, "").tolist() if isinstance(end, Value) and end.is_constant else end
        for end in ends
    ]
    if numbers == [0, 6] and x.dtype == "float32":
        return b.op("Relu6", x)
    for name, end in zip(("Maximum", "Minimum"), ends, strict=True):
        x = x if end is None else b.op(name, x, end)
    return x


@translates("Cast", narrow=Narrow.READS)
def _cast(b: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "") -> Value:
    return _converted(b, x, type_name(to))


@translates("CastLike", narrow=Narrow.READS)
def _cast_like(
    b: Builder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = ""
) -> Value:
    return _converted(b, x, b.true_types.get(like, like.dtype))


def _converted(b: Builder, x: Value, dtype: str) -> Value:
    if dtype not in ("float32", "float64", "float16", "int64", "int32", "bool", *NARROW_TYPES):
        raise RefusedNodeError(f"to {dtype}")
    if dtype == "bool" and x.dtype != "bool":
        return b.op("NotEqual", b.cast(x, "float32") if x.dtype in NARROW_TYPES else x, 0.0)
    return b.cast(x, dtype)


@translates("LeakyRelu")
def _leaky_relu(b: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return b.op("LeakyRelu", x, alpha=alpha)


@translates("PRelu")
def _prelu(b: Builder, x: Value, slope: Value) -> Value:
    """A PReLU as Keras writes it, of which MLIR makes one op."""
    if slope.is_constant and (alpha := compact(b.known(slope, ""))).size == 1:
        return b.op("LeakyRelu", x, alpha=float(alpha.item()))
    negative = b.op("Mul", b.op("Neg", slope), b.op("Relu", b.op("Neg", x)))
    return b.op("AddV2", b.op("Relu", x), negative)


@translates("ThresholdedRelu")
def _thresholded_relu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.op("SelectV2", b.op("Greater", x, alpha), x, 0.0)


@translates("Elu")
def _elu(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    if alpha == 1:
        return b.op("Elu", x)
    return b.op("AddV2", b.op("Relu", x), b.op("Mul", b.op("Elu", b.op("Minimum", x, 0.0)), alpha))


@translates("Selu")
def _selu(b: Builder, x: Value, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Value:
    return b.op("Mul", _elu(b, x, alpha=alpha), gamma)


@translates("HardSigmoid")
def _hard_sigmoid(b: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return _clip(b, b.op("AddV2", b.op("Mul", x, alpha), beta), min=0.0, max=1.0)


@translates("HardSwish")
def _hard_swish(b: Builder, x: Value) -> Value:
    return b.op("Mul", b.op("Mul", x, b.op("Relu6", b.op("AddV2", x, 3.0))), 1 / 6)


@translates("Softsign")
def _softsign(b: Builder, x: Value) -> Value:
    return b.op("RealDiv", x, b.op("AddV2", b.op("Abs", x), 1.0))


@translates("Mish")
def _mish(b: Builder, x: Value) -> Value:
    return b.op("Mul", x, b.op("Tanh", b.op("Softplus", x)))


@translates("Swish")
def _swish(b: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return b.op("Mul", x, b.op("Sigmoid", x if alpha == 1 else b.op("Mul", x, alpha)))


@translates("Gelu")
def _gelu(b: Builder, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    if approximate == "tanh":
        cubic = b.op("AddV2", x, b.op("Mul", b.op("Mul", b.op("Mul", x, x), x), 0.044715))
        gaussian = b.op("Tanh", b.op("Mul", cubic, math.sqrt(2 / np.pi)))
    else:
        gaussian = b.op("Erf", b.op("Mul", x, math.sqrt(0.5)))
    return b.op("Mul", b.op("Mul", x, 0.5), b.op("AddV2", gaussian, 1.0))
