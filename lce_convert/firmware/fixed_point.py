"""The integer arithmetic of TFLite Micro's reference kernels, for what is worked out in advance.

A product of scales is taken in the same precision as there, since its last bit can move a result.
"""

import math
from typing import NamedTuple

import numpy as np

from lce_convert.firmware.program import UnsupportedFormError
from lce_convert.flatbuffer import Tensor, lce

ONE = (1 << 31) - 1
_FAR = 1 << 17  # steps, beyond any code
ACTIVATION_RANGES = {lce.RELU: (0, math.inf), lce.RELU_N1_TO_1: (-1, 1), lce.RELU6: (0, 6)}


class Multiplier(NamedTuple):
    """A real factor in fixed point, which stands for `value / 2 ** (31 + shift)`."""

    value: int
    shift: int

    @classmethod
    def of(cls, real: float | np.float32) -> "Multiplier":
        if not 0 <= real < 1 << 30:
            raise UnsupportedFormError("with scales that lie too far apart")
        fraction, exponent = math.frexp(real)
        if (value := nearest(fraction * (1 << 31))) > ONE:
            value, exponent = value // 2, exponent + 1
        return cls(value, -exponent) if value and exponent >= -31 else cls(1 << 30, 31)

    def times(self, x: int) -> int:
        return shift_right(product(x << max(-self.shift, 0), self.value), max(self.shift, 0))

    def in_c(self, x: str) -> str:
        return f"lce_rescale({x}, {self.value}, {self.shift})"


def scale_of(tensor: Tensor) -> np.float32:
    assert tensor.quantization
    return np.float32(tensor.quantization.scale[0])


def zero_of(tensor: Tensor) -> int:
    return tensor.quantization.zero_point[0] if tensor.quantization else 0


def is_int8(*tensors: Tensor) -> bool:
    return all(t.dtype == "int8" and t.quantization for t in tensors)


def has_codes(*tensors: Tensor) -> bool:
    """Whether they are all in int8, or all in int16."""
    types = {t.dtype if t.quantization else "" for t in tensors}
    return types in ({"int8"}, {"int16"})


def code_range(y: Tensor, activation: int) -> tuple[int, int]:
    """The lowest and the highest code of a result after a fused activation."""
    limits = np.iinfo(y.dtype)
    low, high = (
        nearest(float(np.clip(np.float32(end) / scale_of(y), -_FAR, _FAR))) + zero_of(y)
        for end in ACTIVATION_RANGES.get(activation, (-math.inf, math.inf))
    )
    return max(low, limits.min), min(high, limits.max)


def nearest(x: float) -> int:
    """The nearest integer, with ties away from zero."""
    return int(math.copysign(math.floor(abs(x) + 0.5), x))


def product(a: int, b: int, bits: int = 31) -> int:
    """The rounded and saturated product of two numbers that have `bits` bits of fraction."""
    return min((a * b + (1 << bits - 1)) >> bits, (1 << bits) - 1)


def shift_right(x: int, shift: int) -> int:
    """Divide by a power of two, with ties away from zero."""
    if not shift:
        return x
    # It does not branch on the sign, since verification also passes arrays.
    return (x + (1 << shift - 1) - (x < 0)) >> shift


def shift_left(x: int, shift: int, bits: int = 31) -> int:
    """Multiply by a power of two, and saturate."""
    return min(max(x << shift, -1 << bits), (1 << bits) - 1)


def exponential(x: int, whole_bits: int) -> int:
    """The exponential of an x up to zero: a polynomial, and a factor for each higher bit."""
    quarter = 1 << 29 - whole_bits
    rest = x % quarter - quarter
    t = (rest << whole_bits) + (1 << 28)
    square = product(t, t)
    higher = shift_right(product(square, square), 2) + product(square, t)
    series = t + shift_right(product(higher, _fixed(1 / 3)) + square, 1)
    result = _fixed(math.exp(-1 / 8)) + product(_fixed(math.exp(-1 / 8)), series)
    for bit in range(whole_bits + 2):
        if (rest - x) & (quarter << bit):
            result = product(result, _fixed(math.exp(-(2.0 ** (bit - 2)))))
    return result if x else ONE


def twice_reciprocal(x: int) -> int:
    """2 / (1 + x) by Newton's method, with 2^29 for 1."""
    half = (x + ONE + 1) // 2
    guess = _fixed(48 / 17 / 4) + product(half, _fixed(-32 / 17 / 4))
    for _ in range(3):
        guess += shift_left(product(guess, (1 << 29) - product(half, guess)), 2)
    return guess


def inverse_root(x: int) -> Multiplier:
    """The inverse square root of a number of a few bits, by Newton's method."""
    if x <= 1:
        return Multiplier(ONE, 0)
    pairs = (31 - x.bit_length()) // 2 - 1
    half = shift_right(x << 2 * pairs >> 1, 1)
    guess = 1 << 28
    for _ in range(5):
        cube = shift_left(product(product(guess, guess), guess), 6)
        guess = shift_left(product(3 << 27, guess) - product(half, cube), 3)
    return Multiplier(product(guess, _fixed(0.5**0.5)) << max(pairs - 11, 0), max(11 - pairs, 0))


def _fixed(x: float) -> int:
    return round(x * (1 << 31))
