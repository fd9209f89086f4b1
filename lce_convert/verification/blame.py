"""Find the stage that made a file wrong, by converting again without it."""

from collections.abc import Callable, Iterator, Sequence

from lce_convert.errors import Error
from lce_convert.pipeline.stage import Conversion, Stage, Step, run
from lce_convert.pipeline.stages import without


def blame(stages: Sequence[Stage], wrong: Conversion, check: Callable[[Conversion], object]) -> str:
    """`check` raises if a conversion is wrong."""
    tried = {wrong.content}
    for suspect, left_out in _trials(stages, wrong):
        try:
            trial = run(without(stages, left_out), wrong.source)
            if trial.content not in tried:
                tried.add(trial.content)
                check(trial)
                return _verdict(suspect)
        except Error:
            continue  # it is still wrong, or needs what was left out
    return "It differs with no passes too, so the cause is TensorFlow's converter or the runtime."


def _trials(
    stages: Sequence[Stage], wrong: Conversion
) -> Iterator[tuple[Stage | Step, list[Stage | Step]]]:
    """Ever fewer steps, lossy ones going first. A step's optional stages are tried before it."""
    left_out: list[Stage | Step] = []
    steps = [step for step, log in wrong.logs.items() if step.lossy or log.changes]
    for step in sorted(steps, key=lambda step: step.lossy)[::-1]:
        own = [stage for stage in reversed(stages) if stage.step is step]
        yield from ((stage, [*left_out, stage]) for stage in own if stage.is_optional)
        # A target's work on the file stays, since the faults that it avoids are still there.
        left_out += [step] if step.is_pass or step.lossy else [s for s in own if not s.is_on_file]
        yield step, left_out


def _verdict(suspect: Stage | Step) -> str:
    if isinstance(suspect, Step) and suspect.is_pass:
        return f"The first pass that changed the outputs is {suspect.name!r}."
    if isinstance(suspect, Step) and suspect.lossy:
        return f"Computing or storing in {suspect.name} is what changed the outputs."
    where = "stage" if isinstance(suspect, Stage) else "lowering for the"
    return f"The {where} {suspect.name!r} changed the outputs, which is a fault in lce-convert."
