"""Say what would make a layer smaller, by asking each encoding what it would save."""

from collections.abc import Collection, Iterator

from lce_convert.common.text import size
from lce_convert.compression import palette_storage
from lce_convert.compression.int8 import storage
from lce_convert.flatbuffer.weights import Weight

WORTH_ADVICE = 3000  # bytes saved


def savings(weights: Collection[Weight], tried: Collection[str]) -> Iterator[str]:
    """`tried` are the passes that have declined this layer."""
    saved = {"palettize": 0, "cast_tables": 0, "quantize": 0}
    for weight in weights:
        if palette := palette_storage.paying_palette(weight):
            saved["palettize"] += palette_storage.saving(weight, palette)
        elif weight.is_table:
            saved["cast_tables"] += weight.tensor.nbytes // 2 - 256 * len(weight.uses)
        elif storage.takes(weight):
            saved["quantize"] += storage.saving(weight)
    kinds = {"palettize": "", "cast_tables": "float table; ", "quantize": "float weights; "}
    for name, count in saved.items():
        if count >= (1 if name == "palettize" else WORTH_ADVICE) and name not in tried:
            yield f"{kinds[name]}`{name}` would save {size(count)}"
