"""Run files with Larq Compute Engine's ops on stock LiteRT, which is all that this needs."""

import ctypes
import itertools
from functools import cache
from pathlib import Path

from ai_edge_litert import interpreter

__all__ = ["delegate"]

LIBRARY = Path(__file__).with_name("liblce_delegate.so")
MOST_THREADS = 1024


class Delegate(interpreter.Delegate):
    def __init__(self, isa: str, **options: object) -> None:
        super().__init__(str(LIBRARY), {"isa": isa, **options})
        self.isa = isa


@cache
def instruction_sets() -> tuple[str, ...]:
    """Those that this processor has, fastest first."""
    name_at = ctypes.CDLL(str(LIBRARY)).lce_delegate_isa
    name_at.argtypes, name_at.restype = [ctypes.c_size_t], ctypes.c_char_p
    return tuple(n.decode() for n in itertools.takewhile(bool, map(name_at, itertools.count())))


def delegate(threads: int = 1, isa: str | None = None) -> Delegate:
    """What LiteRT's `experimental_delegates` takes.

    `isa` is one of `instruction_sets()`, and by default the first.
    """
    if type(threads) is not int or not 1 <= threads <= MOST_THREADS:
        raise ValueError(
            f"The number of threads is {threads!r}. Give a number from 1 to {MOST_THREADS}."
        )
    if isa is not None and isa not in instruction_sets():
        raise ValueError(
            f"This processor has no instruction set {isa!r}. "
            f"Choose from: {', '.join(instruction_sets())}."
        )
    return Delegate(isa or instruction_sets()[0], threads=threads)
