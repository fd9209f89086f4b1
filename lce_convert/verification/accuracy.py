"""The accuracy of a source and of its file, on every labelled sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tqdm import tqdm

from lce_convert import flatbuffer
from lce_convert.bridge.source import Source
from lce_convert.common import data
from lce_convert.common.arrays import Array
from lce_convert.errors import UsageError
from lce_convert.report.data import Accuracy
from lce_convert.runtime.backend import Switches
from lce_convert.verification.original import Original
from lce_convert.verification.subject import Subject, paired

Score = Callable[[Array], Array]  # from an output, a figure for each sample


class LabelError(UsageError):
    """The labels do not fit the samples or the outputs."""


def measure(
    source: Source, content: bytes, samples: Any, labels: Any, switches: Switches, stride: int = 0
) -> Accuracy:
    """A search for a size chose by one call in every `stride`."""
    original = Original(source, model := flatbuffer.read(content))
    specs = original.maker.specs
    key = next((k for k in specs if data.suits(samples, specs[k])), next(iter(specs)))
    subject, reference = Subject(model, content, switches, list(specs)), original.reference()
    calls = list(data.counted_samples(samples, specs[key], original.encoder(key)))
    wanted, got, is_unseen = [], [], []
    for number, (inputs, real) in enumerate(
        tqdm(calls, "measuring accuracy", unit="call", leave=False, disable=None)
    ):
        want = {name: np.atleast_1d(y)[:real] for name, y in reference.run(key, inputs).items()}
        results = paired(subject.run(key, inputs), want)
        wanted.append(want)
        got.append({name: np.atleast_1d(results[name])[:real] for name in want})
        is_unseen += [bool(stride and number % stride)] * len(next(iter(want.values())))
    before, after = (
        {n: np.concatenate([r[n] for r in runs]) for n in want} for runs in (wanted, got)
    )
    name, metric, score = _scoring(before, _as_array(labels, len(is_unseen)))
    scores = score(before[name]), score(after[name])
    unseen = [float(each[is_unseen].mean()) for each in scores] if any(is_unseen) else [None, None]
    means = float(scores[0].mean()), float(scores[1].mean())
    return Accuracy(metric, name, len(is_unseen), *means, sum(is_unseen), *unseen)


def _as_array(labels: Any, count: int) -> Array:
    array = np.atleast_1d(labels)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise LabelError(
            "The labels must be finite numbers. Replace each class's name by its number, from 0."
        )
    if len(array) != count and count > 1:
        raise LabelError(
            f"There are {len(array):,} labels for {count:,} samples. Give one for each sample."
        )
    return np.asarray(array).reshape(count, -1)


def _scoring(outputs: dict[str, Array], labels: Array) -> tuple[str, str, Score]:
    """For the first output that the labels fit."""
    for name, y in outputs.items():
        if len(y) == len(labels) and y.dtype.kind in "biuf" and (found := _score_of(y, labels)):
            return name, *found
    shapes = ", ".join(str(y.shape[1:]) for y in outputs.values())
    raise LabelError(
        f"Each label has {labels.shape[1]} values from {labels.min():g} to {labels.max():g}, "
        f"which fits no output (their shapes: {shapes}). Give class numbers from 0, one-hot rows, "
        "or the values that the output should have."
    )


def _score_of(y: Array, labels: Array) -> tuple[str, Score] | None:
    count, classes = len(y), y.shape[-1] if y.ndim > 1 else 1
    is_alike, are_bits = y.size == labels.size, np.isin(labels, (0, 1)).all()

    def hits(choose: Score, truth: Array) -> tuple[str, Score]:
        return "accuracy", lambda z: np.mean(choose(z).reshape(count, -1) == truth, axis=1)

    if is_alike and y.dtype.kind != "f":
        return hits(lambda z: z, labels)
    if is_alike and are_bits and classes > 1 and (labels.reshape(y.shape).sum(axis=-1) == 1).all():
        return hits(lambda z: z.argmax(-1), labels.reshape(y.shape).argmax(-1).reshape(count, -1))
    if is_alike and are_bits:
        edge = 0.5 if y.min() >= 0 and y.max() <= 1 else 0  # probabilities, or logits
        return hits(lambda z: z > edge, labels)
    if is_alike:
        return "mean error", lambda z: np.mean(np.abs(z.reshape(count, -1) - labels), axis=1)
    are_classes = y.size == labels.size * classes and np.isin(labels, range(classes)).all()
    return hits(lambda z: z.argmax(-1), labels) if are_classes else None
