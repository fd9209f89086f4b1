"""Tell whether numbers differ too much in size to share the scale of eight bits."""

from collections.abc import Iterable

import numpy as np

_DISPARITY = 16  # at which the smaller part is left with half of its bits


def are_unlike(sizes: Iterable[float]) -> bool:
    """Whether the largest dwarfs the smallest. Zeros fit any scale, and do not count."""
    found = np.abs(np.fromiter(filter(None, sizes), float))
    return bool(found.size and found.max() > _DISPARITY * found.min())
