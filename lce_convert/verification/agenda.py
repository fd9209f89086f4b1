"""Choose the calls of a comparison: the user's samples or noise, and then the hard inputs."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common import data
from lce_convert.errors import InterpreterError, UsageError
from lce_convert.flatbuffer import Model
from lce_convert.verification import hard_inputs
from lce_convert.verification.episodes import Episode, RejectedError
from lce_convert.verification.gaps import varies
from lce_convert.verification.inputs import GENTLE, OTHER_RANGES, Range
from lce_convert.verification.open_sizes import OpenSizes
from lce_convert.verification.original import SOURCE_ERRORS, Original

CALLS, MOST_CALLS = 4, 256
CALLS_WITHOUT_SITES = 32
WORK = 4_000_000  # activations to compare in all, where a hundred bytes of weights count as one


class Agenda:
    """What to try next depends on what the source has taken, so `play` runs each episode."""

    def __init__(self, original: Original, model: Model, size: int, *, lossy: bool) -> None:
        self.original, self.maker, self.model, self.lossy = original, original.maker, model, lossy
        activations = sum(t.size for op in model.operators() for t in op.outputs)
        # A threshold that is off by one shows only when a sum hits it, which a Dense seldom does.
        most = MOST_CALLS if original.sites else CALLS_WITHOUT_SITES
        self.count = max(CALLS, min(most, WORK // (1 + activations + size // 100)))
        self.rng = np.random.default_rng(0)
        self.episodes: list[Episode] = []
        self.is_seeded = self.is_state_spoiled = False

    def go_through(self, keys: list[str], samples: Any, play: Callable[[Episode], None]) -> None:
        self.play, self.is_seeded = play, samples is None
        sampled = [key for key in keys if self._samples(key, samples)]
        for key in (key for key in keys if key not in sampled):
            self._seeded(key)
        if not self.episodes:
            raise UsageError("There are no samples to verify with. Give at least one.")
        for key in keys:
            if key in sampled:
                with contextlib.suppress(RejectedError):
                    self._noise(key, CALLS, probe="random inputs")
            self._hard(key)

    def is_telling(self, key: str) -> bool:
        """Whether the outputs moved enough for a wrong file to show.

        After a lossy step the outputs themselves must move, since top-1 agreement is about those.
        """
        own = [e for e in self.episodes if e.key == key and not e.probe]
        if len(own) < 2 or not own[0].calls[0]:
            return True
        seen = [o.want if self.lossy else o.want | o.scores for e in own for o in e.outcomes]
        return any(varies([outputs[name] for outputs in seen]) for name in seen[0])

    def _try(self, episode: Episode) -> None:
        episode.is_fresh |= self.is_state_spoiled
        self.is_state_spoiled = True
        self.play(episode)
        self.is_state_spoiled = False
        self.episodes.append(episode)

    def _samples(self, key: str, samples: Any) -> bool:
        specs, own = self.maker.specs[key], data.of_signature(samples, key)
        if samples is None or not data.suits(own, specs, sure=len(self.maker.specs) == 1):
            return False
        calls = data.samples(own, specs, self.original.encoder(key))
        for inputs in itertools.islice(calls, MOST_CALLS):
            self._try(Episode(key, [self.maker.paired(key, _without_nan(inputs))]))
        return True

    def _seeded(self, key: str) -> None:
        is_fussy = self._is_fussy(key)
        self._noise(key, self.count, GENTLE if is_fussy else None)
        for spread in () if is_fussy else OTHER_RANGES:
            if self.is_telling(key):
                break
            with contextlib.suppress(RejectedError):
                self._noise(key, min(self.count, 2 * CALLS), spread)

    def _is_fussy(self, key: str) -> bool:
        """Only a model without sites is tried: those are quick, and take logarithms or ids."""
        reference = self.original.reference()
        if reference.sites[key] or self.original.has_state:
            return False
        try:
            outputs = reference.run(key, self.maker.make(key, self.rng)).values()
        except SOURCE_ERRORS:
            return not OpenSizes(self.maker.specs[key], self.model).long
        return any(np.isnan(y).any() for y in outputs if y.dtype.kind == "f")

    def _noise(self, key: str, count: int, spread: Range | None = None, probe: str = "") -> None:
        """With open sizes the source may reject some calls, but it must take one."""
        sizes, before = OpenSizes(self.maker.specs[key], self.model), len(self.episodes)
        count = sizes.calls(count)
        for call in range(count):
            try:
                choices = sizes.choices(call, self.rng)
                calls = (self.maker.make(key, self.rng, spread, shapes) for shapes in choices)
                self._first_that_runs(key, calls, probe)
            except RejectedError:
                if not sizes.axes or (call == count - 1 and len(self.episodes) == before):
                    raise

    def _first_that_runs(self, key: str, calls: Iterator[Arrays], probe: str) -> None:
        failure: Exception = RejectedError("The open sizes are too many. Give --input-shape.")
        for inputs in calls:
            try:
                return self._try(Episode(key, [inputs], probe))
            except (RejectedError, InterpreterError) as error:
                failure = error
        raise failure

    def _hard(self, key: str) -> None:
        taken = [episode.calls[0] for episode in self.episodes if episode.key == key]
        taken.sort(key=lambda inputs: sum(x.size for x in inputs.values()))
        if not taken or not taken[0]:
            return
        like, numbers = taken[len(taken) * 3 // 4], self.maker.numbers(key)
        for how in hard_inputs.HARDSHIPS[: max(hard_inputs.FEWEST, self.count)]:
            if not (numbers or how.is_steady):
                continue
            calls = [first := self.maker.harden(key, like, how, self.rng)]
            if how.is_a_run and numbers and self.original.has_state:
                runs = zip(*(how.over_time(first[name]) for name in numbers), strict=True)
                calls = [first | dict(zip(numbers, step, strict=True)) for step in runs]
            with contextlib.suppress(RejectedError):
                self._try(Episode(key, calls, how.name, is_hard=True, is_fresh=True))


def _without_nan(inputs: Arrays) -> Arrays:
    for name, x in inputs.items():
        if x.dtype.kind == "f" and np.isnan(x).any():
            raise UsageError(f"A sample for {name!r} holds NaN, which has no sign. Leave it out.")
    return inputs
