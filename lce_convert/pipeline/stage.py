"""A stage of a conversion, and the loop that runs a list of them."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from lce_convert.common.diagnostics import Code
from lce_convert.common.phases import Phase
from lce_convert.common.text import gist
from lce_convert.errors import ConversionError, Error, PassError
from lce_convert.flatbuffer import Model
from lce_convert.graph import Context, Graph
from lce_convert.int8.calibration import Calibration
from lce_convert.loading.source import Source
from lce_convert.pipeline import validation
from lce_convert.pipeline.dumps import Dumps
from lce_convert.targets.target import Target


@dataclass
class Conversion:
    """What the stages work on: first the graph, and then the model that MLIR makes of it."""

    source: Source
    graph: Graph = field(init=False)
    model: Model | None = None
    logs: dict["NamedStep", Context] = field(default_factory=dict)
    is_lossy: bool = False
    target: Target | None = None  # once the model has shown which one serves it
    calibration: Calibration | None = None
    has_stated_ranges: bool = False  # whether the source itself rounds its activations to int8
    content: bytes = b""

    def branch(self) -> "Conversion":
        """A conversion that goes on from here with a model of its own, and with empty logs."""
        twin = copy.copy(self)
        twin.model, twin.logs = self.model and self.model.copy(), {}
        return twin


@dataclass(frozen=True, eq=False)
class NamedStep:
    """What the user sees of one or more stages: a row in the report, and something to blame."""

    name: str
    is_pass: bool = False
    lossy: bool = False
    calibrates: bool = False
    is_optimization: bool = False  # whether it is a pass that runs unasked


@dataclass(frozen=True)
class Stage:
    name: str
    work: Callable[[Conversion, Context], None]
    step: NamedStep
    is_separable: bool = False  # whether the rest of its step can run without it
    is_optimization: bool = False  # whether the file is right without it, on every runtime
    without_loss: "Stage | None" = None  # what runs in its place if its step is left out


Phases = dict[Phase, list[Stage]]


def between(phases: Phases, first: Phase, last: Phase) -> Phases:
    """The phases from `first` to `last`, with both of them."""
    return {phase: stages for phase, stages in phases.items() if first <= phase <= last}


def flat(phases: Phases) -> list[Stage]:
    return [stage for stages in phases.values() for stage in stages]


def run(
    phases: Phases,
    source: Source,
    on_step: Callable[[str], None] = lambda name: None,
    dumps: Dumps | None = None,
    *,
    thorough: bool = False,
    start: Conversion | None = None,
) -> Conversion:
    """Run the stages. If `thorough`, TensorFlow checks each graph too, which is slow."""
    conversion, stages = start or Conversion(source), flat(phases)
    for position, stage in enumerate(stages):
        on_step(stage.name)
        try:
            _run_one(stage, conversion, thorough)
        except ConversionError:
            if not (thorough or stage.step.is_pass or conversion.model):
                again = Conversion(source)
                for earlier in stages[:position]:
                    _run_one(earlier, again, thorough=True)
            raise
        if dumps:
            dumps.save(stage.name, conversion.model or conversion.graph)
    if conversion.content:
        _note_idle_passes(conversion.logs)
    return conversion


def _run_one(stage: Stage, conversion: Conversion, thorough: bool) -> None:
    context = conversion.logs.setdefault(stage.step, Context(stage.step.name))
    if conversion.target:
        context.target = conversion.target
    if conversion.calibration:
        context.statistics = conversion.calibration.statistics
    with _naming(stage, "failed"):
        stage.work(conversion, context)
    conversion.is_lossy |= stage.step.lossy and bool(context.changes)
    with _naming(stage, f"left a broken {'file' if conversion.model else 'graph'}"):
        if conversion.model:
            validation.check_model(conversion.model)
        else:
            validation.check_graph(conversion.graph, with_tensorflow=thorough)


def _note_idle_passes(logs: dict[NamedStep, Context]) -> None:
    """Warn of each lossy pass that changed nothing, since it was asked for to shrink the file."""
    is_calibrated = any(log.changes for step, log in logs.items() if step.calibrates)
    for step, log in logs.items():
        if step.is_pass and step.calibrates and is_calibrated:
            log.changed("calibration")  # the step int8 did the work that it asked for
        elif step.is_pass and step.lossy and not log.changes:
            declines = (d for d in log.diagnostics if d.code is Code.DECLINED)
            why = [f" For layer {d.layer!r}: {d.cause}." for d in declines]
            log.note(Code.IDLE_PASS, f"The pass {step.name} changed nothing.{''.join(why[:1])}")


@contextlib.contextmanager
def _naming(stage: Stage, what: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        cause = f"{stage.name!r} {what} ({type(error).__name__}: {gist(error)})"
        if stage.step.is_pass:
            cure = "Leave it out of --passes, or see where with --debug."
            raise PassError(f"The pass {cause}. {cure}") from error
        if isinstance(error, Error):
            raise
        cure = "This was not foreseen; --debug shows where it happened."
        raise ConversionError(f"The stage {cause}. {cure}") from error
