"""Run a file beside its source, on one runtime setting."""

import contextlib
from collections import defaultdict
from functools import cached_property

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common.arrays import Array
from lce_convert.common.text import gist
from lce_convert.errors import InterpreterError
from lce_convert.graph import Value
from lce_convert.reference.protocol import Decide, as_the_source_does
from lce_convert.runtime.runner import MissingKernelError
from lce_convert.verification.episodes import (
    Aspect,
    Episode,
    MismatchError,
    Outcome,
    RejectedError,
)
from lce_convert.verification.gaps import Gap, gap, typical_of
from lce_convert.verification.matching import Findings, Matcher
from lce_convert.verification.original import SOURCE_ERRORS, Original
from lce_convert.verification.subject import Insides, Subject, paired

OUTPUT = "is off by {:.3g} of its largest value"
SCORES = f"{OUTPUT} before its last op squashes it"
SOURCE_ITSELF = "matches our copy of the source, but not the source itself"

_SECOND_OPINIONS = 2  # calls in which the source itself is run beside our reference
_SAME_SIGNS = 0.02  # of the tolerance. A larger error may come from a flip, and is looked into.
_SHAKE, _SHAKES, _MARGIN = 2.0**-18, 8, 4


class Trial:
    def __init__(
        self, original: Original, subject: Subject, findings: Findings, tolerance: float | None
    ) -> None:
        """Without a tolerance the file is lossy, and only what is not finite is a fault."""
        self.original, self.subject, self.findings = original, subject, findings
        self.tolerance = np.finfo(np.float64).max if tolerance is None else tolerance
        self.is_lossy = tolerance is None
        self.reference = original.reference(xnnpack=subject.switches.xnnpack)
        if original.has_state:
            self.reference.reset()
        self.outcomes: dict[Episode, list[Outcome]] = {}
        self.gaps: dict[tuple[str, Aspect], list[Gap]] = defaultdict(list)
        self.worst: dict[tuple[str, Aspect], list[Episode]] = defaultdict(list)

    @cached_property
    def insides(self) -> Insides:
        return Insides(self.subject, self.reference.squashes, stairs=bool(self.original.sites))

    def play(self, episode: Episode) -> None:
        if episode.probe and not any(each.probe for each in self.outcomes):
            self.judge()
        if episode.is_fresh and self.original.has_state:
            self.reference.reset()
            for runner in filter(None, (self.subject.written, self.insides.runner)):
                runner.reset()
        outcomes, decided = [], list[dict[Value, Array]]()
        for number, inputs in enumerate(episode.calls):
            got = self._got(episode.key, inputs)
            if outcome := self._as_before(episode, number, got):
                decided.append({})
            else:
                outcome, matcher = self._examine(episode, inputs, got)
                decided.append(
                    {seen.site.value: matcher.seen[seen.site.value] for seen in matcher.sites}
                )
            outcomes.append(outcome)
        if episode.probe:
            self._judge_probe(episode, outcomes, decided)
        for aspect, found in () if episode.probe else outcomes[0].gaps.items():
            self.gaps[episode.key, aspect].append(found)
            self.worst[episode.key, aspect].append(episode)
        self.outcomes[episode] = outcomes
        episode.outcomes = episode.outcomes or outcomes

    def judge(self) -> float:
        """The largest error of the calls that count. Each is judged beside the typical one."""
        largest = 0.0
        for (key, aspect), gaps in self.gaps.items():
            typical = typical_of(gaps)
            errors = [each.error(typical) for each in gaps]
            if (error := max(errors)) > self.tolerance:
                raise self._mismatch(self.worst[key, aspect][errors.index(error)], aspect, error)
            largest = max(largest, error)
        return largest

    def _got(self, key: str, inputs: Arrays) -> Arrays:
        try:
            return self.subject.run(key, inputs)
        except InterpreterError as error:
            if not isinstance(error, MissingKernelError):
                self._recover()
                self._wanted(key, inputs, as_the_source_does)  # the inputs may be at fault
            raise

    def _wanted(self, key: str, inputs: Arrays, decide: Decide) -> tuple[Arrays, Arrays]:
        try:
            want, scores = self.reference.run_with_scores(key, inputs, decide)
        except SOURCE_ERRORS as error:
            self._recover()
            raise RejectedError(
                f"The source model fails on these inputs ({gist(error, 160)}). "
                "Pass --data with real ones."
            ) from error
        return want, scores

    def _recover(self) -> None:
        """A runtime that has failed may be in any state, and a crash takes all of them along."""
        vars(self).pop("insides", None)
        self.subject.written.reset()
        self.reference.reset()

    def _typical(self, key: str, aspect: Aspect) -> float:
        return typical_of(self.gaps.get((key, aspect), []))

    def _as_before(self, episode: Episode, number: int, got: Arrays) -> Outcome | None:
        """On a later runtime the source need not run again, unless another sign has flipped."""
        if not episode.outcomes or self.original.has_state:
            return None
        before = episode.outcomes[number]
        got = paired(got, before.want)
        gaps = {(name, OUTPUT): gap(got[name], y) for name, y in before.want.items()}
        errors = (each.error(self._typical(episode.key, aspect)) for aspect, each in gaps.items())
        if any(error > _SAME_SIGNS * self.tolerance for error in errors):
            return None
        return Outcome(got, before.want, before.scores, gaps, before.flips)

    def _examine(
        self, episode: Episode, inputs: Arrays, got: Arrays, *, follows_the_file: bool = True
    ) -> tuple[Outcome, Matcher]:
        key, (taps, own_scores) = episode.key, self.insides.look(episode.key, inputs)
        learns = follows_the_file and not (episode.is_hard or episode.outcomes)
        found = self.findings if follows_the_file else {}
        matcher = Matcher(taps, found, self.original.rounding, learns=learns)
        want, scores = self._wanted(key, inputs, matcher.decide)
        got = paired(got, want)
        matcher.seen |= {
            self.original.maker.nodes[key][name].output: x for name, x in inputs.items()
        }
        gaps = _gaps(got, own_scores, want, scores)
        if episode.probe:
            self._excuse_rounding(key, gaps, matcher)
        is_off = any(x.error(self._typical(key, a)) > self.tolerance for a, x in gaps.items())
        faults = matcher.faults()
        if is_off and matcher.flipped and not (faults or self.original.has_state):
            # A tensor that only resembles a site may have lent it a flip.
            plain = self._examine(episode, inputs, got, follows_the_file=False)
            if max(x.error() for x in plain[0].gaps.values()) <= self.tolerance:
                return plain
        for fault in [f for f in faults if is_off or (f.is_close and not f.is_negation)][:1]:
            reader = fault.site.value.node.layer
            how = f"{fault.wrong:,} of the {fault.total:,} signs that {reader!r} reads are wrong"
            raise MismatchError(fault.site.layers, how, episode)
        for name, y in want.items():
            if got[name].shape != y.shape:
                how = f"output {name!r} has the shape {got[name].shape}, not {y.shape}"
                raise MismatchError(self.reference.last_layers[key, name], how, episode)
        if learns and len(self.outcomes) < _SECOND_OPINIONS and not matcher.flipped:
            gaps |= self._second_opinion(key, inputs, got, matcher)
        return Outcome(got, want, scores, gaps, matcher.flipped), matcher

    def _excuse_rounding(self, key: str, gaps: dict[Aspect, Gap], matcher: Matcher) -> None:
        """On large inputs, a source that computes `x + (sign - x)` loses the sign altogether."""
        for (name, how), found in gaps.items():
            value = self.reference.results[key, name][how == SCORES]
            if value and self.tolerance < found.error(self._typical(key, (name, how))) < np.inf:
                if found.difference <= matcher.possible.slack(value).max(initial=0):
                    gaps[name, how] = found._replace(difference=0)

    def _second_opinion(
        self, key: str, inputs: Arrays, got: Arrays, matcher: Matcher
    ) -> dict[Aspect, Gap]:
        """The reference is the source as we froze it. Away from edges, the model must agree too."""
        # Channels-first kernels, say, fail, since only the reference can run them on a CPU.
        with contextlib.suppress(*SOURCE_ERRORS):
            if not self.is_lossy and self.original.is_callable:
                outputs = self.original.source.call(key, inputs).items()
                gaps = {(name, SOURCE_ITSELF): gap(got[name], np.asarray(y)) for name, y in outputs}
                if any(each.error(0.01) > self.tolerance for each in gaps.values()):
                    return {} if matcher.is_unsure() else gaps
        return {}

    def _judge_probe(
        self, episode: Episode, outcomes: list[Outcome], decided: list[dict[Value, Array]]
    ) -> None:
        """Such inputs can be far outside what the model was made for, and it may amplify rounding.

        So an error is excused if shaking the last bits of the inputs moves the source as far.
        """
        doubts = {
            (number, aspect): found
            for number, outcome in enumerate(outcomes)
            for aspect, found in outcome.gaps.items()
            if found.error(self._typical(episode.key, aspect)) > self.tolerance
        }
        rng = np.random.default_rng(0)
        for _ in range(_SHAKES):
            if not doubts:
                return
            self.reference.reset()
            for number, (inputs, outcome) in enumerate(zip(episode.calls, outcomes, strict=True)):
                shaken = {name: _shaken(x, rng) for name, x in inputs.items()}
                moved = self._wanted(episode.key, shaken, _forcing(decided[number]))
                for aspect, swing in _gaps(*moved, outcome.want, outcome.scores).items():
                    doubt = doubts.get((number, aspect))
                    if doubt and doubt.difference <= _MARGIN * swing.difference:
                        del doubts[number, aspect]
        for (_, aspect), found in doubts.items():
            raise self._mismatch(episode, aspect, found.error(self._typical(episode.key, aspect)))

    def _mismatch(self, episode: Episode, aspect: Aspect, error: float) -> MismatchError:
        name, how = aspect
        layers = self.reference.last_layers[episode.key, name]
        how = "is not finite" if error == np.inf else how.format(error)
        return MismatchError(layers, f"output {name!r} {how}", episode)


def _gaps(got: Arrays, own_scores: Arrays, want: Arrays, scores: Arrays) -> dict[Aspect, Gap]:
    gaps = {(name, OUTPUT): gap(got[name], y) for name, y in want.items()}
    for name, y in own_scores.items():
        if name in scores and y.size == scores[name].size:
            gaps[name, SCORES] = gap(y.reshape(scores[name].shape), scores[name])
    return gaps


def _forcing(decided: dict[Value, Array]) -> Decide:
    return lambda site, fresh: decided.get(site.value, fresh[site.value])


def _shaken(x: Array, rng: np.random.Generator) -> Array:
    if x.dtype.kind != "f":
        return x
    return np.asarray(x * (1 + _SHAKE * rng.uniform(-1, 1, x.shape)), x.dtype)
