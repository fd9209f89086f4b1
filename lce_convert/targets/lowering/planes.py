"""A number from 0 to n, as a weighted sum of bits."""

import math
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.floats import is_short
from lce_convert.common.grids import FEW_STEPS, TOLERANCE
from lce_convert.graph.levels import MOST_LEVELS

MOST_PRODUCTS = 8  # of planes in a layer; docs/benchmarks.md shows where float catches up


def of(steps: int) -> list[tuple[int, int]]:
    """The weight of each plane, and the least remainder that sets it. They add up to `steps`."""
    powers = [1 << bit for bit in reversed(range(steps.bit_length() - 1))]
    return [(steps - sum(powers), sum(powers) + 1), *zip(powers, powers, strict=True)]


def exact_units(*parts: Any) -> tuple[Array, list[Array]]:
    """A unit, and the parts as multiples of it that have few binary digits, where there is one.

    The parts are the scales of some planes, falling, and an offset. Each may go by channel.
    """
    given = np.stack(np.broadcast_arrays(*parts)).astype(np.float64)
    least = np.abs(given[:-1]).min(axis=0)
    multiples = given / np.where(least, least, 1)
    whole = np.rint(multiples)
    is_whole = (np.abs(multiples - whole) <= TOLERANCE * MOST_LEVELS * 4).all(axis=0) & (least > 0)
    is_scaled = is_whole & ~is_short(given).all(axis=0)
    return np.where(is_scaled, least, 1), list(np.where(is_scaled, whole, given))


def pay(*widths: int) -> bool:
    """Whether planes pay for a layer whose input and kernel have so many bits."""
    return math.prod(widths) <= MOST_PRODUCTS and max(widths) <= FEW_STEPS.bit_length()
