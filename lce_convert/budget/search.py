"""Choose an encoding for each layer. Distortions are taken to add up, and the best are tried."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from lce_convert import flatbuffer
from lce_convert.budget.candidates import CandidateBuilder
from lce_convert.budget.encodings import (
    INT8,
    PALETTES,
    LayerChoice,
    choices,
    latency_penalty,
    passes_of,
)
from lce_convert.budget.limits import Limits
from lce_convert.budget.scorer import Scorer
from lce_convert.errors import ConversionError, InterpreterError
from lce_convert.graph import Pass
from lce_convert.loading.source import Source
from lce_convert.passes import CastTables, Cluster, Palettize, Quantize, cast_tables
from lce_convert.pipeline import pass_list
from lce_convert.pipeline.stages import Options
from lce_convert.report.data import Budget
from lce_convert.runtime import timing
from lce_convert.runtime.runner import Runner

_LOSSLESS: tuple[Sequence[Pass], ...] = ([], [Palettize(sparingly=True)], [Palettize()])
_FINALISTS, _MOST_TRIED, _MOST_ASSIGNMENTS = 4, 16, 2000
_SLACK = 1000  # bytes: what the savings of several layers may be off by
_TIMED_CALLS = 15


class Assignment(NamedTuple):
    saving: int
    distortion: float
    chosen: tuple[LayerChoice, ...]

    def plus(self, choice: LayerChoice) -> "Assignment":
        saving, distortion = self.saving + choice.saving, self.distortion + choice.distortion
        return Assignment(saving, distortion, (*self.chosen, choice))


def fit(options: Options, source: Source, limits: Limits, samples: Any) -> tuple[Options, Budget]:
    """The options with the whole list of passes, and what the report says of it."""
    builder, scorer = _with_enough_ram(CandidateBuilder(options, source, limits), samples), None
    plain_file = builder.file()
    files = ((added, builder.file(added) if added else plain_file) for added in _LOSSLESS)
    if (best := next((pair for pair in files if limits.allow(pair[1])), None)) is None:
        try:
            scorer = Scorer(source, plain_file, samples)
        except InterpreterError as error:
            raise ConversionError(
                f"--max-size must run the file to choose its passes. {error} "
                "If the inputs are at fault, give --data. Otherwise choose the passes yourself."
            ) from error
        best = _least_distorted(builder, scorer, limits.size_of(plain_file))
    passes = pass_list.in_order([*builder.options.passes, *best[0]])
    latency = None if limits.in_c else _latency(best[1], plain_file) if best[0] else 1.0
    used = (len(scorer.calls), scorer.stride) if scorer else (0, 0)
    budget = Budget(limits.size, pass_list.as_text(passes), latency, *used, limits.ram)
    return replace(builder.options, passes=passes), budget


def _with_enough_ram(builder: CandidateBuilder, samples: Any) -> CandidateBuilder:
    """The builder, or one with activations in int8 if floats take too much RAM."""
    options, limits = builder.options, builder.limits
    if not limits.ram or limits.has_ram_for(content := builder.file()):
        return builder
    if options.int8.has_ranges:
        raise ConversionError(limits.too_little_ram(content))
    if samples is None:
        raise ConversionError(limits.too_little_ram(content, "give --data for activations in int8"))
    passes, int8 = [*options.passes, Quantize()], replace(options.int8, samples=samples)
    builder.source.wants_int8 = True
    narrow = CandidateBuilder(replace(options, passes=passes, int8=int8), builder.source, limits)
    return _with_enough_ram(narrow, samples)


def _least_distorted(
    builder: CandidateBuilder, scorer: Scorer, size: int
) -> tuple[Sequence[Pass], bytes]:
    limits, assignments = builder.limits, _assignments(choices(builder, scorer, size))
    smallest, excess = passes_of(assignments[-1].chosen), size - (limits.size or size)
    if size - limits.size_of(content := builder.file(smallest)) < excess:
        raise ConversionError(limits.too_large(content))
    near = [each for each in assignments if each.saving >= excess - _SLACK]
    tried = [*near[: _MOST_TRIED // 2], *(p for p in near if p.saving >= excess)]
    listed = (passes_of(each.chosen) for each in list(dict.fromkeys(tried))[:_MOST_TRIED])

    def fitting(candidates: Iterable[Sequence[Pass]]) -> Iterator[tuple[Sequence[Pass], bytes]]:
        files = ((added, builder.file(added)) for added in candidates)
        return (pair for pair in files if limits.allow(pair[1]))

    finalists = [
        *itertools.islice(fitting(listed), _FINALISTS),
        *itertools.islice(fitting(_single_passes(assignments[-1].chosen)), 1),
        *fitting([smallest]),
    ]
    if not finalists:
        raise ConversionError(limits.too_little_ram(content))
    return min(finalists, key=lambda pair: scorer.distortion(pair[1]) * latency_penalty(pair[1]))


def _assignments(layers: Iterable[list[LayerChoice]]) -> list[Assignment]:
    """The best ways to give each layer at most one of its choices, the least distorted first."""
    best = [Assignment(0, 0.0, ())]
    for own in layers:
        best = _pareto_front([*best, *(each.plus(choice) for each in best for choice in own)])
    return best


def _pareto_front(assignments: list[Assignment]) -> list[Assignment]:
    """The assignments that no other beats in both saving and distortion, thinned out."""
    ordered = sorted(assignments, key=lambda each: (each.distortion, -each.saving))
    smallest = max(ordered, key=lambda each: each.saving)
    front, step = ordered[:1], smallest.saving // _MOST_ASSIGNMENTS
    for each in ordered[1:]:
        if each.saving > front[-1].saving + step:
            front.append(each)
    return [*front, smallest] if smallest.saving > front[-1].saving else front


def _single_passes(chosen: Sequence[LayerChoice]) -> Iterator[Sequence[Pass]]:
    """The gentlest first. The search must not do worse than one pass on every layer."""
    if any(isinstance(choice.encoding, CastTables) for choice in chosen):
        yield from ([CastTables(dtype)] for dtype in get_args(cast_tables.Dtype))
    yield [INT8]
    yield from ([Cluster(values)] for values in PALETTES if values < 256)


def _latency(content: bytes, plain_file: bytes) -> float | None:
    try:
        calls = [timing.one_call(Runner(flatbuffer.read(file))) for file in (content, plain_file)]
    except InterpreterError:
        return None
    after, before = map(statistics.median, timing.interleaved(calls, _TIMED_CALLS))
    return after / before
