"""Read the value of an option as a user types it."""

import argparse
import json
import re
from collections.abc import Callable
from typing import Any

from lce_convert.common.text import byte_count

AUTO = "auto"  # a size: the smallest that loses no more than is allowed


def _reading(expected: str) -> Callable[[Callable[[str], Any]], Callable[[str], Any]]:
    """Have a reader say what it expected of a value that it refuses."""

    def decorate(read: Callable[[str], Any]) -> Callable[[str], Any]:
        def checked(text: str) -> Any:
            try:
                return read(text)
            except (ValueError, argparse.ArgumentTypeError):
                raise argparse.ArgumentTypeError(f"{text!r} is not {expected}") from None

        return checked

    return decorate


@_reading("a whole number from 1")
def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


@_reading("a list such as 1,2,4")
def counts(text: str) -> list[int]:
    return [count(word) for word in text.split(",")]


@_reading("a whole number from 1, or 'dynamic'")
def batch_size(text: str) -> int | str:
    return "dynamic" if text.lower() == "dynamic" else count(text)


@_reading("a shape such as 1,224,224,3 or NAME=1,224,224,3")
def named_shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    name, _, sizes = text.rpartition("=")
    words = re.split(r"\s*[,x ]\s*", sizes.strip("()[] ").rstrip(",").lower())
    return name.strip(), tuple(None if w in ("?", "none", "-1") else count(w) for w in words)


@_reading("a name and numbers, such as sr=16000 or size=480,640")
def named_value(text: str) -> tuple[str, Any]:
    name, _, numbers = text.rpartition("=")
    values = json.loads(f"[{numbers.strip('()[] ').lower()}]")
    if not (name.strip() and values):
        raise ValueError
    return name.strip(), values if values[1:] else values[0]


size = _reading("a size such as 32000, 32KB or 1.5MiB")(byte_count)


@_reading("a number from 0")
def tolerance(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise ValueError
    return float(text)


@_reading("a percentage from 0 to 100")
def percent(text: str) -> float:
    if not 0 <= (percent := float(text.removesuffix("%"))) <= 100:
        raise ValueError
    return percent


@_reading("of the form LOW,HIGH")
def low_and_high(text: str) -> tuple[float, float]:
    low, high = map(float, text.split(","))
    return low, high


@_reading("a size such as 32000, 32KB or 1.5MiB, or 'auto'")
def size_or_auto(text: str) -> int | str:
    return AUTO if text.strip().lower() == AUTO else byte_count(text)
