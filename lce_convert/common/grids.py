"""Find the even steps on which an array's values lie."""

from typing import Any

import numpy as np

from lce_convert.common.arrays import Array

FEW_STEPS, MOST_STEPS = 15, 255
TOLERANCE = 2e-6  # of the range: what float rounding may do to a level
_PROBED_ROWS, _SAMPLED, _ROWS_AT_ONCE = 4, 8, 1024


def steps_between(rows: Array, low: Any, high: Any, most: int = FEW_STEPS) -> Array | None:
    """The fewest even steps from low to high that meet all the values of each row."""
    low, width = (np.resize(x, (len(rows), 1)) for x in (low, np.where(high > low, high - low, 1)))
    steps = np.zeros(len(rows), int)
    probed = slice(None, None, -(-len(rows) // _PROBED_ROWS))  # which give a float kernel away
    blocks = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(rows), _ROWS_AT_ONCE))
    for some in (probed, *blocks):
        shares = ((rows[some] - low[some]) / width[some]).astype(np.float32)
        found = _fewest_steps(shares, np.arange(1, min(most, FEW_STEPS) + 1))
        if most > FEW_STEPS:
            found[found == 0] = _fewest_steps(shares[found == 0], np.arange(FEW_STEPS, most) + 1)
        if not found.all():
            return None
        steps[some] = found
    return steps


def _fewest_steps(shares: Array, counts: Array) -> Array:
    """The lowest count that fits each row, or 0. A few values rule most counts out."""

    def misses(values: Array, by: Array) -> Array:
        places = values * by.astype(np.float32)
        return np.asarray(np.abs(places - np.rint(places)) > np.float32(TOLERANCE) * by)

    steps, pending = np.zeros(len(shares), int), np.arange(len(shares))
    is_possible = ~misses(shares[:, :_SAMPLED, None], counts).any(axis=1)
    while (pending := pending[is_possible[pending].any(axis=1)]).size:
        tried = counts[is_possible[pending].argmax(axis=1)]
        missed = misses(shares[pending], tried[:, None])
        has_failed = missed.any(axis=1)
        steps[pending] = np.where(has_failed, 0, tried)
        pending = pending[has_failed]
        is_possible[pending] &= ~misses(
            shares[pending, missed[has_failed].argmax(axis=1), None], counts
        )
    return steps
