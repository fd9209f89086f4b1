"""What the user's samples show of the vectors that a weight is multiplied with."""

from functools import cached_property

import numpy as np

from lce_convert.common.arrays import Array

# As shares of the mean variance. The fewer vectors there are for each input, the less they show.
_LEAST_DAMPING, _MOST_DAMPING = 0.03, 4
_ROWS_AT_ONCE = 1024
_SAMPLED_ROWS = 256


class _Sample:
    """A bounded number of vectors, from as many calls as possible."""

    def __init__(self) -> None:
        self.parts: list[Array] = []
        self._stride = 1

    def add(self, vectors: Array) -> None:
        self.parts.append(vectors[:: self._stride].copy())
        if sum(map(len, self.parts)) > 2 * _SAMPLED_ROWS:
            self.parts, self._stride = [self.vectors[::2]], 2 * self._stride

    @property
    def vectors(self) -> Array:
        return np.concatenate(self.parts)


class InputStatistics:
    """The moments of a layer's input vectors. Its memory does not grow with their number."""

    def __init__(self, depth: int) -> None:
        self.count = 0
        self.rounded: dict[object, Array] = {}  # codes that were worked out from these moments
        self._calls, self._noise = 0, 0.0
        self._total = np.zeros(depth)
        self._products = np.zeros((depth, depth), np.float32)
        self._origin: Array | None = None  # is taken off each vector, so that float32 suffices
        self._pending: list[Array] = []
        self.held_out = _Sample()  # of vectors that the moments lack, to judge a rounding by
        self.compensates = True  # whether a rounding may go by more than the mean

    def add(self, vectors: Array) -> None:
        if self._origin is None:
            self._origin = vectors.mean(axis=0)
        self.count += len(vectors)
        self._total += vectors.sum(axis=0, dtype=np.float64)
        self._pending.append(vectors - self._origin)
        if sum(map(len, self._pending)) >= _ROWS_AT_ONCE:
            self._multiply_pending()

    def variance_of(self, rows: Array) -> float:
        """The sum of the variances of these rows' products with the held-out vectors."""
        vectors = self.held_out.vectors - self.mean
        return float(np.square(rows @ vectors.T).sum()) / len(vectors)

    def note_rounding(self, rows: Array) -> None:
        """Take note of a call's input, in the rows that a hybrid layer rounds on one range each."""
        widths = np.maximum(rows.max(axis=1), 0) - np.minimum(rows.min(axis=1), 0)
        self._calls += 1
        self._noise += float(np.square(widths / 255, dtype=np.float64).mean()) / 12

    @property
    def rounding_noise(self) -> float:
        """The variance that a hybrid layer adds to each element of its input."""
        return self._noise / self._calls

    @property
    def is_usable(self) -> bool:
        return self.count > 1 and bool(self.held_out.parts)

    @property
    def mean(self) -> Array:
        return np.asarray(self._total / self.count, np.float32)

    @cached_property
    def variances(self) -> Array:
        self._multiply_pending()
        variances = np.diag(self._products) / self.count - np.square(self.mean - self._origin)
        return np.asarray(np.maximum(variances, 0))

    @cached_property
    def feedback(self) -> tuple[Array, Array]:
        """The order in which to round the columns, and what each takes of the earlier errors.

        With the covariance as U D U', a row of the matrix is a column of the unit triangle U.
        """
        backwards, shift = np.argsort(self.variances, kind="stable"), self.mean - self._origin
        covariance = self._products[np.ix_(backwards, backwards)] / np.float32(self.count)
        covariance -= np.outer(shift[backwards], shift[backwards])
        damping = min(_LEAST_DAMPING + len(covariance) / self.count / 2, _MOST_DAMPING)
        covariance[np.diag_indices_from(covariance)] += damping * self.variances.mean() or 1
        del self._products
        lower = np.linalg.cholesky(covariance)
        return backwards[::-1], np.ascontiguousarray((lower / np.diag(lower))[::-1, ::-1].T)

    def _multiply_pending(self) -> None:
        if self._pending:
            vectors, self._pending = np.concatenate(self._pending), []
            self._products += vectors.T @ vectors
