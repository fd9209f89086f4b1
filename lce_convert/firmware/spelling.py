"""Numbers, types and names as C spells them."""

import re
from typing import Any

import numpy as np

TYPES = {
    "float32": "float",
    "float16": "uint16_t",
    "bool": "uint8_t",
    **{name: f"{name}_t" for name in ("int8", "uint8", "int16", "int32", "uint32", "int64")},
}
_SYSTEM_HEADERS = ("math", "string", "stdbool", "stddef", "stdint")


def number(x: Any) -> str:
    if not isinstance(x, float | np.floating):
        return str(int(x))
    if not np.isfinite(x):
        return "NAN" if np.isnan(x) else "-INFINITY" if x < 0 else "INFINITY"
    return f"{np.float32(x)!s}f"


def braces(*items: Any, **fields: Any) -> str:
    """An initializer. A string is taken as code."""

    def spelled(item: Any) -> str:
        return item if isinstance(item, str) else number(item)

    named = (f".{name} = {spelled(item)}" for name, item in fields.items())
    return "{" + ", ".join([*map(spelled, items), *named]) + "}"


def comment(text: str) -> str:
    """Of a model's name nothing is left that could end the comment or continue its line."""
    return "// " + re.sub(r"[^\w .,:()'-]", "_", text[:200], flags=re.ASCII).rstrip()


def identifier(name: str) -> str:
    word = re.sub(r"\W", "_", name, flags=re.ASCII)
    return word if word[:1].isalpha() and word.lower() not in _SYSTEM_HEADERS else f"model_{word}"
