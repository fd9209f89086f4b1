"""Say what would make a layer smaller, by asking each encoding what it would save."""

from collections.abc import Collection, Iterator, Mapping

from lce_convert.common.text import size
from lce_convert.flatbuffer import storage
from lce_convert.flatbuffer.narrowing import Choice
from lce_convert.flatbuffer.weights import Weight

WORTH_ADVICE = 3000  # bytes saved


def savings(weights: Mapping[Weight, Choice | None], tried: Collection[str]) -> Iterator[str]:
    """Advice for a layer's weights and their lossless encodings. `tried` have declined it."""
    saved = {"palettize": 0, "cast_tables": 0, "quantize": 0}
    for weight, lossless in weights.items():
        if lossless:
            saved["palettize"] += lossless.saving
        elif weight.is_table:
            saved["cast_tables"] += weight.tensor.nbytes // 2 - 256 * len(weight.uses)
        elif storage.takes_int8(weight):
            saved["quantize"] += storage.int8_saving(weight)
    kinds = {"palettize": "", "cast_tables": "float table; ", "quantize": "float weights; "}
    for name, count in saved.items():
        if count >= (1 if name == "palettize" else WORTH_ADVICE) and name not in tried:
            yield f"{kinds[name]}`{name}` would save {size(count)}"
