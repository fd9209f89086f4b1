"""Run the source in step with the file, so that a flip which rounding explains cannot spread.

At each site the source goes on with the file's value, if the control could have moved the site's
operand that far.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.reference.perturbation import Noise
from lce_convert.reference.protocol import Outputs, Stop
from lce_convert.reference.sites import Edge, Site
from lce_convert.verification.cases import TestCase
from lce_convert.verification.control import MARGIN, Control
from lce_convert.verification.converted_model import ConvertedModel, InstrumentedModel, Observation
from lce_convert.verification.source_model import SourceModel
from lce_convert.verification.taps import Evidence, Reading, Taps

_MOST_CALLS_TO_LEARN = 16
_BEYOND_CHANCE = 8  # elements. If one run explains none of so many, no further run is made.
_CLEARLY_BETTER = 0.002  # in the share of elements that agree


class WrongSite(NamedTuple):
    """A site whose tensor in the file differs where the source is sure."""

    site: Site
    wrong: int
    total: int


@dataclass
class Alignment:
    """A call of the source, made in step with the file."""

    observation: Observation
    outputs: Outputs = field(init=False)
    flips: int = 0
    wrong_sites: list[WrongSite] = field(default_factory=list)
    has_free_sites: bool = False  # which the file does not show, so that they flip in the control


class Aligner:
    """A model with a state must be given every call, in order."""

    def __init__(
        self,
        source: SourceModel,
        converted: ConvertedModel,
        cases: Sequence[TestCase],
        noise: Noise,
    ) -> None:
        """Learn from the ordinary `cases` which tensor holds each site."""
        xnnpack = converted.switches.xnnpack
        self.reference = source.by_sites(xnnpack=xnnpack)
        self.control = Control(source, noise, xnnpack=xnnpack)
        activations = self.reference.final_activations
        self.instrumented = InstrumentedModel(
            converted,
            activations,
            with_taps=bool(source.sites),
            with_int8=source.source.rounds_to_int8,
        )
        self.evidence: dict[tuple[Site, Edge | None], Evidence] = defaultdict(Evidence)
        self.keys: dict[Site, str] = {}
        self.shown: set[Site] = set()
        if source.sites:
            self._learn([case for case in cases if case.is_ordinary])

    def align(self, case: TestCase, *, learns: bool = False) -> Alignment:
        if case.resets_state:
            self.reference.reset()
            self.instrumented.reset()
        self.control.start(case)
        alignment = Alignment(self.instrumented.observe(case.key, case.inputs))
        for event in self.reference.trace(case.key, case.inputs):
            if isinstance(event, Outputs):
                alignment.outputs = event
                continue
            self._follow_the_file(event, alignment, learns=learns)
            self.keys[event.site] = case.key
            if learns or event.site in self.shown:
                self.control.pin(event.site, event.value)
            else:
                alignment.has_free_sites = True
        return alignment

    def _learn(self, cases: Sequence[TestCase]) -> None:
        """Edge cases teach nothing, since on those many tensors look alike."""
        calls: dict[str, int] = defaultdict(int)
        for case in cases:
            own = (x for (site, _), x in self.evidence.items() if self.keys[site] == case.key)
            is_known = calls[case.key] and all(evidence.is_enough for evidence in own)
            if not is_known and calls[case.key] < _MOST_CALLS_TO_LEARN:
                calls[case.key] += 1
                self.align(case, learns=True)
        self.shown = set(self._sites_with_a_tensor())

    def _sites_with_a_tensor(self) -> Iterator[Site]:
        """A tensor that agrees clearly better with another site only resembles this one."""
        best: dict[tuple[str, int], float] = defaultdict(float)
        for (site, _), evidence in self.evidence.items():
            for reading, agreement in evidence.likeliest.items():
                tap = self.keys[site], reading.tap
                best[tap] = max(best[tap], agreement)
        for (site, _), evidence in self.evidence.items():
            for reading, agreement in evidence.likeliest.items():
                if agreement > best[self.keys[site], reading.tap] - _CLEARLY_BETTER:
                    yield site

    def _follow_the_file(self, stop: Stop, alignment: Alignment, *, learns: bool) -> None:
        """Give the stop the file's value: as a whole if the file has that, or else edge by edge."""
        site, own, taps = stop.site, stop.value, alignment.observation.taps
        if not own.size:
            return
        for edge in site.edges if site.is_step else (None, *site.edges):
            if learns:
                self.evidence[site, edge].learn(taps, site, edge, stop.value)
            wrong = self._take_a_proposal(stop, edge, taps, learns=learns)
            if wrong and site in self.shown:
                alignment.wrong_sites.append(WrongSite(site, wrong, own.size))
            if wrong == 0 and edge is None:
                break
        if stop.value is not own:
            is_flipped = (stop.value != own) & np.isfinite(stop.operand)
            alignment.flips += int(np.count_nonzero(is_flipped))

    def _take_a_proposal(
        self, stop: Stop, edge: Edge | None, taps: Taps, *, learns: bool
    ) -> int | None:
        """Take the first tensor's value that rounding explains, and return 0.

        Otherwise return the fewest elements that any has wrong, or None if there is no tensor.
        """
        evidence, failed = self.evidence[stop.site, edge], {}
        for reading, proposal in self._proposals(stop, edge, taps):
            if wrong := self._count_wrong(stop, proposal):
                failed[reading] = wrong
                continue
            stop.value = proposal
            if learns:
                evidence.rule_out(failed)
            return 0
        return min(failed.values(), default=None)

    def _proposals(self, stop: Stop, edge: Edge | None, taps: Taps) -> list[tuple[Reading, Array]]:
        """The file's candidates for a site: the nearest value, or for an edge the latest first.

        The steps on the way to a sign may break its ties otherwise, and later layers read the last.
        """
        proposals = []
        for reading in self.evidence[stop.site, edge].likeliest:
            if (proposal := taps.proposal(stop.site, edge, reading, stop.value)) is not None:
                count = np.count_nonzero(proposal != stop.value)
                proposals.append((count, reading, proposal if count else stop.value))
        proposals.sort(key=lambda each: -each[1].tap if edge else each[0])
        return [(reading, proposal) for _, reading, proposal in proposals[: None if edge else 1]]

    def _count_wrong(self, stop: Stop, proposal: Array) -> int:
        """How many of the proposal's elements no run of the control comes near."""
        if proposal is stop.value:
            return 0
        x = np.broadcast_to(stop.operand, proposal.shape)
        places = np.flatnonzero((proposal != stop.value) & np.isfinite(x))
        if not places.size:
            return 0
        for other in self.control.operands(stop.site):
            if other.shape != x.shape:
                continue
            with np.errstate(all="ignore"):
                error = MARGIN * np.abs(other.flat[places] - x.flat[places].astype(np.float32))
            low, high = stop.site.bounds(x, np.nan_to_num(error, nan=np.inf), places)
            is_wrong = (proposal.flat[places] < low) | (proposal.flat[places] > high)
            places = places[is_wrong]
            if not places.size or (is_wrong.all() and places.size >= _BEYOND_CHANCE):
                break
        return places.size
