"""Store weights that have few distinct values as packed indices and a palette, losslessly.

Before: CONV_2D(x, float32 kernel)
After:  once:      variable = palette[unpack(indices)]
        each call: CONV_2D(x, READ_VARIABLE(variable))

It works on the flatbuffer, because MLIR would fold the decoding away.
"""

from dataclasses import dataclass

from lce_convert.flatbuffer import Model, store_as_int8, store_palettes
from lce_convert.graph import Log, Pass
from lce_convert.passes._selection import is_selected


@dataclass(frozen=True)
class Palettize(Pass):
    """Pack weights with few distinct values into 1, 2, 4 or 8 bits each."""

    name = "palettize"

    only: str = "*"
    xnnpack: bool = False  # a byte a weight, for binary and ternary kernels, at full speed

    def finish(self, model: Model, log: Log) -> None:
        def wanted(layer: str) -> bool:
            return is_selected(layer, self.only)

        if self.xnnpack:
            store_as_int8(model, log, wanted, exact_only=True)
        else:
            store_palettes(model, log, wanted)
