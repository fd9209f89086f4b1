"""What a pass is given beside the model."""

from collections.abc import Callable
from dataclasses import dataclass

from lce_convert.common.diagnostics import Log
from lce_convert.flatbuffer.statistics import InputStatistics
from lce_convert.flatbuffer.weights import Weight


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a target's runtime can do with quantized weights."""

    free_bits: int = 1  # the fewest in which a weight costs it neither speed nor memory
    has_hybrid_layers: bool = False  # which read floats and multiply integers
    has_dense_scales: bool = False  # whether an int8 Dense layer may have one for each unit


@dataclass
class Context(Log):
    """A pass's log, with the target and what the user's samples show of a weight's inputs."""

    target: Capabilities = Capabilities()
    statistics: Callable[[Weight], InputStatistics | None] = lambda weight: None
