"""Find the stage that made a file wrong, by converting again without it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lce_convert import flatbuffer
from lce_convert.common.phases import Phase
from lce_convert.errors import Error
from lce_convert.loading.source import Source
from lce_convert.pipeline.stage import Conversion, NamedStep, Phases, Stage, between, flat, run
from lce_convert.pipeline.stages import without
from lce_convert.reference.on_tensorflow import OnTensorFlow
from lce_convert.verification.cases import TestCase
from lce_convert.verification.comparison import TOLERANCE
from lce_convert.verification.metrics import Scale, differences
from lce_convert.verification.source_model import SOURCE_ERRORS, SourceModel

Culprit = Stage | NamedStep
_OURS = "which is a fault in lce-convert"


def find_culprit(
    stages: Phases,
    wrong: Conversion,
    check: Callable[[Conversion], object],
    *,
    only_optimizations: bool = False,
) -> Culprit | None:
    """The last stage or step without which the file is right. `check` raises if one is wrong."""
    tried = {wrong.content}
    idle = _idle_stages(stages, wrong.source)
    suspects = _optimizations(stages, wrong) if only_optimizations else _ever_fewer(stages, wrong)
    for suspect, left_out in suspects:
        if suspect in idle:
            continue
        try:
            trial = run(without(stages, left_out), wrong.source)
            if trial.content not in tried:
                tried.add(trial.content)
                check(trial)
                return suspect
        except Error:
            continue  # it is still wrong, or needs what was left out
    return None


def accusation(culprit: Culprit) -> str:
    if isinstance(culprit, NamedStep) and culprit.is_pass:
        return f"The first pass that changed the outputs is {culprit.name!r}."
    if isinstance(culprit, NamedStep) and culprit.lossy:
        return f"Computing or storing in {culprit.name} is what changed the outputs."
    where = "stage" if isinstance(culprit, Stage) else "lowering for the"
    return f"The {where} {culprit.name!r} changed the outputs, {_OURS}."


def cause_outside_the_stages(stages: Phases, wrong: Conversion, case: TestCase | None) -> str:
    """The cause for a file that is wrong without any stage. `case` is where it was seen to be."""
    attempts = [left_out for _, left_out in _ever_fewer(stages, wrong)]
    left_out = attempts[-1] if attempts else []
    bare = between(without(stages, left_out), Phase.READ, Phase.LOWER)
    if case and wrong.model and _is_misread(bare, SourceModel(wrong.source, wrong.model), case):
        return f"The model was already changed by reading it, {_OURS}."
    return (
        "It differs without any of our rewrites too, "
        "so the cause is TensorFlow's converter or the runtime."
    )


def _idle_stages(stages: Phases, source: Source) -> set[Stage]:
    """The stages that change nothing, found in one conversion and not in one for each."""
    conversion = Conversion(source)
    idle = set()
    before = None
    for phase, listed in stages.items():
        for stage in listed:
            after = _snapshot(run({phase: [stage]}, source, start=conversion))
            if after == before:
                idle.add(stage)
            before = after
    return idle


def _snapshot(conversion: Conversion) -> object:
    if conversion.model:
        return flatbuffer.write(conversion.model)
    return [
        (node, node.op, [*node.inputs], {name: _Same(x) for name, x in node.attrs.items()})
        for node in conversion.graph.nodes()
    ]


@dataclass(eq=False)
class _Same:
    """A wrapper that compares by identity, since an attribute may be a large array."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _optimizations(stages: Phases, wrong: Conversion) -> Iterator[tuple[Culprit, list[Culprit]]]:
    """The optimizations to leave out, each by itself, the last first."""
    suspects: list[Culprit] = [*reversed(flat(stages)), *reversed(wrong.logs)]
    return ((suspect, [suspect]) for suspect in suspects if suspect.is_optimization)


def _ever_fewer(stages: Phases, wrong: Conversion) -> Iterator[tuple[Culprit, list[Culprit]]]:
    """Each suspect in turn, with the growing list of what to leave out to test it.

    Lossy steps go first. A step's separable stages are tried before the whole of it.
    """
    left_out: list[Culprit] = []
    for step in sorted(wrong.logs, key=lambda step: step.lossy)[::-1]:
        own = [stage for stage in reversed(flat(stages)) if stage.step is step]
        yield from ((stage, [*left_out, stage]) for stage in own if stage.is_separable)
        # The work on the file stays, since the faults that it avoids are still there.
        rewrites = [
            s
            for s in own
            if s in stages[Phase.LOWER] or (s in stages[Phase.READ] and s.is_separable)
        ]
        gone = [step] if step.is_pass or step.lossy else rewrites
        if gone:
            left_out = [*left_out, *gone]
            yield step, left_out


def _is_misread(stages: Phases, source: SourceModel, case: TestCase) -> bool:
    """Whether TensorFlow itself gets the graph wrong that its converter was given."""
    try:
        inputs, wanted = source.plain().ends_of_the_graph(case.key, case.inputs)
        got = OnTensorFlow(run(stages, source.source).graph, []).run(case.key, inputs).values
    except (Error, ValueError, *SOURCE_ERRORS):  # TensorFlow may lack one of our own ops
        return False
    errors = (differences(got[name], y) / Scale([y]).of(y) for name, y in wanted.items())
    return any(each.max(initial=0) > TOLERANCE for each in errors)
