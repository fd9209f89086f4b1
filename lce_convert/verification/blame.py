"""Find the stage that made a file wrong, by converting again without it."""

from collections.abc import Callable, Iterator

from lce_convert.common.phases import Phase
from lce_convert.errors import Error
from lce_convert.loading.source import Source
from lce_convert.pipeline.stage import Conversion, Phases, Stage, Step, between, flat, run
from lce_convert.pipeline.stages import without
from lce_convert.reference.on_tensorflow import OnTensorFlow
from lce_convert.verification.comparison import TOLERANCE
from lce_convert.verification.episodes import Episode
from lce_convert.verification.gaps import gap
from lce_convert.verification.original import SOURCE_ERRORS, Original

_OURS = "which is a fault in lce-convert"


def blame(
    stages: Phases,
    wrong: Conversion,
    check: Callable[[Conversion], object],
    episode: Episode | None,
) -> str:
    """`check` raises if a conversion is wrong. `episode` is where this one was seen to be."""
    tried, left_out = {wrong.content}, list[Stage | Step]()
    for suspect, left_out in _trials(stages, wrong):
        try:
            trial = run(without(stages, left_out), wrong.source)
            if trial.content not in tried:
                tried.add(trial.content)
                check(trial)
                return _verdict(suspect)
        except Error:
            continue  # it is still wrong, or needs what was left out
    bare = between(without(stages, left_out), Phase.READ, Phase.LOWER)
    if episode and wrong.model and _is_misread(bare, Original(wrong.source, wrong.model), episode):
        return f"The model was already changed by reading it, {_OURS}."
    return (
        "It differs without any of our rewrites too, "
        "so the cause is TensorFlow's converter or the runtime."
    )


def _trials(stages: Phases, wrong: Conversion) -> Iterator[tuple[Stage | Step, list[Stage | Step]]]:
    """Ever fewer steps, lossy ones going first. A step's optional stages are tried before it."""
    left_out: list[Stage | Step] = []
    for step in sorted(wrong.logs, key=lambda step: step.lossy)[::-1]:
        own = [stage for stage in reversed(flat(stages)) if stage.step is step]
        yield from ((stage, [*left_out, stage]) for stage in own if stage.is_optional)
        # The work on the file stays, since the faults that it avoids are still there.
        rewrites = [
            s
            for s in own
            if s in stages[Phase.LOWER] or (s in stages[Phase.READ] and s.is_optional)
        ]
        if gone := [step] if step.is_pass or step.lossy else rewrites:
            left_out = [*left_out, *gone]
            yield step, left_out


def _verdict(suspect: Stage | Step) -> str:
    if isinstance(suspect, Step) and suspect.is_pass:
        return f"The first pass that changed the outputs is {suspect.name!r}."
    if isinstance(suspect, Step) and suspect.lossy:
        return f"Computing or storing in {suspect.name} is what changed the outputs."
    where = "stage" if isinstance(suspect, Stage) else "lowering for the"
    return f"The {where} {suspect.name!r} changed the outputs, {_OURS}."


def _is_misread(stages: Phases, original: Original, episode: Episode) -> bool:
    """Whether TensorFlow itself gets the graph wrong that its converter was given."""
    source: Source = original.source
    try:
        inputs, wanted = original.reference().ends_of_the_graph(episode.key, episode.calls[0])
        got = OnTensorFlow(run(stages, source).graph, []).run(episode.key, inputs)
    except (Error, *SOURCE_ERRORS):
        return False
    return any(gap(got[name], y).error() > TOLERANCE for name, y in wanted.items())
