"""Find each site's value among the tensors of the file, by content alone.

Nothing that the converter noted is trusted, so this works for any converter's file.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lce_convert.common.arrays import Array, unpack_bits
from lce_convert.flatbuffer import Subgraph, Tensor, lce
from lce_convert.targets.litert.layers import MARK
from lce_convert.verification.sites import Site

_JUMPS = ("FLOOR", "CEIL", "ROUND", "SIGN", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_KEEP_STAIRS = (
    *("ADD", "SUB", "MUL", "CAST", "SELECT", "SELECT_V2", "MAX_POOL_2D", "CONCATENATION"),
    *("RESHAPE", "TRANSPOSE"),
)
_SIGNS = (-1, 0, 1, MARK)
# A tensor that differs more than this, or is smaller, may be another site's by chance.
_MOST_WRONG, _FEWEST_BITS = 0.4, 16


def stair_tensors(subgraph: Subgraph) -> dict[Tensor, int | None]:
    """The tensors that may hold a site's value, with the channel count of those that are packed."""
    found: dict[Tensor, int | None] = dict(lce.packed_channels(subgraph))
    for op in subgraph.operators:
        keeps = op.code in _KEEP_STAIRS and all(t in found or t.is_constant for t in op.operands)
        if (op.code in _JUMPS or keeps) and op.output.dtype in ("float32", "bool"):
            found.setdefault(op.output, None)
    return found


@dataclass(frozen=True)
class Fault:
    site: Site
    wrong: int
    total: int
    # Whole channels that are negated may be undone by the next layer. Its result tells.
    is_certain: bool


class _Match(NamedTuple):
    wrong: int
    flipped: int
    proposal: Array
    tensor: Array


@dataclass(frozen=True)
class _Seen:
    """A site in one call of the source."""

    site: Site
    x: Array
    own: Array

    @cached_property
    def edges(self) -> tuple[Array, Array, Array, int]:
        """The bounds of the value, the ties, and how many other operands are near an edge."""
        (low, high), ties = self.site.bounds(self.x), self.site.ties(self.x)
        return low, high, ties, int(np.count_nonzero((low != high) & ~ties))

    def closest(self, tensors: Sequence[Array]) -> _Match | None:
        low, high, ties, near = self.edges
        # Many ties and few near misses mean exact arithmetic. Then the ties must agree too.
        is_exact = np.count_nonzero(ties) >= max(2, 10 * near)
        spare_ties = int(1e-4 * np.count_nonzero(ties) + 0.05 * near)
        best = None
        for tensor, proposal in ((t, p) for t in tensors for p in self.proposals(t)):
            differs = proposal != self.own
            wrong = int(np.count_nonzero(differs & ((proposal < low) | (proposal > high))))
            broken_ties = int(np.count_nonzero(differs & ties)) if is_exact else 0
            wrong += broken_ties if broken_ties > spare_ties else 0
            match = _Match(wrong, int(np.count_nonzero(differs)), proposal, tensor)
            if best is None or match[:2] < best[:2]:
                best = match
            if match[:2] == (0, 0):
                break
        return best

    def proposals(self, tensor: Array) -> Iterator[Array]:
        site, own = self.site, self.own
        for arranged in _arrangements(tensor, own.shape):
            if site.step is None:
                yield arranged.astype(own.dtype)
            if own.dtype == bool:
                yield from ((arranged > 0) != flip for flip in site.flips)
            elif site.step or site.value.op == "Sign":
                below, above = (site.step.below, site.step.above) if site.step else (-1, 1)
                if arranged.dtype != bool and not np.isin(arranged.flat[:64], _SIGNS).all():
                    continue
                for flip in site.flips:
                    signs = np.where((arranged > 0) != flip, np.float32(above), np.float32(below))
                    yield signs if site.step else np.where(self.x == 0, own, signs)


@dataclass
class Matcher:
    """Decides each site of one call: as the file did, if rounding can explain the difference."""

    by_size: dict[int, list[Array]] = field(default_factory=lambda: defaultdict(list))
    flipped: int = 0
    was_close: bool = False  # whether any operand came near an edge
    matched: list[tuple[Site, Array, Array]] = field(default_factory=list)
    suspects: list[tuple[Fault, Array]] = field(default_factory=list)

    def add(self, contents: Array, channels: int | None) -> None:
        values = contents if channels is None else ~unpack_bits(contents, channels)
        self.by_size[values.size].append(values)

    def decide(self, site: Site, x: Array, own: Array) -> Array:
        if not own.size:
            return own
        seen, tensors = _Seen(site, np.asarray(x), own), self.by_size[own.size]
        *_, ties, near = seen.edges
        self.was_close |= bool(near or ties.any())
        if (best := seen.closest(tensors)) is None:
            return own
        if not best.wrong:
            self.flipped += best.flipped
            self.matched.append((site, seen.x, own))
            return best.proposal
        if site.step and own.size >= _FEWEST_BITS and best.wrong <= _MOST_WRONG * own.size:
            # The closest tensor may be another site's, when this one's has a channel negated.
            proposals = (p for tensor in tensors for p in seen.proposals(tensor))
            is_negated = any(_is_whole_channels(p != own) for p in proposals)
            self.suspects.append((Fault(site, best.wrong, own.size, not is_negated), best.tensor))
        return own

    def faults(self) -> list[Fault]:
        """A file has no tensor for a site that cancels out, as in a straight-through estimator."""
        return [f for f, t in self.suspects if not (f.is_certain and self._is_another_sites(t))]

    def _is_another_sites(self, tensor: Array) -> bool:
        alike = (_Seen(*each) for each in self.matched if each[2].size == tensor.size)
        return any((match := seen.closest([tensor])) and not match.wrong for seen in alike)


def _arrangements(values: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    yield values.reshape(shape)
    if len(shape) > 2 and values.shape[-1:] == shape[1:2]:  # the source has its channels first
        yield np.moveaxis(values.reshape(shape[0], *shape[2:], shape[1]), -1, 1)
    if len(shape) == 2 < values.ndim:  # and has flattened them so
        yield np.moveaxis(values, -1, 1).reshape(shape)


def _is_whole_channels(differs: Array) -> bool:
    axes = -1, 1 % differs.ndim
    by_axis = (np.moveaxis(differs, axis, 0).reshape(differs.shape[axis], -1) for axis in axes)
    return any((rows.any(axis=1) == rows.all(axis=1)).all() for rows in by_axis)
