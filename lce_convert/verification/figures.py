"""What the report says of a comparison: how the outputs agree, with nothing excused."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.common.padding import is_token
from lce_convert.verification.metrics import Pairs, Scale, differences
from lce_convert.verification.output_kinds import Meaning, OutputKind

MOVED = 0.1  # of its channel's largest value: a number that is further off is another answer
LEAST_COSINE = 0.9  # an embedding that has turned further is another answer


class EndToEnd(NamedTuple):
    """How the outputs agree with the source's. Each figure is that of the worst output."""

    error: float = 0.0
    agreeing_samples: float = 1.0
    differing_values: float = 0.0

    def or_worse(self, other: "EndToEnd") -> "EndToEnd":
        return EndToEnd(
            max(self.error, other.error),
            min(self.agreeing_samples, other.agreeing_samples),
            max(self.differing_values, other.differing_values),
        )


def end_to_end(outputs: Iterable[Pairs], tolerance: float) -> EndToEnd:
    worst = EndToEnd()
    for pairs in outputs:
        scale = Scale([want for _, want in pairs])
        by_sample = []
        differing = count = 0
        for got, want in pairs:
            errors = np.atleast_2d(differences(got, want)) / scale.of_whole(want)
            by_sample += errors.max(axis=tuple(range(1, errors.ndim)), initial=0).tolist()
            differing += int(np.count_nonzero(errors > tolerance))
            count += errors.size
        agreeing = float(np.mean(np.less_equal(by_sample or [0], tolerance)))
        worst = worst.or_worse(EndToEnd(max([0.0, *by_sample]), agreeing, differing / (count or 1)))
    return worst


@dataclass
class OutputLoss:
    """What one output of a lossy file has lost, measured as its kind needs."""

    kind: OutputKind
    pairs: Pairs
    inputs: Sequence[Arrays]  # of each call

    @cached_property
    def error(self) -> float:
        """The largest error in a channel, unless the kind of output has a measure of its own."""
        if self.kind.kind is Meaning.LABELS:
            return _share([differences(got, want) > 0 for got, want in self.pairs])
        if self.kind.kind is Meaning.EMBEDDINGS:
            return float(np.sqrt(np.maximum(2 - 2 * self.cosines, 0)).mean())
        return max(float(errors.max(initial=0)) for errors in self._errors)

    @cached_property
    def cosines(self) -> Array:
        """The cosine between each embedding and the source's, without those of padding."""
        found = []
        for (got, want), inputs in zip(self.pairs, self.inputs, strict=True):
            tokens = is_token(inputs, want.shape[:-1])
            own, wanted = (_directions(y[tokens]) for y in (got, want))
            found.append(1 - np.square(own - wanted).sum(axis=-1).ravel() / 2)
        return np.asarray(np.nan_to_num(np.concatenate(found), nan=1.0))

    @cached_property
    def top1_agreement(self) -> float | None:
        """How often the largest score is one that should be the largest."""
        if self.kind.kind is Meaning.LABELS:
            return 1 - self.error
        if self.kind.kind is not Meaning.CLASSES:
            return None
        axis = self.kind.axis
        hits = []
        for got, want in self.pairs:
            if want.size and want.ndim and want.shape[axis] > 1:
                chosen = np.take_along_axis(want, got.argmax(axis, keepdims=True), axis)
                hits.append(chosen == want.max(axis, keepdims=True))
        return _share(hits) if hits else None

    def changed_answers(self, *, is_regression: bool) -> float:
        """The share of changed answers: classes, yes or no, directions, or else numbers."""
        is_a_guess = not self.kind.is_bounded  # since plain scores look like any other numbers
        if self.top1_agreement is not None and not (is_regression and is_a_guess):
            return 1 - self.top1_agreement
        if self.kind.kind is Meaning.YES_OR_NO:
            return _share([(got > 0.5) != (want > 0.5) for got, want in self.pairs])
        if self.kind.kind is Meaning.EMBEDDINGS:
            return _share([self.cosines < LEAST_COSINE])
        return _share([errors > MOVED for errors in self._errors])

    @cached_property
    def _errors(self) -> list[Array]:
        scale = Scale([want for _, want in self.pairs])
        scale_of = scale.of_whole if self.kind.is_bounded else scale.of_channels
        return [differences(got, want) / scale_of(want) for got, want in self.pairs]


def _directions(vectors: Array) -> Array:
    lengths = np.linalg.norm(vectors.astype(np.float64), axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return np.asarray(vectors / np.where(lengths == 0, 1, lengths))


def _share(masks: list[Array]) -> float:
    return sum(map(np.count_nonzero, masks)) / max(1, sum(mask.size for mask in masks))
