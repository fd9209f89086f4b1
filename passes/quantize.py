"""Round the remaining float weights to whole numbers, and compute in integers where that pays.

Before: CONV_2D(x, float32 kernel)
After:  CONV_2D(x, int8 kernel with a scale for each channel)
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from lce_convert.flatbuffer import Encoding, Model, Weight, storage, store_as_int8
from lce_convert.graph import Array, Context, Graph, Pass
from lce_convert.passes._selection import is_selected, require_one_of
from lce_convert.passes.cast_tables import HUGE_TABLE, CastTables

_BLOCKS = 0, 16, 32, 64, 128, 256, 512
_USUAL_BLOCK = 32


@dataclass(frozen=True)
class Quantize(Pass):
    """Store float weights as integers of 2 to 8 bits, and compute in integers where that pays."""

    name = "quantize"
    lossy = True
    calibrates = True
    follows = ("fuse_bsign", "fold_sparse", "cast_tables", "cluster", "palettize")

    only: str = "*"
    weights_only: bool = False
    min_size: int = 1024
    bits: int = 8
    block: int = 0

    def __post_init__(self) -> None:
        require_one_of("bits", self.bits, tuple(range(2, 9)))
        require_one_of("block", self.block, _BLOCKS)
        object.__setattr__(self, "calibrates", not self.weights_only)

    @classmethod
    def candidates(cls, weight: Weight) -> Iterator[Pass]:
        if not storage.takes_int8(weight) or weight.tensor.size >= HUGE_TABLE:
            return
        plain = cls(weights_only=True)
        if weight.tensor.size < plain.min_size:
            plain = replace(plain, min_size=0)
        yield from (replace(plain, bits=bits) for bits in range(8, 1, -1))
        # Any other layer in blocks would compute in float.
        if weight.is_table:
            yield from (replace(plain, bits=bits, block=_USUAL_BLOCK) for bits in range(6, 1, -1))
        elif len(weight.tensor.shape) == 2:
            yield replace(plain, bits=4, block=_USUAL_BLOCK)

    @classmethod
    def advice(cls, weight: Weight, exact_saving: int) -> int:
        is_its_own = storage.takes_int8(weight) and not (exact_saving or weight.is_table)
        return storage.int8_saving(weight) if is_its_own else 0

    def preview(self, weight: Weight, rows: Array) -> Encoding:
        return storage.as_integers(weight, rows, self.bits, self.block)

    def selects(self, layer: str) -> bool:
        return is_selected(layer, self.only)

    def run(self, graph: Graph, context: Context) -> None:
        # The floats of such a table should never have to be in a file.
        huge = CastTables("int8" if self.bits > 4 else "int4", self.only, HUGE_TABLE)
        huge.cast_all(graph, context, quietly=True)

    def finish(self, model: Model, context: Context) -> None:
        store_as_int8(
            model, context, self.selects, min_size=self.min_size, bits=self.bits, block=self.block
        )
