"""Read a constant in LiteRT's sparse format."""

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer.model import Tensor


def densified(tensor: Tensor) -> Array:
    """The values of a sparse tensor. It raises ValueError or IndexError if that is damaged."""
    given, rank = tensor.extras["sparsity"], len(tensor.shape)
    order = np.asarray(given.traversalOrder).tolist()
    places: list[Array] = []  # on each level, for each entry so far
    count = 1
    for level in given.dimMetadata:
        if level.arraySegments is None:
            if not 0 < level.denseSize * count <= tensor.size:
                raise ValueError("a level has the wrong size")
            lengths, own = (
                np.full(count, level.denseSize),
                np.tile(np.arange(level.denseSize), count),
            )
        else:
            lengths = np.diff(np.asarray(level.arraySegments.values, np.int64))
            own = np.asarray(level.arrayIndices.values, np.int64)
            if lengths.sum() != own.size:
                raise ValueError("a level lacks indices")
        places, count = [*(np.repeat(each, lengths) for each in places), own], own.size
    index = [places[order.index(axis)] for axis in range(rank)]
    for level, block in enumerate(order[rank:], rank):
        axis = given.blockMap[block - rank]
        index[axis] = index[axis] * given.dimMetadata[block].denseSize + places[level]
    dense = np.zeros(tensor.shape, tensor.dtype)
    dense[tuple(index)] = np.asarray(tensor.data).view(tensor.dtype)[:count]
    return dense


def index_bytes(tensor: Tensor) -> int:
    levels = tensor.extras["sparsity"].dimMetadata if "sparsity" in tensor.extras else ()
    vectors = (v for level in levels for v in (level.arraySegments, level.arrayIndices) if v)
    return sum(np.asarray(vector.values).nbytes for vector in vectors)
