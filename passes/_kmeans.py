"""k-means in one dimension. On sorted values, a round costs only a binary search a centroid."""

from typing import Literal

import numpy as np

from lce_convert.graph import Array

Init = Literal["linear", "random", "density", "kmeans++"]
_ROUNDS = 300
_SAMPLE = 4096
_MOST_SORTED = 1 << 19


def cluster(values: Array, count: int, init: Init, rng: np.random.Generator) -> Array:
    """The values, each replaced by the nearest of at most `count` centroids."""
    sample = values if values.size <= _MOST_SORTED else rng.choice(values, _MOST_SORTED)
    ordered = np.sort(sample).astype(np.float64)
    if np.count_nonzero(np.diff(ordered)) < count and len(np.unique(values)) <= count:
        return values
    sums = np.concatenate([[0], np.cumsum(ordered)])
    centroids = np.unique(_initial(ordered, count, init, rng))
    for _ in range(_ROUNDS):
        ends = np.unique([0, *np.searchsorted(ordered, _midpoints(centroids)), len(ordered)])
        if len(ends) <= count and (ordered[ends[1:] - 1] > ordered[ends[:-1]]).any():
            ends = _split_widest(ordered, ends)
        moved = np.diff(sums[ends]) / np.diff(ends)
        if len(moved) == len(centroids) and np.abs(moved - centroids).max() <= 1e-6 * np.ptp(moved):
            break
        centroids = moved
    nearest = np.searchsorted(_midpoints(centroids).astype(values.dtype), values)
    return np.asarray(centroids.astype(values.dtype)[nearest])


def _midpoints(centroids: Array) -> Array:
    return np.asarray((centroids[1:] + centroids[:-1]) / 2)


def _split_widest(ordered: Array, ends: Array) -> Array:
    """A cluster that has run empty is put to use where it helps most."""
    low, high = ordered[ends[:-1]], ordered[ends[1:] - 1]
    worst = np.argmax((high - low) ** 2 * np.diff(ends))
    middle = np.searchsorted(ordered, (low[worst] + high[worst]) / 2, "right")
    return np.union1d(ends, [middle])


def _initial(ordered: Array, count: int, init: Init, rng: np.random.Generator) -> Array:
    if init == "linear":
        return np.linspace(float(ordered[0]), float(ordered[-1]), count)
    if init == "random":
        return np.asarray(rng.uniform(ordered[0], ordered[-1], count))
    if init == "density":
        return np.asarray(ordered[((np.arange(count) + 0.5) / count * len(ordered)).astype(int)])
    sample = ordered[np.linspace(0, len(ordered) - 1, min(_SAMPLE, len(ordered))).astype(int)]
    centroids = [rng.choice(sample)]
    distance = (sample - centroids[0]) ** 2
    while len(centroids) < count and distance.any():
        drawn = np.searchsorted(np.cumsum(distance), rng.random() * distance.sum())
        centroids.append(sample[drawn % len(sample)])
        distance = np.minimum(distance, (sample - centroids[-1]) ** 2)
    return np.array(centroids)
