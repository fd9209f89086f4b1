"""Options that several passes have."""

from fnmatch import fnmatchcase
from typing import Any


def is_selected(layer: str, only: str) -> bool:
    """`only` holds layer names or shell patterns, joined by +."""
    return any(layer == pattern or fnmatchcase(layer, pattern) for pattern in only.split("+"))


def require_one_of(option: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{option} is {value!r}. Choose from: {', '.join(map(str, choices))}.")
