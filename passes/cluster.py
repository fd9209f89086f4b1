"""Cluster the weights of a trained model, and store them as a palette.

Before: Conv2D(x, a kernel of any values)
After:  Conv2D(x, a kernel of at most `clusters` values), packed as by `palettize`
"""

from dataclasses import dataclass
from typing import get_args

import numpy as np

from lce_convert.flatbuffer import Model, store_palettes
from lce_convert.graph import Array, Graph, Log, Pass, Value, evaluate, relative_error
from lce_convert.passes import _kmeans
from lce_convert.passes._selection import is_selected, require_one_of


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

    def run(self, graph: Graph, log: Log) -> None:
        for weight, layer in _weights(graph).items():
            if not is_selected(layer, self.only):
                continue
            array = evaluate(graph, weight)
            if array.size < self.min_size:
                log.declined(layer, f"it has {array.size} weights, fewer than min_size")
            elif not np.isfinite(array).all():
                log.declined(layer, "a weight is infinite")
            elif not _has_few_values(array, self.clusters):
                clustered = self.clustered(array)
                graph.replace(weight, graph.constant(clustered))
                log.changed("cluster weights")
                log.approximated(
                    layer, array.nbytes, self._bytes(array), relative_error(clustered, array)
                )

    def finish(self, model: Model, log: Log) -> None:
        store_palettes(model, log, lambda layer: is_selected(layer, self.only))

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

    def _bytes(self, weights: Array) -> int:
        bits = next(bits for bits in (1, 2, 4, 8) if self.clusters <= 1 << bits)
        return weights.size * bits // 8 + 4 * self.clusters * (
            weights.shape[-1] if self.per_channel else 1
        )


def _weights(graph: Graph) -> dict[Value, str]:
    """The final value of each kernel, with its layer."""
    reads = ((v, node) for node in graph.nodes() if not node.is_constant for v in node.inputs)
    floats = ((v, node) for v, node in reads if v.is_constant and v.dtype == "float32")
    return {v: node.layer for v, node in floats if sum(size != 1 for size in v.dims) > 1}


def _has_few_values(weights: Array, count: int) -> bool:
    """In each channel, as binary and ternary kernels have. Clustering could only harm those."""
    rows = weights.reshape(-1, weights.shape[-1])
    if len(np.unique(rows[:, 0])) > count:
        return False
    most = 1 + np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0).max()
    return bool(most <= min(3, len(rows) // 2) or len(np.unique(rows)) <= count)
