"""Run a file beside its source, on every runtime setting, and pass a verdict."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lce_convert import flatbuffer
from lce_convert.bridge.traced import Arrays
from lce_convert.errors import InterpreterError, VerificationError
from lce_convert.flatbuffer import lce
from lce_convert.loading.source import Source
from lce_convert.report.data import Verification
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import MissingKernelError
from lce_convert.verification import figures
from lce_convert.verification.agenda import Agenda
from lce_convert.verification.episodes import Episode, UnverifiableError
from lce_convert.verification.gaps import Pairs, same_tops
from lce_convert.verification.matching import Findings
from lce_convert.verification.original import Original
from lce_convert.verification.settings import calls_worth_making, describe, settings_for
from lce_convert.verification.subject import Subject
from lce_convert.verification.trial import Trial

TOLERANCE = 1e-3  # of the largest output, for a lossless file


class RuntimeFaultError(VerificationError):
    """The file is right on some settings, so no pass is to blame."""


def compare(
    source: Source,
    content: bytes,
    samples: Any,
    tolerance: float | None,
    *,
    lossy: bool = False,
    only: Switches | None = None,
) -> "Comparison":
    """It raises `VerificationError` if they differ."""
    comparison = Comparison(source, content, tolerance, lossy=lossy)
    failures: dict[Switches, VerificationError] = {}
    for switches in [only] if only else settings_for(comparison.model):
        try:
            comparison.run_on(switches, samples)
        except MissingKernelError as missing:
            raise UnverifiableError(str(missing)) from missing
        except InterpreterError as failure:
            failures[switches] = VerificationError(f"The converted file does not run. {failure}")
        except UnverifiableError:
            raise
        except VerificationError as failure:
            failures[switches] = failure
    if failures:
        raise _verdict(failures, list(comparison.errors))
    comparison.check_tolerance()
    return comparison


class Comparison:
    def __init__(
        self, source: Source, content: bytes, tolerance: float | None, *, lossy: bool
    ) -> None:
        self.content, self.model, self.lossy = content, flatbuffer.read(content), lossy
        self.tolerance = TOLERANCE if tolerance is None and not lossy else tolerance
        self.original = Original(source, self.model, by_sites=not lossy)
        self.agenda: Agenda  # of the first setting that is right
        self.findings: dict[bool, Findings] = defaultdict(dict)
        self.errors: dict[Switches, float] = {}
        self.results: list[figures.Results] = []  # of the calls that count, on each setting
        self.plain: dict[Episode, Arrays] = {}
        self.runtime = ""

    def run_on(self, switches: Switches, samples: Any) -> None:
        """The first setting that is right has chosen the calls, and the others repeat them."""
        subject = Subject(self.model, self.content, switches, list(self.original.maker.specs))
        if self.original.draws:
            raise UnverifiableError("The model draws random numbers, so no two runs agree.")
        is_expanded = subject.written.kernel == "builtin" and lce.is_used(self.model)
        findings = self.findings[is_expanded]  # since it then has other tensors
        trial = Trial(self.original, subject, findings, None if self.lossy else self.tolerance)
        if self.errors:
            for episode in self._affordable(calls_worth_making(self.model, switches.kernel)):
                trial.play(episode)
        else:
            self.runtime = subject.runtime
            self.agenda = Agenda(self.original, self.model, len(self.content), lossy=self.lossy)
            self.agenda.go_through(list(subject.keys), samples, trial.play)
        self.errors[switches] = trial.judge()
        self.results.append([(e, found[0]) for e, found in trial.outcomes.items() if not e.probe])

    def check_tolerance(self) -> None:
        if self.lossy and self.tolerance is not None and self.error > self.tolerance:
            agreement = self.top1_agreement
            top = "" if agreement is None else f", and top-1 agreement is {agreement:.1%}"
            raise VerificationError(
                f"The error is {self.error:.3g} of a channel's largest value, over the tolerance "
                f"of {self.tolerance:g}{top}. Use a gentler pass, or raise --tolerance."
            )

    @cached_property
    def outputs(self) -> list[dict[figures.Output, Pairs]]:
        """On each setting, beside those of the source when nothing is forced on it."""
        if any(outcome.flips for results in self.results for _, outcome in results):
            self._run_plainly()
        return [
            figures.by_output(results, [self.plain.get(e, found.want) for e, found in results])
            for results in self.results
        ]

    @cached_property
    def error(self) -> float:
        lossy = self.outputs if self.lossy else ()
        by_channel = (figures.lossy_error(outputs, self._squashes) for outputs in lossy)
        return max([*self.errors.values(), *by_channel])

    @property
    def top1_agreement(self) -> float | None:
        return same_tops(pair for pairs in self.outputs[0].values() for pair in pairs)

    def changed_answers(self, *, are_classes: bool) -> float:
        """Their share, in the output where it is largest."""
        return max(
            figures.changed_answers(pairs, self._squashes[output], are_classes=are_classes)
            for output, pairs in self.outputs[0].items()
        )

    def result(self) -> Verification:
        episodes = self.agenda.episodes
        is_telling = all(self.agenda.is_telling(key) for key in {e.key for e in episodes})
        tolerance = TOLERANCE if self.tolerance is None else self.tolerance
        errors, shares = zip(*(figures.end_to_end(x, tolerance) for x in self.outputs), strict=True)
        return Verification(
            calls=len(self.results[0]),
            inputs="seeded" if self.agenda.is_seeded else "given",
            runtime=self.runtime,
            lossy=self.lossy,
            error=self.error,
            tolerance=self.tolerance,
            top1_agreement=self.top1_agreement if is_telling else None,
            sign_flips=max(sum(found.flips for _, found in each) for each in self.results),
            settings=list(map(describe, self.errors)),
            is_telling=is_telling,
            hard_calls=sum(len(episode.calls) for episode in episodes if episode.is_hard),
            end_to_end_error=max(errors),
            end_to_end_agreement=None if self.lossy else min(shares),
            against=self.original.source.described,
        )

    @property
    def _squashes(self) -> dict[figures.Output, tuple[str, ...]]:
        by_key = self.original.reference().squashes.items()
        return {(key, name): each for key, named in by_key for name, each in named.items()}

    def _affordable(self, most: float) -> list[Episode]:
        """A slow kernel gets the first few of each kind."""
        episodes = self.agenda.episodes
        count = max(1, int(min(most, len(episodes))))
        kinds = ([e for e in episodes if e.is_hard == is_hard] for is_hard in (False, True))
        return [episode for kind in kinds for episode in kind[:count]]

    def _run_plainly(self) -> None:
        reference, has_state = self.original.reference(), self.original.has_state
        flipped = {episode for results in self.results for episode, x in results if x.flips}
        for number, (episode, _) in enumerate(self.results[0]):
            if has_state and (episode.is_fresh or not number):
                reference.reset()
            if has_state or episode in flipped:
                self.plain[episode] = reference.run(episode.key, episode.calls[0])


def _verdict(
    failures: dict[Switches, VerificationError], right: Sequence[Switches]
) -> VerificationError:
    first = next(iter(failures.values()))
    if not right:
        return first
    wrong_on, right_on = (", ".join(map(describe, group)) for group in (failures, right))
    return RuntimeFaultError(
        f"{first} That is so on {wrong_on}, but not on {right_on}. So the cause is that runtime. "
        "If you will not use it, pass --no-verify."
    )
