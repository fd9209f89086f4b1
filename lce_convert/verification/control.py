"""The control: runs of the source that are perturbed, to show how far it differs from itself."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from lce_convert.common.arrays import Array
from lce_convert.reference.perturbation import PERTURBATIONS, Noise
from lce_convert.reference.protocol import Outputs, Stop
from lce_convert.reference.sites import Site
from lce_convert.verification.cases import TestCase
from lce_convert.verification.source_model import SOURCE_ERRORS, SourceModel

MARGIN = 4  # a file may differ by so many times as much, since the runs are few


@dataclass(eq=False)
class _Call:
    case: TestCase
    pinned: dict[Site, Array] = field(default_factory=dict)


class Control:
    """Perturbed runs of the source, each made only when asked for and only as far as needed."""

    def __init__(self, source: SourceModel, noise: Noise, *, xnnpack: bool) -> None:
        self.source, self.noise, self.xnnpack = source, noise, xnnpack
        self.calls: list[_Call] = []  # since the first state
        self.runs: list[_Run] = []

    def start(self, case: TestCase) -> None:
        """Go on to this call. A model with a state must be given every call, in order."""
        if case.resets_state or not self.source.has_state:
            self.finish()
        self.calls.append(_Call(case))

    def pin(self, site: Site, value: Array) -> None:
        """Give a site this value in every run, so that no flip can spread from it."""
        self.calls[-1].pinned[site] = value

    def operands(self, site: Site) -> Iterator[Array]:
        """The site's operand in each run. The sites before it must have been pinned by now."""
        for run in self._each_run():
            if isinstance(stop := run.advance(self.calls[-1], site), Stop):
                yield stop.operand

    def outputs(self) -> Iterator[Outputs]:
        for run in self._each_run():
            if isinstance(outputs := run.advance(self.calls[-1], None), Outputs):
                yield outputs

    def finish(self) -> None:
        """End the runs that are under way, whose tensors TensorFlow would otherwise keep."""
        for run in self.runs:
            run.finish()
        self.calls, self.runs = [], []

    def _each_run(self) -> Iterator["_Run"]:
        for number in range(PERTURBATIONS):
            if number == len(self.runs):
                self.runs.append(_Run(self._events(number)))
            yield self.runs[number]

    def _events(self, perturbation: int) -> Iterator[tuple[_Call, Stop | Outputs]]:
        try:
            reference = self.source.perturbed(self.noise, perturbation, xnnpack=self.xnnpack)
            if self.source.has_state:
                reference.reset()
            for call in self.calls:
                for event in reference.trace(call.case.key, call.case.inputs, perturbation):
                    yield call, event
                    if isinstance(event, Stop):
                        event.value = call.pinned.get(event.site, event.value)
        except SOURCE_ERRORS:  # a run that fails excuses nothing
            with contextlib.suppress(*SOURCE_ERRORS):
                self.source.recover()


class _Run:
    """A perturbed run, which waits where it was last looked at."""

    def __init__(self, events: Iterator[tuple[_Call, Stop | Outputs]]) -> None:
        self.events = events
        self.call: _Call | None = None
        self.event: Stop | Outputs | None = None

    def advance(self, call: _Call, site: Site | None) -> Stop | Outputs | None:
        """Run up to a site of this call, or without one to its end. None if the run has failed."""
        while self.call is not call or (self.event and getattr(self.event, "site", None) != site):
            self.call, self.event = next(self.events, (call, None))
        return self.event

    def finish(self) -> None:
        if self.call:
            self.advance(self.call, None)
