"""Store the remaining float weights as int8.

Before: CONV_2D(x, float32 kernel)
After:  CONV_2D(x, DEQUANTIZE(int8 kernel, a scale a channel))

Given samples, the converter also calibrates the activations, and those layers compute in int8.
"""

from dataclasses import dataclass

from lce_convert.flatbuffer import Model, store_as_int8
from lce_convert.graph import Graph, Log, Pass
from lce_convert.passes._selection import is_selected
from lce_convert.passes.cast_tables import CastTables


@dataclass(frozen=True)
class Quantize(Pass):
    """Store float weights as int8, and with --data compute in int8 too."""

    name = "quantize"
    lossy = True
    calibrates = True
    follows = ("fuse_bsign", "fold_sparse", "cast_tables", "cluster", "palettize")

    only: str = "*"
    weights_only: bool = False
    min_size: int = 1024

    def __post_init__(self) -> None:
        object.__setattr__(self, "calibrates", not self.weights_only)

    def selects(self, layer: str) -> bool:
        return is_selected(layer, self.only)

    def run(self, graph: Graph, log: Log) -> None:
        # DEQUANTIZE would widen a whole table in RAM.
        CastTables("int8", self.only, self.min_size).run(graph, log)

    def finish(self, model: Model, log: Log) -> None:
        store_as_int8(model, log, self.selects, min_size=self.min_size)
