"""The ways to store each layer, with the bytes that each saves and its distortion."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from lce_convert import flatbuffer
from lce_convert.budget.candidates import CandidateBuilder
from lce_convert.budget.scorer import Scorer
from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import rounding
from lce_convert.flatbuffer.decoders import palette_layers
from lce_convert.flatbuffer.statistics import InputStatistics
from lce_convert.flatbuffer.weights import Weight, find_weights
from lce_convert.graph import Pass
from lce_convert.passes import BUILT_IN

LARGE_MODEL = 1 << 20  # weights, from which only one choice of each layer is built and run
_SAMPLED = 1 << 15  # weights of a layer, in whole rows
_FEWEST_ROWS = 16
_PROBED_BITS = 4  # where the error stands out from noise, and still grows in proportion
_MOST_PENALTY = 1.5
_SPECIAL = re.compile(r"[^\w./-]")  # in `only`, each of these is written as the pattern ?


@dataclass(frozen=True)
class LayerChoice:
    layer: str
    setting: Pass
    saving: int
    distortion: float


class _Estimate(NamedTuple):
    """What a setting makes of a layer, going by some of its rows."""

    setting: Pass
    bits: int
    size: int
    error: float  # the mean square, with each column weighted by its input's variance
    is_int8: bool = False


class ChoiceFinder:
    """Finds each layer's choices. Savings count from the file that has the passes `last` too."""

    def __init__(self, builder: CandidateBuilder, scorer: Scorer, fewest_bits: int) -> None:
        self.builder, self.scorer, self.fewest_bits = builder, scorer, fewest_bits
        self.layers: dict[str, list[Weight]] = defaultdict(list)
        for weight in find_weights(builder.unfinished(), ("float32", "int8")):
            if weight.layer:
                self.layers[weight.layer].append(weight)
        self.is_large = sum(w.tensor.size for ws in self.layers.values() for w in ws) > LARGE_MODEL
        self.has_left_out_bits = False

    def choices(self, last: Sequence[Pass]) -> Iterator[list[LayerChoice]]:
        """The choices of each layer that can shrink."""
        size = self.builder.limits.size_of(self.builder.file(last))
        layers = tqdm(self.layers.items(), "measuring", unit="layer", leave=False, disable=None)
        for layer, weights in layers:
            largest = max(weights, key=lambda weight: weight.tensor.size)
            settings = [each for kind in BUILT_IN for each in kind.candidates(largest)]
            estimates = self._estimates(largest, [each for each in settings if each.lossy])
            if self.is_large and not self.builder.limits.in_c:
                found = self._scaled_from_one(layer, weights, estimates, last)
            else:
                tried = [*(x for x in settings if not x.lossy), *(x.setting for x in estimates)]
                found = [self._measured(layer, setting, size) for setting in tried]
            if saving := [choice for choice in found if choice.saving > 0]:
                yield saving

    def _measured(self, layer: str, setting: Pass, size: int) -> LayerChoice:
        content = self.builder.file([_only(setting, [layer])])
        saving = size - self.builder.limits.size_of(content)
        distortion = self.scorer.distortion(content) if saving > 0 and setting.lossy else 0
        return LayerChoice(layer, setting, saving, distortion * latency_penalty(content))

    def _scaled_from_one(
        self, layer: str, weights: list[Weight], estimates: list[_Estimate], last: Sequence[Pass]
    ) -> list[LayerChoice]:
        """A layer's choices, whose distortion is taken to grow with the error of its weights."""
        if not estimates:
            return []
        probe = min(estimates, key=lambda each: abs(each.bits - _PROBED_BITS))
        # A compensated rounding would look too good on the very samples that it went by.
        probed = self.builder.file([_only(probe.setting, [layer])], compensates=False)
        largest = max(weights, key=lambda weight: weight.tensor.size)
        measured = self.scorer.distortion(probed) * self._share_left(largest, probe.setting)
        factor = measured / (probe.error or 1)
        share = sum(w.tensor.size for w in weights) / largest.tensor.size
        start = _Estimate(probe.setting, 32, max(w.nbytes for w in weights), 0)
        if last:  # which stores it in int8 in any case
            start = next((each for each in estimates if each.is_int8), start)
        return [
            LayerChoice(
                layer,
                x.setting,
                int(share * (start.size - x.size)),
                factor * (x.error - start.error),
            )
            for x in estimates
        ]

    def _estimates(self, weight: Weight, settings: list[Pass]) -> list[_Estimate]:
        """The estimates of those settings that no other beats in both size and error."""
        some, inputs = _some_rows(weight), self._statistics(weight)
        importance = inputs.variances + inputs.variances.mean() if inputs else 1
        found: list[_Estimate] = []
        for setting in settings:
            if (encoding := setting.preview(weight, some)) is None:
                continue
            if encoding.bits < self.fewest_bits:
                self.has_left_out_bits = True
                continue
            error = float(np.mean(np.square(encoding.real() - some, dtype=np.float64) * importance))
            size = encoding.bytes_for(weight.tensor.shape[weight.channel_axis])
            is_int8 = encoding.is_plain_int8 and encoding.bits == 8
            found.append(_Estimate(setting, encoding.bits, size, error, is_int8))
        return [each for each in found if not any(_beats(other, each) for other in found)]

    def _share_left(self, weight: Weight, setting: Pass) -> float:
        """The share of the error that is left when the weight is rounded by the samples."""
        some, inputs = _some_rows(weight), self._statistics(weight)
        nearest = inputs and setting.preview(weight, some)
        return rounding.share_left(nearest, some, inputs) if inputs and nearest else 1.0

    def _statistics(self, weight: Weight) -> InputStatistics | None:
        calibration = self.builder.plain.calibration
        return calibration.statistics(weight) if calibration else None


def _some_rows(weight: Weight) -> Array:
    rows = weight.by_channel()
    return rows[:: max(1, min(rows.size // _SAMPLED, len(rows) // _FEWEST_ROWS))]


def latency_penalty(content: bytes) -> float:
    """A factor on a file's distortion, so that palettes win only where they clearly beat int8."""
    slowed = palette_layers(flatbuffer.read(content))
    return _MOST_PENALTY - (_MOST_PENALTY - 1) / (1 + len(slowed)) ** 2


def passes_of(chosen: Sequence[LayerChoice]) -> list[Pass]:
    layers = defaultdict(list)
    for choice in chosen:
        layers[choice.setting].append(choice.layer)
    return [_only(setting, names) for setting, names in layers.items()]


def _only(setting: Any, layers: list[str]) -> Pass:
    restricted: Pass = replace(setting, only="+".join(_SPECIAL.sub("?", name) for name in layers))
    return restricted


def _beats(one: _Estimate, other: _Estimate) -> bool:
    """Whether one setting leaves no use for the other. Plain int8 has one, since it is fastest."""
    return one.size <= 1.01 * other.size and one.error < other.error and not other.is_int8
