"""Store weights that have few distinct values, or mostly zeros, in fewer bits, losslessly.

Before: CONV_2D(x, float32 kernel)
After:  once:      variable = palette[unpack(indices)] * scale
        each call: CONV_2D(x, READ_VARIABLE(variable))

It works on the flatbuffer, because MLIR would fold the decoding away.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from lce_convert.flatbuffer import Model, Weight, store_palettes, store_sparingly
from lce_convert.graph import Context, Pass
from lce_convert.passes._selection import is_selected


@dataclass(frozen=True)
class Palettize(Pass):
    """Pack weights with few distinct values into 1 to 8 bits each, and leave zeros out."""

    name = "palettize"

    only: str = "*"
    sparingly: bool = False  # only what matters to the size, and costs the target no speed

    @classmethod
    def candidates(cls, weight: Weight) -> Iterable[Pass]:
        return [cls()]

    @classmethod
    def advice(cls, weight: Weight, exact_saving: int) -> int:
        return exact_saving

    def finish(self, model: Model, context: Context) -> None:
        store = store_sparingly if self.sparingly else store_palettes
        store(model, context, lambda layer: is_selected(layer, self.only))
