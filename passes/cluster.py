"""Cluster the weights of a trained model, and store them as a palette.

Before: CONV_2D(x, a kernel of any values)
After:  CONV_2D(x, a kernel of at most `clusters` values), packed as by `palettize`

It works on the file, whose kernels are final, so a kernel changes only if it gets smaller.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np

from lce_convert.flatbuffer import Encoding, Model, Weight, storage, store_palettes
from lce_convert.graph import Array, Context, Pass
from lce_convert.passes import _kmeans
from lce_convert.passes._selection import is_selected, require_one_of
from lce_convert.passes.cast_tables import HUGE_TABLE

_UNEVEN = 2  # the ratio of two channels' magnitudes from which each gets a scale
_SHORTEST_SCALED = 8  # weights a channel
_LONG = 256  # weights a channel, from which its scale costs next to nothing
_MOST_IN_INT8 = 128  # clusters that lose little as whole numbers, which integer layers can multiply


@dataclass(frozen=True)
class Cluster(Pass):
    """Reduce each float kernel to a few values by k-means, and store it as a palette."""

    name = "cluster"
    lossy = True
    follows = ("fuse_bsign", "fold_sparse", "cast_tables")

    clusters: int = 16
    per_channel: bool = False
    preserve_sparsity: bool = False
    init: _kmeans.Init = "kmeans++"
    seed: int = 0
    only: str = "*"
    min_size: int = 1024

    def __post_init__(self) -> None:
        require_one_of("init", self.init, get_args(_kmeans.Init))
        if not 2 <= self.clusters <= 256 or self.seed < 0:
            raise ValueError("clusters must be from 2 to 256, and seed at least 0.")

    @classmethod
    def candidates(cls, weight: Weight) -> Iterator[Pass]:
        size, channels = weight.tensor.size, weight.tensor.shape[weight.channel_axis]
        min_size = cls.min_size if size >= cls.min_size else 0
        if size >= HUGE_TABLE:
            return
        for bits in range(1, 9):
            yield cls(1 << bits, min_size=min_size)
            if bits <= 4 and size * bits >= 4 * channels * (32 << bits):  # palettes add a quarter
                yield cls(1 << bits, per_channel=True, min_size=min_size)

    def preview(self, weight: Weight, rows: Array) -> Encoding | None:
        return storage.palette_of(*self._fewer(rows)) if np.isfinite(rows).all() else None

    def finish(self, model: Model, context: Context) -> None:
        def approximate(rows: Array, layer: str) -> tuple[Array, Array | None] | None:
            if rows.size < self.min_size:
                context.declined(layer, f"it has {rows.size} weights, fewer than min_size")
            elif not np.isfinite(rows).all():
                context.declined(layer, "a weight is infinite")
            elif not _has_few_values(rows.T, self.clusters):
                return self._fewer(rows)
            return None

        store_palettes(model, context, lambda layer: is_selected(layer, self.only), approximate)

    def _fewer(self, rows: Array) -> tuple[Array, Array | None]:
        """The rows with fewer values, and the scales that were taken out of them before."""
        if rows.dtype != np.float32:
            return np.rint(self.clustered(rows.T.astype(np.float32))).T.astype(rows.dtype), None
        spread = np.sqrt(np.square(rows, dtype=np.float64).mean(axis=1, keepdims=True))
        is_even = spread.max() <= _UNEVEN * spread.min() and rows.shape[1] < _LONG
        if self.per_channel or rows.shape[1] < _SHORTEST_SCALED or is_even:
            return self.clustered(rows.T).T, None
        if rows.shape[1] >= _LONG and self.clusters <= _MOST_IN_INT8:
            scale = _int8_scales(rows, spread)
            return np.rint(self.clustered((rows / scale).T)).T + np.float32(0), scale
        scale = spread.astype(np.float32)
        return self.clustered((rows / np.where(scale > 0, scale, np.float32(1))).T).T, scale

    def clustered(self, weights: Array) -> Array:
        """The weights as this pass would store them. Channels are the last axis."""
        rng = np.random.default_rng(self.seed)
        groups = weights.reshape(-1, weights.shape[-1] if self.per_channel else 1).T.copy()
        for group in groups:
            free = group != 0 if self.preserve_sparsity and not group.all() else slice(None)
            count = self.clusters - isinstance(free, np.ndarray)
            if len(group[free]):
                group[free] = _kmeans.cluster(group[free], count, self.init, rng)
        return groups.T.reshape(weights.shape)


def _int8_scales(rows: Array, spread: Array) -> Array:
    """Scales that fit each row in int8, and give all but the spikiest rows the same spread."""
    peak = np.abs(rows).max(axis=1, keepdims=True)
    is_used = spread > 0
    usual = np.quantile(peak[is_used] / spread[is_used], 0.75) if is_used.any() else 1
    scale = (np.maximum(peak, usual * spread) / 127).astype(np.float32)
    return np.where(scale > 0, scale, np.float32(1))


def _has_few_values(weights: Array, count: int) -> bool:
    """Whether each channel has few values, as in a binary kernel, which clustering would harm."""
    rows = weights.reshape(-1, weights.shape[-1])
    if len(np.unique(rows[:, 0])) > count:
        return False
    most = 1 + np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0).max()
    return bool(most <= min(3, len(rows) // 2) or len(np.unique(rows)) <= count)
