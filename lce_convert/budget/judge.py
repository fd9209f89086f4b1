"""Whether a file loses no more than is allowed, also on samples that chose nothing about it."""

from typing import Any

import numpy as np

from lce_convert import flatbuffer
from lce_convert.common import data
from lce_convert.errors import UsageError
from lce_convert.int8.calibration import is_held_out
from lce_convert.loading.source import Source
from lce_convert.runtime.backend import Switches
from lce_convert.verification import accuracy, loss
from lce_convert.verification.comparison import Comparison
from lce_convert.verification.source_model import SourceModel

_FEWEST_CALLS = 32


class LossJudge:
    def __init__(
        self, source: Source, content: bytes, samples: Any, labels: Any, limit: float | None
    ) -> None:
        original = SourceModel(source, flatbuffer.read(content))
        key, specs = next(iter(original.inputs.specs.items()))
        calls = []
        if samples is not None:
            calls = list(data.counted_samples(samples, specs, original.encoder(key)))
        if len(calls) < _FEWEST_CALLS:
            raise UsageError(
                "--max-size auto judges the loss on samples that it has not chosen by. "
                f"Give --data with at least {_FEWEST_CALLS}."
            )
        labels = data.labels_in(samples, set(specs)) if labels is None else data.loaded(labels)
        if isinstance(labels, dict):
            labels = data.only_labels(labels)
        self.source, self.limit = source, limit
        is_unseen = [
            is_held_out(call, len(calls)) and not real for call, (_, real) in enumerate(calls)
        ]
        unseen = [inputs for (inputs, _), is_so in zip(calls, is_unseen, strict=True) if is_so]
        own_labels = None
        if labels is not None:
            rows = len(next(iter(calls[0][0].values())))
            own_labels = labels[np.repeat(is_unseen, rows)[: len(labels)]]
        self.trials = [(lambda: iter(unseen), own_labels), (samples, labels)]

    def allows(self, content: bytes) -> bool:
        return all(self._is_within_the_limit(content, *trial) for trial in self.trials)

    def _is_within_the_limit(self, content: bytes, samples: Any, labels: Any) -> bool:
        comparison = Comparison(self.source, content, samples, None, lossy=True, only=Switches())
        found = (
            None if labels is None else accuracy.measure(comparison, samples, labels, Switches())
        )
        return not loss.excess(comparison, found, self.limit)
