"""An op of one operand with 256 codes is a table, whose entries are TFLite Micro's results."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.firmware import fixed_point as fixed
from lce_convert.firmware.fixed_point import Multiplier, scale_of, zero_of
from lce_convert.flatbuffer import Operator

Steps = Callable[[int], int]  # from the input's distance to its zero point, to the result's
_erf = np.vectorize(math.erf)
# TFLite Micro lacks these ops in int8, or works them out in float.
_FUNCTIONS: dict[str, Callable[[Array, Any], Any]] = {
    "ELU": lambda x, _: np.where(x < 0, np.exp(x) - 1, x),
    "EXP": lambda x, _: np.exp(x),
    "LOG": lambda x, _: np.log(x),
    "SQRT": lambda x, _: np.sqrt(x),
    "NEG": lambda x, _: -x,
    "RELU6": lambda x, _: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x, _: np.clip(x, -1, 1),
    "RELU_0_TO_1": lambda x, _: np.clip(x, 0, 1),
    "GELU": lambda x, given: x / 2 * (1 + _gaussian(x, given.approximate)),
}


def is_a_table(op: Operator) -> bool:
    tensors = *op.operands, op.output
    has_bytes = all(t.dtype in ("int8", "uint8") and t.quantization for t in tensors)
    return has_bytes and op.code in (*_FUNCTIONS, *_IN_INTEGERS)


def table_of(op: Operator, codes: Array) -> Array:
    x, y = op.input(0), op.output
    if op.code in _IN_INTEGERS:
        steps = np.array(
            [*map(_IN_INTEGERS[op.code](op), (codes.astype(int) - zero_of(x)).tolist())]
        )
    else:
        with np.errstate(all="ignore"):
            real = _FUNCTIONS[op.code](x.real(codes), op.options) * (1 / scale_of(y))
        steps = np.array([*map(fixed.nearest, np.clip(np.nan_to_num(real), -512, 512).tolist())])
    limits = np.iinfo(y.dtype)
    return np.asarray(np.clip(steps + zero_of(y), limits.min, limits.max), y.dtype)


def sigmoid_table() -> Array:
    """The sigmoid in int16. Each entry is moved by half of what interpolation loses."""
    at, between = (65536 / (1 + np.exp(-(np.arange(257) + half) / 24)) for half in (0, 0.5))
    table = np.rint(at[:-1] + (between[:-1] - (at[:-1] + at[1:]) / 2) / 2)
    return np.append(table[:-1], 65535).astype(np.uint16)


def interpolation_table(function: Callable[[Array], Any], scale: float, zero: int) -> Array:
    """A function from -1 to 1 at 513 places of an int16 operand, moved as in `sigmoid_table`."""
    low, high = (np.float32(scale) * np.float32(end - zero) for end in (-32768, 32767))
    step, unit = (high - low) / np.float32(512), np.float32(65536) / np.float32(2)
    places = low + np.arange(513, dtype=np.float32) * step
    at, between = (function(x).astype(np.float32) * unit for x in (places, places + step / 2))
    rounded = np.vectorize(fixed.nearest)
    errors = rounded((at[1:] + rounded(at[:-1]).astype(np.float32)) / 2) - rounded(between[:-1])
    moved = rounded(at) - np.append(rounded(errors / 2), 0)
    return np.asarray(np.clip(moved, -32768, 32767), np.int16)


def _gaussian(x: Array, approximate: bool) -> Any:
    return np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)) if approximate else _erf(x / 2**0.5)


def _ratio(op: Operator) -> Multiplier:
    return Multiplier.of(scale_of(op.input(0)) / scale_of(op.output))


def _leaky(op: Operator) -> Steps:
    alpha = np.float32(op.options.alpha)
    slope = Multiplier.of(scale_of(op.input(0)) * abs(alpha) / scale_of(op.output))
    return lambda a: _ratio(op).times(a) if a >= 0 else slope.times(a) * (-1 if alpha < 0 else 1)


def _inverse_root(op: Operator) -> Steps:
    scale = Multiplier.of(1 / float(np.sqrt(scale_of(op.input(0))) * scale_of(op.output)))

    def steps(a: int) -> int:
        root = fixed.inverse_root(a)
        wide = Multiplier(root.value, root.shift - 20).times(1)
        return Multiplier(scale.value, scale.shift + 20).times(wide) if a > 0 else 512

    return steps


def _sigmoid_or_tanh(op: Operator) -> Steps:
    """LOGISTIC or TANH in fixed point, where the input has four whole bits."""
    scale = Multiplier.of(min(float(scale_of(op.input(0))), 4) * (1 << 27))
    radius = (15 << 27) >> max(-scale.shift, 0)
    is_tanh = op.code == "TANH"

    def steps(a: int) -> int:
        if abs(a) >= radius:
            if is_tanh:
                return -128 if a < 0 else 128
            return 256 if a > 0 else 0
        x = scale.times(a)
        share = fixed.twice_reciprocal(fixed.exponential(-abs(x), 5 if is_tanh else 4))
        if is_tanh:
            return fixed.shift_right(fixed.shift_left(share - (1 << 29), 2), 24) * int(np.sign(x))
        above = fixed.shift_left(share, 1) if x else 1 << 30
        return fixed.shift_right(above if x >= 0 else fixed.ONE - above, 23)

    wanted = 1 / (128 if is_tanh else 256) / float(scale_of(op.output))  # which is 1 as a rule
    return lambda a: fixed.nearest(steps(a) * wanted)


def _hard_swish(op: Operator) -> Steps:
    """A hard swish in 16 bits."""
    fine = scale_of(op.input(0)) / np.float32(128)
    out, gate = (Multiplier.of(fine / x) for x in (scale_of(op.output), np.float32(3 / 32768)))
    short_out, short_gate = (min((x.value + (1 << 15)) >> 16, 32767) for x in (out, gate))

    def steps(a: int) -> int:
        opening = fixed.shift_left(a << 7, max(-gate.shift - 1, 0), 15)
        opening = fixed.product(opening, short_gate, 15)
        if gate.shift < 0:
            opening = fixed.shift_left(opening, 1, 15)
        opening = (fixed.shift_right(opening, max(gate.shift, 0)) + (1 << 15)) >> 1
        gated = int(opening * fixed.product(a << 7, short_out, 15) / (1 << 15))
        return fixed.shift_right(gated << max(-out.shift, 0), max(out.shift, 0))

    return steps


_IN_INTEGERS: dict[str, Callable[[Operator], Steps]] = {
    "QUANTIZE": lambda op: (
        Multiplier.of(float(scale_of(op.input(0))) / float(scale_of(op.output))).times
    ),
    "RELU": lambda op: lambda a: max(_ratio(op).times(a), 0),
    "ABS": lambda op: lambda a: _ratio(op).times(abs(a)),
    "LEAKY_RELU": _leaky,
    "RSQRT": _inverse_root,
    "LOGISTIC": _sigmoid_or_tanh,
    "TANH": _sigmoid_or_tanh,
    "HARD_SWISH": _hard_swish,
}
