"""Choose an encoding for each layer. Harms are taken to add up, and the best plans are tried."""

import itertools
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from lce_convert import flatbuffer
from lce_convert.budget.encodings import INT8, PALETTES, Choice, choices, passes_of, toll
from lce_convert.budget.harm import Judge
from lce_convert.budget.limits import Limits
from lce_convert.budget.workshop import Workshop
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
_FINALISTS, _MOST_TRIED, _MOST_PLANS = 4, 16, 2000
_SLACK = 1000  # bytes: what the savings of several layers may be off by
_TIMED_CALLS = 15


class Plan(NamedTuple):
    saving: int
    harm: float
    chosen: tuple[Choice, ...]


def fit(options: Options, source: Source, limits: Limits, samples: Any) -> tuple[Options, Budget]:
    """The options with the whole list of passes, and what the report says of it."""
    workshop, judge = _with_enough_ram(Workshop(options, source, limits), samples), None
    plain_file = workshop.file()
    files = ((added, workshop.file(added) if added else plain_file) for added in _LOSSLESS)
    if (best := next((pair for pair in files if limits.allow(pair[1])), None)) is None:
        try:
            judge = Judge(source, plain_file, samples)
        except InterpreterError as error:
            raise ConversionError(
                f"--max-size must run the file to choose its passes. {error} "
                "If the inputs are at fault, give --data. Otherwise choose the passes yourself."
            ) from error
        best = _least_harmful(workshop, judge, limits.size_of(plain_file))
    passes = pass_list.in_order([*workshop.options.passes, *best[0]])
    latency = None if limits.in_c else _latency(best[1], plain_file) if best[0] else 1.0
    used = (len(judge.calls), judge.stride) if judge else (0, 0)
    budget = Budget(limits.size, pass_list.spelled(passes), latency, *used, limits.ram)
    return replace(workshop.options, passes=passes), budget


def _with_enough_ram(workshop: Workshop, samples: Any) -> Workshop:
    """With activations in int8, if floats take too much."""
    options, limits = workshop.options, workshop.limits
    if not limits.ram or limits.has_ram_for(content := workshop.file()):
        return workshop
    if options.int8.has_ranges:
        raise ConversionError(limits.too_little_ram(content))
    if samples is None:
        raise ConversionError(limits.too_little_ram(content, "give --data for activations in int8"))
    passes, int8 = [*options.passes, Quantize()], replace(options.int8, samples=samples)
    workshop.source.wants_int8 = True
    narrow = Workshop(replace(options, passes=passes, int8=int8), workshop.source, limits)
    return _with_enough_ram(narrow, samples)


def _least_harmful(workshop: Workshop, judge: Judge, size: int) -> tuple[Sequence[Pass], bytes]:
    limits, plans = workshop.limits, _plans(choices(workshop, judge, size))
    smallest, excess = passes_of(plans[-1].chosen), size - (limits.size or size)
    if size - limits.size_of(content := workshop.file(smallest)) < excess:
        raise ConversionError(limits.too_large(content))
    near = [plan for plan in plans if plan.saving >= excess - _SLACK]
    tried = [*near[: _MOST_TRIED // 2], *(p for p in near if p.saving >= excess)]
    listed = (passes_of(plan.chosen) for plan in list(dict.fromkeys(tried))[:_MOST_TRIED])

    def fitting(candidates: Iterable[Sequence[Pass]]) -> Iterator[tuple[Sequence[Pass], bytes]]:
        files = ((added, workshop.file(added)) for added in candidates)
        return (pair for pair in files if limits.allow(pair[1]))

    finalists = [
        *itertools.islice(fitting(listed), _FINALISTS),
        *itertools.islice(fitting(_single_passes(plans[-1].chosen)), 1),
        *fitting([smallest]),
    ]
    if not finalists:
        raise ConversionError(limits.too_little_ram(content))
    return min(finalists, key=lambda pair: judge.harm(pair[1]) * toll(pair[1]))


def _plans(layers: Iterable[list[Choice]]) -> list[Plan]:
    """Those that no other beats in both saving and harm, the least harmful first."""
    plans = [Plan(0, 0.0, ())]
    for own in layers:
        plans += [
            Plan(plan.saving + choice.saving, plan.harm + choice.harm, (*plan.chosen, choice))
            for plan in plans
            for choice in own
        ]
        ordered, plans = sorted(plans, key=lambda plan: (plan.harm, -plan.saving)), []
        step = max(plan.saving for plan in ordered) // _MOST_PLANS
        for plan in ordered:
            if not plans or plan.saving > plans[-1].saving + step:
                plans.append(plan)
        if (most := max(ordered, key=lambda plan: plan.saving)).saving > plans[-1].saving:
            plans.append(most)
    return plans


def _single_passes(chosen: Sequence[Choice]) -> Iterator[Sequence[Pass]]:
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
