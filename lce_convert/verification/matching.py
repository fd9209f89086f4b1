"""Decide each site of one call: as the file did, if the source's own rounding can explain it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.graph import Value
from lce_convert.reference.rounding import Rounding
from lce_convert.reference.sites import Edge, Site
from lce_convert.verification.taps import Evidence, Reading, Taps

Findings = dict[tuple[Site, Edge | None], Evidence]

_FEWEST_BITS = 16  # a smaller tensor may agree with another site by chance
_CLOSE = 0.2  # of how often the site has its rarer value


@dataclass(frozen=True)
class Fault:
    site: Site
    wrong: int
    total: int
    tap: int
    # Whole channels that are negated may be undone by the next layer. Its result tells.
    is_negation: bool
    # If not, the site may have no tensor in the file, and this one only resembles it.
    is_close: bool


class _Match(NamedTuple):
    wrong: int
    flipped: int
    proposal: Array
    reading: Reading


@dataclass(frozen=True)
class _Seen:
    """A site in one call of the source. Its slack is worked out only if a value differs."""

    site: Site
    x: Array
    own: Array
    possible: Rounding
    real: Rounding

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return self.site.bounds(self.x, self.possible.slack(self.site.operand))

    @cached_property
    def ties(self) -> Array:
        return self.site.ties(self.x)

    @cached_property
    def is_exact(self) -> Array:
        return np.asarray(self.real.slack(self.site.operand) == 0)

    def count_wrong(self, proposal: Array, recent: Rounding) -> int:
        """A tie that exact arithmetic has reached must be broken as the source breaks it.

        The `recent` rounding, since the sites before, is quick to work out and mostly enough.
        """
        differs = (proposal != self.own) & np.isfinite(self.x)
        if not differs.any():
            return 0
        low, high = self.site.bounds(self.x, recent.slack(self.site.operand))
        if (is_wrong := differs & ((proposal < low) | (proposal > high))).any():
            is_wrong &= (proposal < self.bounds[0]) | (proposal > self.bounds[1])
        if not is_wrong.any() and (differs & self.ties).any():
            is_wrong = differs & self.ties & self.is_exact
        return int(np.count_nonzero(is_wrong))


class Matcher:
    def __init__(
        self, taps: Taps, findings: Findings, rounding: Callable[..., Rounding], *, learns: bool
    ) -> None:
        """On hard inputs many tensors look alike, so nothing is learned from those."""
        self.taps, self.findings, self.learns = taps, findings, learns
        self.seen: dict[Value, Array] = {}
        self.possible, self.real = rounding(self.seen), rounding(self.seen, only_real=True)
        self.rounding, self.operands = rounding, set[Value]()
        self.sites: list[_Seen] = []
        self.flipped = 0
        self.suspects: list[Fault] = []

    def decide(self, site: Site, fresh: dict[Value, Array]) -> Array:
        """`fresh` has the site's operand and value, and what rounding needs beside them."""
        self.seen.update(fresh)
        decided = own = fresh[site.value]
        seen = _Seen(site, fresh[site.operand], own, self.possible, self.real)
        self.sites.append(seen)
        for edge in (*([] if site.is_step else [None]), *site.edges) if own.size else ():
            best = self._best(seen, edge, decided)
            if best and not best.wrong:
                decided = best.proposal
                if edge is None:  # the file has the value itself, and not only its edges
                    break
            elif best and site.is_step and own.size >= _FEWEST_BITS:
                is_negation = _is_whole_channels(best.proposal != own)
                rarer = min(np.count_nonzero(own == level) for level in site.edges[0])
                is_close = best.wrong < _CLOSE * rarer
                self.suspects.append(
                    Fault(site, best.wrong, own.size, best.reading.tap, is_negation, is_close)
                )
        self.flipped += int(np.count_nonzero((decided != own) & np.isfinite(seen.x)))
        self.seen[site.value] = decided
        self.operands.add(site.operand)
        return decided

    def faults(self) -> list[Fault]:
        """A file has no tensor for a site that cancels out, as in a straight-through estimator."""
        return [f for f in self.suspects if f.is_negation or not self._is_another_sites(f.tap)]

    def is_unsure(self) -> bool:
        """Whether rounding could have changed any site of the source."""
        return any((seen.bounds[0] != seen.bounds[1]).any() for seen in self.sites)

    def _best(self, seen: _Seen, edge: Edge | None, own: Array) -> _Match | None:
        evidence = self.findings.setdefault((seen.site, edge), Evidence())
        if self.learns:
            evidence.learn(self.taps, seen.site, edge, own)
        proposals = []
        for reading, proposal in self._proposals(seen.site, edge, own):
            if (flipped := int(np.count_nonzero(proposal != own))) == 0:
                return _Match(0, 0, proposal, reading)
            proposals.append((flipped, proposal, reading))
        if not proposals:
            return None
        flipped, proposal, reading = min(proposals, key=lambda each: each[0])
        recent = self.rounding(self.seen, exact=self.operands)
        return _Match(seen.count_wrong(proposal, recent), flipped, proposal, reading)

    def _proposals(
        self, site: Site, edge: Edge | None, own: Array
    ) -> Iterator[tuple[Reading, Array]]:
        for reading in self.findings[site, edge].likeliest:
            if (proposal := self.taps.proposal(site, edge, reading, own)) is not None:
                yield reading, proposal

    def _is_another_sites(self, tap: int) -> bool:
        suspected = {fault.site for fault in self.suspects}
        return any(
            reading.tap == tap and (proposal == self.seen[site.value]).all()
            for site, edge in self.findings
            if site not in suspected and site.value in self.seen
            for reading, proposal in self._proposals(site, edge, self.seen[site.value])
        )


def _is_whole_channels(differs: Array) -> bool:
    axes = -1, 1 % differs.ndim
    by_axis = (np.moveaxis(differs, axis, 0).reshape(differs.shape[axis], -1) for axis in axes)
    return any((rows.any(axis=1) == rows.all(axis=1)).all() for rows in by_axis)
