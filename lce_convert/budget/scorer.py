"""How far a file's scores lie from those of the file that lost nothing."""

import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from lce_convert import flatbuffer
from lce_convert.bridge.traced import Arrays
from lce_convert.common import data
from lce_convert.common.arrays import Array
from lce_convert.common.padding import is_token
from lce_convert.errors import UsageError
from lce_convert.loading.source import Source
from lce_convert.reference import final_activations
from lce_convert.runtime.runner import Runner
from lce_convert.verification.source_model import SourceModel

MOST_CALLS, MOST_SEEDED_CALLS, FEWEST_CALLS = 1024, 64, 16
_WORK = 100_000_000  # activations to compute for each candidate


class Scorer:
    """Measures a file's distortion without labels, on half of the samples if there are enough."""

    def __init__(self, source: Source, content: bytes, samples: Any) -> None:
        model = flatbuffer.read(content)
        original, rng = SourceModel(source, model), np.random.default_rng(0)
        activations = sum(t.size for op in model.operators() for t in op.outputs)
        most = max(FEWEST_CALLS, min(MOST_CALLS, _WORK // (1 + activations)))
        self.calls: list[tuple[str, Arrays]] = []
        self.stride = 0  # from one call of the user's samples that it takes to the next
        for key, specs in original.inputs.specs.items():
            if samples is not None and data.suits(samples, specs, sure=len(model.signatures) < 2):
                given = list(data.samples(samples, specs, original.encoder(key)))
                # An even stride passes over the calls that calibration holds out.
                halves = -(-len(given) // (2 * most))
                self.stride = 2 * halves if len(given) >= 2 * FEWEST_CALLS else 1
                self.calls += zip(itertools.repeat(key), given[:: self.stride])
            else:
                count = min(most, MOST_SEEDED_CALLS)
                self.calls += [(key, original.inputs.draw(key, rng)) for _ in range(count)]
        if not self.calls:
            raise UsageError("There are no samples to choose by. Give at least one.")
        self.wanted = self._scores(content)

    def distortion(self, content: bytes) -> float:
        """The mean squared error of each output, over that output's variance."""
        total = 0.0
        for output, got in self._scores(content).items():
            want = self.wanted[output]
            if got.shape != want.shape or want.dtype.kind != "f":
                total += float(np.mean(got != want)) if got.shape == want.shape else 1
            else:
                total += float(np.mean(np.square(got - want)) / (np.var(want) or 1))
        return total if np.isfinite(total) else np.inf

    def _scores(self, content: bytes) -> dict[tuple[str, str], Array]:
        """A file's outputs before a last softmax, which would hide most of an error."""
        model, taps, found = flatbuffer.read(content), {}, defaultdict(list)
        model.signatures = model.entry_points()
        for key, signature in model.signatures.items():
            scores = [
                final_activations.in_file(signature.subgraph, y)[0]
                for y in signature.outputs.values()
            ]
            taps[key] = signature.expose(scores)
        runner = Runner(model, isolated=True)
        for key, inputs in self.calls:
            results = runner.run(key, model.signatures[key].fed(inputs.values()))
            for place, (name, tensor) in enumerate(taps[key].items()):
                y = tensor.real(results[name])
                if y.ndim == 3:  # what a padded token gets is never read
                    y = y[is_token(inputs, y.shape[:2])]
                found[key, str(place)].append(np.ravel(y))
        return {output: np.concatenate(parts) for output, parts in found.items()}
