"""Numbers, types, names and statements in the syntax of C."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Initializer:
    """A list in braces that initializes a struct or an array. It formats as its C text."""

    text: str
    scalars: int  # the numbers and pointers in it, including those of nested lists

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Compound:
    """Statements in braces, after a head such as a condition or a function's prototype."""

    head: str
    body: tuple["CStatement", ...]
    is_loop: bool = False


CStatement = str | Compound  # A string must hold no loop, or the estimate of flash would miss it.


def number(x: Any) -> str:
    """The C literal for a number."""
    if not isinstance(x, float | np.floating):
        return str(int(x))
    if np.isnan(x):
        return "NAN"
    if np.isinf(x):
        return "-INFINITY" if x < 0 else "INFINITY"
    return f"{np.float32(x)!s}f"


def braces(*items: Any, **fields: Any) -> Initializer:
    """An initializer of these items and fields, among which a string is taken as code."""

    def in_c(item: Any) -> str:
        return str(item) if isinstance(item, str | Initializer) else number(item)

    # C++ cannot name fields, so they must be in order, and their names are only comments.
    named = [f"/*{name}*/{in_c(item)}" for name, item in fields.items()]
    text = "{" + ", ".join([*map(in_c, items), *named]) + "}"
    members = [*items, *fields.values()]
    return Initializer(text, sum(m.scalars if isinstance(m, Initializer) else 1 for m in members))


def block(head: str, *body: CStatement) -> Compound:
    return Compound(head, body)


def loop(control: str, *body: CStatement, unrolled: bool = False) -> Compound:
    """A `for` loop that has `control` in its parentheses."""
    pragma = "LCE_UNROLLED " if unrolled else ""
    return Compound(f"{pragma}for ({control})", body, is_loop=True)


def each(index: str, count: int | str, *body: CStatement, unrolled: bool = False) -> Compound:
    """A loop in which the variable `index` counts from zero up to `count`."""
    return loop(f"size_t {index} = 0; {index} < {count}; {index}++", *body, unrolled=unrolled)


def each_row(width: int, *body: CStatement) -> Compound:
    """A loop over a step's lines, which moves `out` along."""
    end = "lines.first + lines.count"
    return loop(f"size_t row = lines.first; row < {end}; row++, out += {width}", *body)


def each_pixel(*body: CStatement) -> list[CStatement]:
    """A loop over the pixels of a step's band, with the window's place `at`."""
    control = "size_t left = lce_pixels_of(&band.window); left--; lce_advance(&band.window, &at)"
    return ["lce_cursor at = lce_start(&band.window);", loop(control, *body)]


def count_loops(statements: Iterable[CStatement]) -> int:
    """The number of loops among these statements, at any depth."""
    count = 0
    for statement in statements:
        if isinstance(statement, Compound):
            count += count_loops(statement.body)
            if statement.is_loop:
                count += 1
    return count


def render(statement: CStatement, indent: str = "") -> Iterator[str]:
    """The lines of C for a statement."""
    if isinstance(statement, str):
        yield indent + statement
        return
    yield f"{indent}{statement.head} {{"
    for inner in statement.body:
        yield from render(inner, indent + "  ")
    yield indent + "}"


def wrapped(text: str, width: int = 100) -> str:
    """The text, broken at spaces into lines of at most this width."""
    # `textwrap` would take minutes for the weights of a large model.
    lines = []
    start = 0
    while len(text) - start > width:
        end = text.rindex(" ", start, start + width - 4)
        lines.append(text[start:end])
        start = end + 1
    return "\n    ".join([*lines, text[start:]])


def elements(values: Array) -> str:
    """The elements of an array, in braces."""
    flat = values.ravel()
    if flat.dtype == bool:
        flat = flat.astype(np.uint8)
    if flat.dtype.kind != "f":
        numbers = list(map(str, flat.tolist()))
    else:  # NumPy spells all at once much faster.
        numbers = [f"{text}f" for text in flat.astype(np.float32).astype(str).tolist()]
        for place in np.flatnonzero(~np.isfinite(flat)):
            numbers[place] = number(flat[place])
    return "{" + ", ".join(numbers) + "}"


def comment(text: str) -> str:
    """A comment, without anything that could end it or continue its line."""
    return "// " + re.sub(r"[^\w .,:()'-]", "_", text[:200], flags=re.ASCII).rstrip()


def identifier(name: str) -> str:
    """A model's name as a C identifier, whose header hides none of the system's."""
    word = re.sub(r"\W", "_", name, flags=re.ASCII)
    return word if word[:1].isalpha() and word.lower() not in _SYSTEM_HEADERS else f"model_{word}"
