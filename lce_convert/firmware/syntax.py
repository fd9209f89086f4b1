"""Numbers, types and names in the syntax of C."""

import re
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array

TYPES = {
    "float32": "float",
    "float16": "uint16_t",
    "bool": "uint8_t",
    **{name: f"{name}_t" for bits in (8, 16, 32, 64) for name in (f"int{bits}", f"uint{bits}")},
}
_SYSTEM_HEADERS = ("math", "string", "stdbool", "stddef", "stdint")


def number(x: Any) -> str:
    if not isinstance(x, float | np.floating):
        return str(int(x))
    if not np.isfinite(x):
        return "NAN" if np.isnan(x) else "-INFINITY" if x < 0 else "INFINITY"
    return f"{np.float32(x)!s}f"


def braces(*items: Any, **fields: Any) -> str:
    """An initializer. A string is taken as code. Fields are in order, as C++ cannot name them."""

    def in_c(item: Any) -> str:
        return item if isinstance(item, str) else number(item)

    named = (f"/*{name}*/{in_c(item)}" for name, item in fields.items())
    return "{" + ", ".join([*map(in_c, items), *named]) + "}"


def block(head: str, *lines: str) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


def each_row(width: int, *lines: str) -> list[str]:
    """A loop over a step's lines, which moves `out` along."""
    end = "lines.first + lines.count"
    return block(f"for (size_t row = lines.first; row < {end}; row++, out += {width})", *lines)


def each_pixel(*lines: str) -> list[str]:
    """A loop over the pixels of a step's band, with the window's place `at`."""
    loop = "for (size_t left = lce_pixels_of(&band.window); left--; lce_advance(&band.window, &at))"
    return ["lce_cursor at = lce_start(&band.window);", *block(loop, *lines)]


def wrapped(text: str, width: int = 100) -> str:
    """`textwrap` would take minutes for the weights of a large model."""
    lines, start = [], 0
    while len(text) - start > width:
        end = text.rindex(" ", start, start + width - 4)
        lines.append(text[start:end])
        start = end + 1
    return "\n    ".join([*lines, text[start:]])


def elements(values: Array) -> str:
    flat = values.ravel()
    numbers = map(number, flat) if flat.dtype.kind == "f" else map(str, (flat * 1).tolist())
    return "{" + ", ".join(numbers) + "}"


def comment(text: str) -> str:
    """A comment, without anything that could end it or continue its line."""
    return "// " + re.sub(r"[^\w .,:()'-]", "_", text[:200], flags=re.ASCII).rstrip()


def identifier(name: str) -> str:
    word = re.sub(r"\W", "_", name, flags=re.ASCII)
    return word if word[:1].isalpha() and word.lower() not in _SYSTEM_HEADERS else f"model_{word}"
