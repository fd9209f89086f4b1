"""A number from 0 to n, as a weighted sum of bits."""

from typing import Any

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.common.diagnostics import Code
from lce_convert.common.floats import is_short
from lce_convert.graph import Skip

MOST_LEVELS = 16
FEWEST = 8  # elements, for few values among them to mean anything
MOST_PRODUCTS = 8  # of planes in a layer; docs/benchmarks.md shows where float catches up
TOLERANCE = 2e-6  # of the range: what float rounding may do to a level


def of(steps: int) -> list[tuple[int, int]]:
    """Each bit's weight, and the least remainder that sets it. The weights add up to `steps`."""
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


def check_pays(products: int) -> None:
    if products > MOST_PRODUCTS:
        cause = f"its levels need {products} binary products, which are not faster than float"
        raise Skip(cause, code=Code.TOO_MANY_LEVELS)


def steps_between(rows: Array, low: Any, high: Any) -> Array:
    """For each row, the fewest even steps from low to high that meet all its values, or 0."""
    width = np.reshape(np.where(high > low, high - low, 1), (-1, 1))
    shares = ((rows - np.reshape(low, (-1, 1))) / width).astype(np.float32)
    steps = np.zeros(len(rows), int)
    for count in range(1, MOST_LEVELS):
        pending = np.flatnonzero(steps == 0)
        for part in (slice(64), slice(None)):  # most counts fail on the first few values
            places = shares[pending, part] * np.float32(count)
            pending = pending[(np.abs(places - np.rint(places)) <= TOLERANCE * count).all(axis=1)]
        steps[pending] = count
    return steps


def has_few_values(x: Array) -> bool:
    """Up to rounding, and fewer than so small an array would have by chance."""
    ordered = np.sort(x, axis=None).astype(np.float64)
    slack = 1e-4 * np.abs(ordered[1:]) + 1e-6 * np.abs(ordered).max(initial=0)
    return bool(np.count_nonzero(np.diff(ordered) > slack) < min(MOST_LEVELS, 2 + x.size // 2))
