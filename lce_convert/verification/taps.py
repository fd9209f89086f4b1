"""Find each site's value among the tensors of the file, by content alone.

Nothing that the converter noted is trusted, so this works for any converter's file. A thousand
elements of every tensor are compared at once, and the evidence adds up from call to call.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array, unpack_bits
from lce_convert.flatbuffer import Subgraph, Tensor, lce
from lce_convert.reference.sites import Edge, Site

_KEEP_LEVELS = traits.ARITHMETIC | traits.CASTS | traits.CHOICES | traits.MOVES | traits.JOINS
_PLACES = np.random.default_rng(0).random(1024)
_ENOUGH = 1024  # elements compared, after which the likeliest tensors stay the same
_SHORTLIST = 12
# A tensor that differs more than this is no candidate, and nor is one far behind the likeliest.
_MOST_WRONG, _MARGIN = 0.4, 0.05


class Coding(NamedTuple):
    """How a tensor of the file holds values."""

    channels: int | None = None  # if they are packed signs
    ends: tuple[float, float] = (-np.inf, np.inf)  # if they are clamped, and count from the first

    @classmethod
    def of_int8(cls, tensor: Tensor) -> "Coding":
        """The coding of int8 codes, as steps from their zero point."""
        assert tensor.quantization
        zero = tensor.quantization.zero_point[0]
        return cls(ends=(-128 - zero, 127 - zero))

    def values(self, raw: Array) -> Array:
        if self.channels is not None:
            return ~unpack_bits(raw, self.channels)
        if raw.dtype in (np.uint8, np.int8):
            return raw.astype(np.float32) + np.float32(self.ends[0] - np.iinfo(raw.dtype).min)
        return raw


def round_before_moves(subgraph: Subgraph) -> None:
    """A file may round after a pool, where its source rounds before. This adds those codes too."""
    writers = subgraph.writers()
    for op in [op for op in subgraph.operators if op.code == lce.ENCODE]:
        x = op.input(0)
        while x in writers and writers[x].code in traits.PICKS:
            x = writers[x].input(0)
            codes = replace(op.output, shape=x.shape, resizable=x.resizable, name="")
            subgraph.operators.append(replace(op, inputs=[x, op.input(1)], outputs=[codes]))


def quantized_tensors(subgraph: Subgraph, *, with_int8: bool) -> dict[Tensor, Coding]:
    """The tensors that may hold a site's value."""
    found = {tensor: Coding(count) for tensor, count in lce.packed_channels(subgraph).items()}
    for op in subgraph.operators:
        keeps = op.code in _KEEP_LEVELS and all(t in found or t.is_constant for t in op.operands)
        if op.code == lce.ENCODE:
            rounding = lce.Rounding(*op.input(1).array.tolist())
            found[op.output] = Coding(ends=(rounding.low, rounding.high))
        elif with_int8 and op.outputs and op.output.dtype == "int8" and op.output.quantization:
            if not (op.output.encoding or op.code in traits.RESHAPES):
                found.update({y: Coding.of_int8(y) for y in op.outputs if y.quantization})
        elif (op.code in traits.JUMPS or keeps) and op.output.dtype in ("float32", "bool"):
            found.setdefault(op.output, Coding())
    return found


class Reading(NamedTuple):
    """A way to take a site's value, or one of its edges, from a tensor."""

    tap: int
    is_moved: bool  # whether the source has its channels first, where the tensor has them last
    flip: int  # one of the site's


class Taps:
    """The exposed tensors of one call."""

    def __init__(self, exposed: Sequence[tuple[Coding, Array]]) -> None:
        self.tensors = tensors = [coding.values(raw) for coding, raw in exposed]
        self.ends = np.array([coding.ends for coding, _ in exposed], np.float32).reshape(-1, 2)
        self.sizes = np.array([tensor.size for tensor in tensors], int)
        self.channels = np.array([(1, *tensor.shape)[-1] for tensor in tensors], int)
        self.samples = np.zeros((len(tensors), len(_PLACES)), np.float32)
        for row, tensor in zip(self.samples, tensors, strict=True):
            row[:] = tensor.flat[_places(tensor.size)] if tensor.size else 0

    def proposal(self, site: Site, edge: Edge | None, how: Reading, own: Array) -> Array | None:
        """The site's value, but for this edge, which is as the tensor has it."""
        tensor = self.tensors[how.tap]
        if tensor.size != own.size or (how.is_moved and tensor.size // len(own) % tensor.shape[-1]):
            return None
        if how.is_moved:
            tensor = tensor.reshape(len(own), -1, tensor.shape[-1]).swapaxes(1, 2)
        if edge is None:
            values = tensor.reshape(own.shape).astype(own.dtype)
            is_clamped = np.isfinite(ends := self.ends[how.tap]).all()
            return (
                np.where(np.clip(own, *ends) == values, own, values).astype(own.dtype)
                if is_clamped
                else values
            )
        is_past = (tensor.reshape(own.shape) > 0) != site.flips[how.flip]
        differs = is_past != _is_past(own, edge)
        if not differs.any():
            return own
        return np.where(differs, np.where(is_past, edge[1], edge[0]), own).astype(own.dtype)

    def agreements(
        self, site: Site, edge: Edge | None, own: Array
    ) -> Iterator[tuple[tuple[bool, int], Array]]:
        """The share of each tensor's samples that agree, for each way to read them."""
        fits, places = self.sizes == own.size, _places(own.size)
        orders = [(False, fits, places)]
        for count in np.unique(self.channels[fits]):
            if _may_have_channels_first(own, count):
                rest = own.size // len(own) // count
                row, pixel, channel = np.unravel_index(places, (len(own), rest, count))
                moved = (row * count + channel) * rest + pixel
                orders.append((True, fits & (self.channels == count), moved))
        for is_moved, rows, at in orders:
            wanted, samples = own.flat[at], self.samples[rows]
            for number, flip in enumerate(site.flips if edge else site.flips[:1]):
                agrees = samples == np.clip(wanted, *self.ends[rows].T[..., None])
                if edge:
                    flipped = np.broadcast_to(flip, own.shape).flat[at]
                    agrees = (samples > 0) == (_is_past(wanted, edge) != flipped)
                shares = np.zeros(len(rows))
                shares[rows] = agrees.mean(axis=1)
                yield (is_moved, number), shares


class Evidence:
    """What the calls so far say of which tensors hold one edge of one site."""

    def __init__(self) -> None:
        self.agreement: dict[tuple[bool, int], Array] = defaultdict(lambda: np.zeros(1))
        self.calls = self.elements = 0
        self.likeliest: dict[Reading, float] = {}  # with the share of elements that agree

    @property
    def is_enough(self) -> bool:
        return self.elements >= _ENOUGH

    def rule_out(self, readings: Iterable[Reading]) -> None:
        for reading in readings:
            self.agreement[reading.is_moved, reading.flip][reading.tap] = -np.inf
            del self.likeliest[reading]

    def learn(self, taps: Taps, site: Site, edge: Edge | None, own: Array) -> None:
        if self.is_enough or not taps.tensors:
            return
        for way, shares in taps.agreements(site, edge, own):
            self.agreement[way] = self.agreement[way] + shares
        self.calls += 1
        self.elements += min(own.size, len(_PLACES)) * bool((own != own.flat[0]).any())
        ways, table = list(self.agreement), np.stack(list(self.agreement.values())) / self.calls
        least = max(1 - _MOST_WRONG, table.max() - _MARGIN)
        found = sorted(np.argwhere(table >= least).tolist(), key=lambda at: -table[at[0], at[1]])
        self.likeliest = {
            Reading(tap, *ways[way]): float(table[way, tap]) for way, tap in found[:_SHORTLIST]
        }


def _may_have_channels_first(x: Array, count: int) -> bool:
    """Whether it could hold so many channels, each of several pixels, before those pixels."""
    if x.ndim < 2 or count < 2:
        return False
    fits = x.shape[1] == count if x.ndim > 2 else x.shape[1] % count == 0
    return bool(fits and x.size // len(x) // count > 1)


def _places(size: int) -> Array:
    return np.arange(len(_PLACES)) % size if size <= len(_PLACES) else (_PLACES * size).astype(int)


def _is_past(values: Array, edge: Edge) -> Array:
    below, above = edge
    return np.asarray((values > (below + above) / 2) == (above > below))
