"""Run low-bit .tflite files on stock LiteRT, which is all that this needs."""

import contextlib
import ctypes
import itertools
import os
import re
import shutil
import sys
import tempfile
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ai_edge_litert import interpreter

__all__ = ["delegate", "environment"]

LIBRARY = Path(__file__).with_name(
    "liblce_delegate.dll" if os.name == "nt" else "liblce_delegate.so"
)
MOST_THREADS = 1024
_PREFIX = "lce-kernels-copy-"


class Delegate(interpreter.Delegate):
    def __init__(self, isa: str, **options: object) -> None:
        if os.name == "nt":  # where an older one lacks a function that the library calls
            _require((2, 1, 6), "On Windows, the delegate")
        super().__init__(str(LIBRARY), {"isa": isa, **options})
        self.isa = isa


@cache
def instruction_sets() -> tuple[str, ...]:
    """The instruction sets that this processor has, fastest first."""
    name_at = ctypes.CDLL(str(LIBRARY)).lce_delegate_isa
    name_at.argtypes, name_at.restype = [ctypes.c_size_t], ctypes.c_char_p
    return tuple(n.decode() for n in itertools.takewhile(bool, map(name_at, itertools.count())))


def nanoseconds() -> int:
    """The time on the clock that the option `profile` uses."""
    return int(_clock()())


@cache
def _clock() -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_longlong)(("lce_nanoseconds", ctypes.CDLL(str(LIBRARY))))


@cache
def environment(threads: int = 1) -> Any:
    """What the `environment` of LiteRT's `CompiledModel` takes. It has no accelerator for a GPU."""
    _require((2, 2, 0), "CompiledModel with these kernels")
    from ai_edge_litert.environment import Environment

    _check(threads)
    # From Python, LiteRT loads an accelerator only under a name of its own.
    ending = {"win32": "dll", "darwin": "dylib"}.get(sys.platform, "so")
    if os.name == "nt":
        _remove_earlier_copies()
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as folder:
        copy = shutil.copy(LIBRARY, Path(folder, f"libLiteRtGpuAccelerator.{ending}"))
        ctypes.CDLL(str(copy)).lce_accelerator(threads)
        return Environment.create(runtime_path=folder)


def delegate(threads: int = 1, isa: str | None = None) -> Delegate:
    """What LiteRT's `experimental_delegates` takes.

    `isa` is one of `instruction_sets()`, and by default the first.
    """
    _check(threads)
    if isa is not None and isa not in instruction_sets():
        raise ValueError(
            f"This processor has no instruction set {isa!r}. "
            f"Choose from: {', '.join(instruction_sets())}."
        )
    return Delegate(isa or instruction_sets()[0], threads=threads)


def _remove_earlier_copies() -> None:
    """Windows cannot delete a loaded library, so each process leaves its copy to a later one."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > 60:  # or it may be about to be loaded
                shutil.rmtree(folder)


def _require(oldest: tuple[int, ...], what: str) -> None:
    installed, wanted = version("ai-edge-litert"), ".".join(map(str, oldest))
    if tuple(map(int, re.findall(r"\d+", installed)[:3])) < oldest:
        raise ValueError(
            f"{what} needs LiteRT {wanted} or later, and this is {installed}. "
            "Run pip install --upgrade ai-edge-litert."
        )


def _check(threads: int) -> None:
    if type(threads) is not int or not 1 <= threads <= MOST_THREADS:
        raise ValueError(
            f"The number of threads is {threads!r}. Give a number from 1 to {MOST_THREADS}."
        )
