"""The ways to store each layer, with the bytes that each saves and its distortion."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from lce_convert import flatbuffer
from lce_convert.budget.candidates import CandidateBuilder
from lce_convert.budget.scorer import Scorer
from lce_convert.common.arrays import LARGE_WEIGHT
from lce_convert.flatbuffer.decoders import palette_layers
from lce_convert.flatbuffer.weights import Weight, find_weights
from lce_convert.graph import Pass, Skip
from lce_convert.passes import CastTables, Cluster, Palettize, Quantize, cast_tables

StoragePass = CastTables | Cluster | Palettize | Quantize
INT8 = Quantize(weights_only=True)
PALETTES = {256: 8, 16: 4, 4: 2, 2: 1}  # values, and the bits of an index
_CHANNELS_FOR_256 = 256  # from here on one palette is smaller than int8's scales
_MOST_PENALTY = 1.5
_SPECIAL = re.compile(r"[^\w./-]")  # in `only`, each of these is written as the pattern ?


@dataclass(frozen=True)
class LayerChoice:
    layer: str
    encoding: StoragePass
    saving: int
    distortion: float


def choices(builder: CandidateBuilder, scorer: Scorer, size: int) -> Iterator[list[LayerChoice]]:
    """The choices of each layer that can shrink. `size` is that of the file with none of them."""
    layers = defaultdict(list)
    for weight in find_weights(builder.unfinished(), ("float32", "int8")):
        layers[weight.layer].append(weight)
    for layer, weights in layers.items():
        largest, found = max(weights, key=lambda weight: weight.tensor.size), []
        if not layer:
            continue
        for encoding in _encodings(largest):
            content = builder.file(passes_of([LayerChoice(layer, encoding, 0, 0)]))
            if (saving := size - builder.limits.size_of(content)) > 0:
                distortion = scorer.distortion(content) if encoding.lossy else 0
                found.append(
                    LayerChoice(layer, encoding, saving, distortion * latency_penalty(content))
                )
        if largest.is_table:
            found += _casts(builder, scorer, layer)
        if found:
            yield found


def latency_penalty(content: bytes) -> float:
    """A factor on a file's distortion, so that palettes win only where they clearly beat int8."""
    slowed = palette_layers(flatbuffer.read(content))
    return _MOST_PENALTY - (_MOST_PENALTY - 1) / (1 + len(slowed)) ** 2


def passes_of(chosen: Sequence[LayerChoice]) -> list[Pass]:
    layers = defaultdict(list)
    for choice in chosen:
        layers[choice.encoding].append(_SPECIAL.sub("?", choice.layer))
    return [replace(encoding, only="+".join(names)) for encoding, names in layers.items()]


def _encodings(weight: Weight) -> Iterator[StoragePass]:
    size, channels = weight.tensor.size, weight.tensor.shape[weight.channel_axis]
    yield Palettize()
    if not weight.is_table:
        yield INT8 if size >= INT8.min_size else replace(INT8, min_size=0)
    if weight.is_table and size > LARGE_WEIGHT:
        return  # which would take long to cluster
    min_size = Cluster.min_size if size >= Cluster.min_size else 0
    for values, bits in PALETTES.items():
        if bits < 8 or channels >= _CHANNELS_FOR_256:
            yield Cluster(values, min_size=min_size)
        if size // channels * bits >= 4 * 32 * values:  # the palettes then add at most a quarter
            yield Cluster(values, per_channel=True, min_size=min_size)


def _casts(builder: CandidateBuilder, scorer: Scorer, layer: str) -> Iterator[LayerChoice]:
    """Measured with the rounded values in place of the table's, which needs no new conversion."""
    for dtype in get_args(cast_tables.Dtype):
        model, saving = builder.unfinished(), 0
        for weight in (w for w in find_weights(model) if w.layer == layer and w.is_table):
            try:
                values, size = cast_tables.as_stored(weight.tensor.array, dtype)
            except Skip:
                continue
            saving += max(0, weight.tensor.nbytes - size - cast_tables.BYTES_A_LOOKUP // 2)
            for tensor in weight.tensors:
                tensor.set_array(values)
        if saving:
            yield LayerChoice(
                layer, CastTables(dtype), saving, scorer.distortion(builder.file(model=model))
            )
