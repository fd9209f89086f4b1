"""What the user's samples show of the vectors that a weight is multiplied with."""

from functools import cached_property

import numpy as np

from lce_convert.common.arrays import Array

_DAMPING = 0.05  # of the mean variance, since samples show only some of the directions
_ROWS_AT_ONCE = 1024
_MOST_HELD_OUT = 512  # rows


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
        self._held_out: list[Array] = []

    def add(self, vectors: Array) -> None:
        if self._origin is None:
            self._origin = vectors.mean(axis=0)
        self.count += len(vectors)
        self._total += vectors.sum(axis=0, dtype=np.float64)
        self._pending.append(vectors - self._origin)
        if sum(map(len, self._pending)) >= _ROWS_AT_ONCE:
            self._multiply_pending()

    def hold_out(self, vectors: Array) -> None:
        """Keep some vectors that the moments lack, to judge a rounding by."""
        self._held_out.append(vectors)
        if sum(map(len, self._held_out)) > 2 * _MOST_HELD_OUT:
            self._held_out = [np.concatenate(self._held_out)[::2]]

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
        return self.count > 1 and bool(self._held_out)

    @property
    def mean(self) -> Array:
        return np.asarray(self._total / self.count, np.float32)

    @cached_property
    def held_out(self) -> Array:
        return np.concatenate(self._held_out)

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
        covariance[np.diag_indices_from(covariance)] += _DAMPING * self.variances.mean() or 1
        del self._products
        lower = np.linalg.cholesky(covariance)
        return backwards[::-1], np.ascontiguousarray((lower / np.diag(lower))[::-1, ::-1].T)

    def _multiply_pending(self) -> None:
        if self._pending:
            vectors, self._pending = np.concatenate(self._pending), []
            self._products += vectors.T @ vectors
