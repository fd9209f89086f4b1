"""What the report says of a comparison: its error, and how the plain outputs agree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.reference.squashing import Squashes
from lce_convert.verification.episodes import Episode, Outcome
from lce_convert.verification.gaps import (
    Pairs,
    differences,
    errors_by_channel,
    gap,
    same_tops,
    typical_of,
)

Output = tuple[str, str]  # a signature's key, and the name
Results = Sequence[tuple[Episode, Outcome]]

MOVED = 0.1  # of its channel's largest value: a number that is further off is another answer


def by_output(results: Results, wanted: Sequence[Arrays]) -> dict[Output, Pairs]:
    pairs = defaultdict(list)
    for (episode, outcome), want in zip(results, wanted, strict=True):
        for name, y in want.items():
            pairs[episode.key, name].append((outcome.got[name], y))
    return dict(pairs)


def lossy_error(outputs: Mapping[Output, Pairs], squashes: Mapping[Output, Squashes]) -> float:
    """Probabilities share one scale. Any other output is judged channel by channel."""
    errors = (
        float(shares.max(initial=0))
        for output, pairs in outputs.items()
        for shares in (() if squashes[output] else errors_by_channel(pairs))
    )
    return max(errors, default=0.0)


def end_to_end(outputs: Mapping[Output, Pairs], tolerance: float) -> tuple[float, float]:
    """The largest error, and the share of samples within the tolerance in the worst output."""
    largest, least = 0.0, 1.0
    for pairs in outputs.values():
        gaps = [gap(*pair) for pair in pairs]
        typical, agrees = typical_of(gaps), []
        for (got, want), found in zip(pairs, gaps, strict=True):
            largest = max(largest, found.error(typical))
            if got.shape != want.shape:
                agrees.append(False)
                continue
            rows = np.atleast_2d(differences(got, want))
            worst = rows.max(axis=tuple(range(1, rows.ndim)), initial=0)
            agrees += [found._replace(difference=x).error(typical) <= tolerance for x in worst]
        least = min(least, float(np.mean(agrees or [True])))
    return largest, least


def changed_answers(pairs: Pairs, squashes: Squashes, *, are_classes: bool) -> float:
    """An answer is a class, a yes or a no, or else each number of the output."""
    _, first = pairs[0]
    if first.dtype.kind != "f":
        return _share([differences(*pair) > 0 for pair in pairs])
    are_scores = "SOFTMAX" in squashes or (are_classes and np.squeeze(first[:1]).ndim <= 1)
    if are_scores and (agreement := same_tops(pairs)) is not None:
        return 1 - agreement
    if "LOGISTIC" in squashes:
        return _share([(got > 0.5) != (want > 0.5) for got, want in pairs])
    return _share([errors > MOVED for errors in errors_by_channel(pairs)])


def _share(masks: list[Array]) -> float:
    return sum(map(np.count_nonzero, masks)) / max(1, sum(mask.size for mask in masks))
