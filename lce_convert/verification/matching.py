"""Find each site's value among the tensors of the file, by content alone.

Nothing that the converter noted is trusted, so this works for any converter's file.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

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


@dataclass
class Matcher:
    """Decides each site of one call: as the file did, if rounding can explain the difference."""

    by_size: dict[int, list[Array]] = field(default_factory=lambda: defaultdict(list))
    flipped: int = 0
    was_close: bool = False  # whether any operand came near an edge
    faults: list[Fault] = field(default_factory=list)

    def add(self, contents: Array, channels: int | None) -> None:
        values = contents if channels is None else ~unpack_bits(contents, channels)
        self.by_size[values.size].append(values)

    def decide(self, site: Site, x: Array, own: Array) -> Array:
        if not own.size:
            return own
        x = np.asarray(x)
        low, high = site.bounds(x)
        ties = site.ties(x)
        near = np.count_nonzero((low != high) & ~ties)
        self.was_close |= bool(near or ties.any())
        # Many ties and few near misses mean exact arithmetic. Then the ties must agree too.
        is_exact = np.count_nonzero(ties) >= max(2, 10 * near)
        spare_ties = int(1e-4 * np.count_nonzero(ties) + 0.05 * near)
        best: tuple[int, int, Array] | None = None
        for proposal in self._proposals(site, x, own):
            differs = proposal != own
            wrong = int(np.count_nonzero(differs & ((proposal < low) | (proposal > high))))
            broken_ties = int(np.count_nonzero(differs & ties)) if is_exact else 0
            wrong += broken_ties if broken_ties > spare_ties else 0
            score = wrong, int(np.count_nonzero(differs))
            if best is None or score < best[:2]:
                best = *score, proposal
            if score == (0, 0):
                break
        if best is None:
            return own
        wrong, flipped, proposal = best
        if not wrong:
            self.flipped += flipped
            return proposal
        if site.step and own.size >= _FEWEST_BITS and wrong <= _MOST_WRONG * own.size:
            # The closest tensor may be another site's, when this one's has a channel negated.
            is_negated = any(_is_whole_channels(p != own) for p in self._proposals(site, x, own))
            self.faults.append(Fault(site, wrong, own.size, not is_negated))
        return own

    def _proposals(self, site: Site, x: Array, own: Array) -> Iterator[Array]:
        for values in self.by_size[own.size]:
            for arranged in _arrangements(values, own.shape):
                if site.step is None:
                    yield arranged.astype(own.dtype)
                if own.dtype == bool:
                    yield from ((arranged > 0) != flip for flip in site.flips)
                elif site.step or site.value.op == "Sign":
                    below, above = (site.step.below, site.step.above) if site.step else (-1, 1)
                    if arranged.dtype != bool and not np.isin(arranged.flat[:64], _SIGNS).all():
                        continue
                    for flip in site.flips:
                        proposal = np.where(
                            (arranged > 0) != flip, np.float32(above), np.float32(below)
                        )
                        yield proposal if site.step else np.where(x == 0, own, proposal)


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
