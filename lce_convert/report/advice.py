"""Say what would make a layer smaller, by asking each pass what it would save."""

from collections.abc import Collection, Iterator, Mapping

from lce_convert.common.text import size
from lce_convert.flatbuffer.narrowing import Choice
from lce_convert.flatbuffer.weights import Weight
from lce_convert.passes import BUILT_IN

WORTH_A_LOSS = 3000  # bytes saved


def savings(weights: Mapping[Weight, Choice | None], tried: Collection[str]) -> Iterator[str]:
    """Advice for a layer's weights and their lossless encodings. `tried` have declined it."""
    for kind in sorted(BUILT_IN, key=lambda kind: kind.lossy):
        saved = {w: kind.advice(w, exact.saving if exact else 0) for w, exact in weights.items()}
        total = sum(saved.values())
        if kind.name in tried or total < (WORTH_A_LOSS if kind.lossy else 1):
            continue
        what = "table" if max(saved, key=saved.__getitem__).is_table else "weights"
        advice = f"`{kind.name}` would save {size(total)}"
        yield f"float {what}; {advice}" if kind.lossy else advice
