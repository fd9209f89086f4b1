"""Choose the passes with which a file fits a size, and loses least."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lce_convert import flatbuffer
from lce_convert.budget.assignments import Assignment, best_assignments
from lce_convert.budget.candidates import CandidateBuilder
from lce_convert.budget.choices import ChoiceFinder, latency_penalty, passes_of
from lce_convert.budget.judge import LossJudge
from lce_convert.budget.limits import Limits
from lce_convert.budget.scorer import Scorer
from lce_convert.errors import ConversionError, InterpreterError
from lce_convert.graph import Pass
from lce_convert.loading.source import Source
from lce_convert.passes import IN_INTEGERS, LOSSLESS
from lce_convert.pipeline import pass_list
from lce_convert.pipeline.stages import Recipe
from lce_convert.report.data import Budget
from lce_convert.runtime import timing
from lce_convert.runtime.runner import Runner

_ANY_LOSS = 100
_FINALISTS, _MOST_TRIED = 4, 16
_SLACK = 1000  # bytes: what the savings of several layers may be off by
_TIMED_CALLS = 15
_MOST_HALVINGS = 7
# A large model computes in integers if that distorts it no more than this, unless its limit is so
# many times its size in int8, which leaves room for floats.
_TOLERABLE, _ROOM_FOR_FLOATS = 0.03, 1.25


class Candidate(NamedTuple):
    added: Sequence[Pass]  # to the user's passes
    content: bytes


def fit(recipe: Recipe, source: Source, limits: Limits, labels: Any) -> tuple[Recipe, Budget]:
    """The recipe with the whole list of passes, and what the report says of it."""
    builder = _with_enough_ram(CandidateBuilder(recipe, source, limits))
    plain, used = Candidate([], builder.file()), (0, 0)
    lossless = (Candidate([each], builder.file([each])) for each in LOSSLESS)
    fitting = (x for x in itertools.chain([plain], lossless) if limits.allow(x.content))
    if limits.is_automatic or (best := next(fitting, None)) is None:
        search = _Search(builder, plain)
        best = search.smallest_within_the_loss(labels) if limits.is_automatic else search.gentlest()
        used = len(search.scorer.calls), search.scorer.stride
    passes, latency = builder.passes_with(best.added), None
    if not limits.in_c:
        latency = _latency(best.content, plain.content) if best.added else 1.0
    size = limits.size_of(best.content) if limits.is_automatic else limits.size
    budget = Budget(size, pass_list.as_text(passes), latency, *used, limits.ram)
    return replace(builder.recipe, passes=passes), budget


class _Search:
    def __init__(self, builder: CandidateBuilder, plain: Candidate) -> None:
        self.builder, self.limits, self.plain = builder, builder.limits, plain
        samples = builder.recipe.samples
        try:
            self.scorer = Scorer(builder.source, plain.content, samples)
        except InterpreterError as error:
            raise ConversionError(
                f"--max-size must run the file to choose its passes. {error} "
                "If the inputs are at fault, give --data. Otherwise choose the passes yourself."
            ) from error
        may_guess = samples is not None or self.limits.loss == _ANY_LOSS
        self.finder = ChoiceFinder(builder, self.scorer, fewest_bits=1 if may_guess else 8)
        self.start = self._in_integers() or plain  # whose passes come after those that are chosen

    def gentlest(self) -> Candidate:
        """The least distorted file that fits."""
        limits, size = self.limits, self.limits.size_of(self.start.content)
        if self.start.added and limits.allow(self.start.content):
            return self.start
        assignments = best_assignments(self.finder.choices(self.start.added))
        count = 1 if self.finder.is_large else _FINALISTS
        finalists = [
            *itertools.islice(self._fitting(assignments, size - (limits.size or size)), count)
        ]
        if not self.finder.is_large:
            others = map(self._build, self._single_passes(assignments))
            finalists += itertools.islice((x for x in others if limits.allow(x.content)), 1)
        if not finalists and limits.allow((smallest := self._of(assignments[-1])).content):
            finalists = [smallest]
        if not finalists:
            raise self._refusal(smallest.content)
        return (
            finalists[0] if len(finalists) == 1 else min(finalists, key=self._penalized_distortion)
        )

    def smallest_within_the_loss(self, labels: Any) -> Candidate:
        recipe, limits = self.builder.recipe, self.limits
        given = self.builder.source, self.plain.content, recipe.samples, labels, limits.loss
        judge = LossJudge(*given)
        if self.start.added and not judge.allows(self.start.content):
            self.start = self.plain
        best, left = self.start, best_assignments(self.finder.choices(self.start.added))
        for _ in range(_MOST_HALVINGS):
            if not left:
                break
            middle = len(left) // 2
            candidate = self._of(left[middle])
            if limits.allow(candidate.content) and judge.allows(candidate.content):
                best, left = candidate, left[middle + 1 :]
            else:
                left = left[:middle]
        return best

    def _in_integers(self) -> Candidate | None:
        """The file that computes in integers, if the model is large enough to gain by that."""
        is_asked_for = any(each.calibrates for each in self.builder.recipe.passes)
        if is_asked_for or not (self.finder.is_large and self.builder.target.has_hybrid_layers):
            return None
        found = Candidate([IN_INTEGERS], self.builder.file([IN_INTEGERS]))
        has_room = (self.limits.size or 0) > _ROOM_FOR_FLOATS * len(found.content)
        return None if has_room or self.scorer.distortion(found.content) > _TOLERABLE else found

    def _fitting(self, assignments: list[Assignment], excess: int) -> Iterator[Candidate]:
        """The files that fit, the gentlest first. One that is too large says how far to go on."""
        least, tried = excess - _SLACK, 0
        for assignment in assignments:
            if assignment.saving < least or tried == _MOST_TRIED:
                continue
            candidate, tried = self._of(assignment), tried + 1
            if self.limits.allow(candidate.content):
                yield candidate
            elif self.limits.size:
                beyond = self.limits.size_of(candidate.content) - self.limits.size
                least = assignment.saving + (beyond if beyond > _SLACK or tried > 8 else 0)

    def _single_passes(self, assignments: list[Assignment]) -> Iterable[list[Pass]]:
        """Each setting on every layer, the gentlest first. The search must not do worse."""
        savings: dict[Pass, int] = {}
        for choice in {choice for each in assignments for choice in each.chosen}:
            savings[choice.setting] = savings.get(choice.setting, 0) + choice.saving
        order = sorted(savings, key=lambda each: (savings[each], pass_list.as_text([each])))
        return ([each] for each in order)

    def _of(self, assignment: Assignment) -> Candidate:
        return self._build(passes_of(assignment.chosen))

    def _build(self, chosen: Sequence[Pass]) -> Candidate:
        added = [*chosen, *self.start.added]
        return Candidate(added, self.builder.file(added))

    def _penalized_distortion(self, candidate: Candidate) -> float:
        return self.scorer.distortion(candidate.content) * latency_penalty(candidate.content)

    def _refusal(self, smallest: bytes) -> ConversionError:
        limits = self.limits
        if not limits.size or limits.size_of(smallest) <= limits.size:
            return ConversionError(limits.too_little_ram(smallest))
        if self.finder.has_left_out_bits:
            cure = "give --data, without which no weight gets fewer than 8 bits"
            return ConversionError(limits.too_large(smallest, cure))
        return ConversionError(limits.too_large(smallest))


def _with_enough_ram(builder: CandidateBuilder) -> CandidateBuilder:
    """The builder, or one with activations in int8 if floats take too much RAM."""
    recipe, limits = builder.recipe, builder.limits
    if not limits.ram or limits.has_ram_for(content := builder.file()):
        return builder
    if recipe.integers.has_ranges:
        raise ConversionError(limits.too_little_ram(content))
    if recipe.samples is None:
        raise ConversionError(limits.too_little_ram(content, "give --data for activations in int8"))
    builder.source.wants_int8 = True
    narrow = replace(recipe, passes=[*recipe.passes, IN_INTEGERS])
    return _with_enough_ram(CandidateBuilder(narrow, builder.source, limits))


def _latency(content: bytes, plain_file: bytes) -> float | None:
    try:
        calls = [timing.one_call(Runner(flatbuffer.read(file))) for file in (content, plain_file)]
    except InterpreterError:
        return None
    after, before = map(statistics.median, timing.interleaved(calls, _TIMED_CALLS))
    return after / before
