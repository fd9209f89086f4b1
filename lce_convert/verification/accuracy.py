"""The accuracy of a source and of its file, on every labelled sample."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from lce_convert.bridge.traced import Arrays
from lce_convert.common import data
from lce_convert.common.arrays import Array
from lce_convert.common.text import counted
from lce_convert.errors import UsageError
from lce_convert.report.data import Accuracy
from lce_convert.runtime.backend import Switches
from lce_convert.verification.comparison import Comparison
from lce_convert.verification.converted_model import ConvertedModel, paired

Score = Callable[[Array], Array]  # from an output, a figure for each sample


class LabelError(UsageError):
    """The labels do not fit the samples or the outputs."""


class Runs(NamedTuple):
    """The outputs of the source and of the file on every sample."""

    key: str
    calls: list[tuple[Arrays, int | None]]  # the inputs, and how many of a padded batch are real
    wanted: list[Arrays]
    got: list[Arrays]


def on_every_sample(comparison: Comparison, samples: Any, switches: Switches) -> Runs:
    source, specs = comparison.source, comparison.source.inputs.specs
    key = next((k for k in specs if data.suits(samples, specs[k])), next(iter(specs)))
    converted = ConvertedModel(comparison.model, comparison.content, switches, list(specs))
    reference = source.plain()
    reference.reset()
    runs = Runs(key, list(data.counted_samples(samples, specs[key], source.encoder(key))), [], [])
    progress = tqdm(runs.calls, "running the samples", unit="call", leave=False, disable=None)
    for inputs, real in progress:
        want = reference.run(key, inputs).values
        got = paired(converted.run(key, inputs), want)
        runs.wanted.append({name: np.atleast_1d(want[name])[:real] for name in want})
        runs.got.append({name: np.atleast_1d(got[name])[:real] for name in want})
    return runs


def measure(
    comparison: Comparison, samples: Any, labels: Any, switches: Switches, stride: int = 0
) -> Accuracy:
    """The accuracy of the source and of the file on labelled samples.

    `stride` says that a search for a size chose by one call in so many.
    """
    key, calls, wanted, got = on_every_sample(comparison, samples, switches)
    # A label goes with a sample, or else with a row of the output, as a graph's node does.
    counts = [real or _rows_in(inputs) for inputs, real in calls]
    labels = np.atleast_1d(labels)
    if sum(counts) != len(labels) == sum(map(_rows_in, wanted)):
        counts = list(map(_rows_in, wanted))
    truth = _by_sample(labels, sum(counts))
    before, after = (_joined(runs, len(truth)) for runs in (wanted, got))
    axes = {name: comparison.kinds[key, name].axis for name in before}
    name, metric, score = _scoring(before, truth, axes)
    scores = score(before[name]), score(after[name])
    is_unseen = np.repeat([bool(stride and i % stride) for i in range(len(calls))], counts)
    unseen = [float(each[is_unseen].mean()) if is_unseen.any() else None for each in scores]
    of_source, of_file = (float(each.mean()) for each in scores)
    output = name if len(before) > 1 else ""
    return Accuracy(metric, output, len(truth), of_source, of_file, int(is_unseen.sum()), *unseen)


def _rows_in(arrays: Arrays) -> int:
    return next((len(x) for x in arrays.values() if x.ndim), 1)


def _joined(runs: list[Arrays], count: int) -> Arrays:
    """The outputs of all runs, with a first axis for the samples even if they had none."""
    outputs = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    return {
        name: y.reshape(count, -1, *y.shape[1:]) if len(y) > count and not len(y) % count else y
        for name, y in outputs.items()
    }


def _by_sample(labels: Array, count: int) -> Array:
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
        raise LabelError(
            "The labels must be finite numbers. Replace each class's name by its number, from 0."
        )
    if len(labels) != count and count > 1:
        raise LabelError(
            f"There are {len(labels):,} labels for {count:,} samples. Give one for each sample."
        )
    return labels.reshape(count, -1)


def _scoring(outputs: Arrays, labels: Array, class_axes: dict[str, int]) -> tuple[str, str, Score]:
    """The output that fits the labels with the best accuracy or the least error."""
    fits = [
        (name, *found)
        for name, y in outputs.items()
        if len(y) == len(labels) and y.dtype.kind in "biuf"
        if (found := _score_of(y, labels, class_axes[name] if y.ndim > 2 else -1))
    ]
    if not fits:
        shapes = ", ".join(str(y.shape[1:]) for y in outputs.values())
        raise LabelError(
            f"The labels run from {labels.min():g} to {labels.max():g}, with "
            f"{counted(labels.shape[1], 'value')} for each sample. That fits no output, since "
            f"those have the shapes {shapes}. Give class numbers that start at 0, one-hot rows, "
            "or the values that the output should have."
        )
    signs = {"accuracy": 1, "mean error": -1}
    return max(fits, key=lambda fit: signs[fit[1]] * fit[2](outputs[fit[0]]).mean())


def _score_of(y: Array, labels: Array, axis: int) -> tuple[str, Score] | None:
    """The metric that suits an output and its labels, if any. Classes would lie along `axis`."""
    count = len(y)
    classes = y.shape[axis] if y.ndim > 1 else 1
    is_alike = y.size == labels.size
    levels = np.unique(labels)

    def hits(choose: Score, truth: Array) -> tuple[str, Score]:
        return "accuracy", lambda z: np.mean(choose(z).reshape(count, -1) == truth, axis=1)

    if is_alike and y.dtype.kind != "f":
        is_yes_or_no = levels.tolist() == [-1, 1] and y.min() >= 0
        return hits(lambda z: z, labels > 0 if is_yes_or_no else labels)
    if is_alike and _are_yes_and_no(levels):
        is_on = labels > (0 if levels[0] < 0 else 0.5)
        is_on = labels == levels[-1] if len(levels) == 2 else is_on
        if classes > 1 and (is_on.reshape(y.shape).sum(axis) == 1).all():
            truth = is_on.reshape(y.shape).argmax(axis).reshape(count, -1)
            return hits(lambda z: z.argmax(axis), truth)
        edge = 0.5 if y.min() >= 0 and y.max() <= 1 else 0  # probabilities, or logits
        return hits(lambda z: z > edge, is_on)
    if is_alike:
        return "mean error", lambda z: np.mean(np.abs(z.reshape(count, -1) - labels), axis=1)
    if classes == 2 and levels.tolist() == [-1, 1]:
        labels = labels > 0
    are_classes = y.size == labels.size * classes and np.isin(labels, range(classes)).all()
    return hits(lambda z: z.argmax(axis), labels) if are_classes else None


def _are_yes_and_no(levels: Array) -> bool:
    """Whether labels are 0 and 1 or -1 and +1. Smoothing moves both inwards."""
    if len(levels) != 2:
        return levels.tolist() in ([0], [1], [-1])
    low, high = levels.tolist()
    return bool(-1 <= low < 0.5 < high <= 1)
