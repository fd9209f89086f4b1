"""Where a whole sum can meet a bias exactly. Rounding would then decide the sign of the result."""

import numpy as np

from lce_convert.common.arrays import Array


def cancelling_sums(multiplier: Array, bias: Array, tolerance: float = 1e-9) -> Array:
    """For each unit, `bias / multiplier` if a sum can cancel that, or else NaN.

    Sums are taken to be quarters, since several planes may be added up.
    """
    with np.errstate(all="ignore"):
        sums = np.asarray(bias, np.float64) / multiplier
        quarters = np.rint(4 * sums) / 4
        return np.where(
            np.abs(sums - quarters) < tolerance * (0.25 + np.abs(sums)), quarters, np.nan
        )
