"""LiteRT with our own kernels."""

import importlib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from lce_convert.errors import InterpreterError, UsageError
from lce_convert.flatbuffer import Model, lce
from lce_convert.flatbuffer.decoders import palette_layers
from lce_convert.flatbuffer.schema import HAS_LITERT
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.on_litert import OnLitert


def why_missing() -> str | None:
    """Why our kernels cannot be used in this installation."""
    if not HAS_LITERT:
        return "Our kernels need LiteRT. Install ai-edge-litert, where it has a wheel."
    if not _kernels().LIBRARY.exists():
        return (
            "Our kernels were not built, since the installation found no C compiler that works. "
            "Install gcc or clang, and then lce-convert again."
        )
    return None


def delegate(threads: int = 1, isa: str | None = None) -> Any:
    """Our kernels, as LiteRT's `experimental_delegates` takes them.

    `isa` names an instruction set, and by default the fastest that the processor has.
    """
    return _made("delegate", threads, isa)


def environment(threads: int = 1) -> Any:
    """Our kernels, as the `environment` of LiteRT's `CompiledModel` takes them."""
    return _made("environment", threads)


def profiling_delegate(threads: int, log: str) -> Any:
    """A delegate that writes a line to the file for each op that it runs."""
    return _kernels().Delegate(delegate().isa, threads=threads, profile=log)


def nanoseconds() -> int:
    return int(_kernels().nanoseconds())


def is_of_use(model: Model) -> bool:
    """Whether our kernels have anything to run in this model."""
    # TensorFlow's own interpreter, which Select TF ops need, is left to decode palettes itself.
    return lce.is_used(model) or bool(palette_layers(model) and not lce.select_tf_ops(model))


class OnDelegate(OnLitert):
    KERNELS: ClassVar[Sequence[str]] = ()  # the library names its own

    @staticmethod
    def kernels(model: Model, switches: Switches) -> Sequence[str]:
        # On Windows, TensorFlow's own interpreter cannot lend us its heap.
        is_out_of_reach = os.name == "nt" and lce.select_tf_ops(model)
        if not is_of_use(model) or why_missing() or is_out_of_reach:
            return []
        return [given.isa for given in _ours(switches)] or _kernels().instruction_sets()

    def __init__(self, model: Model, content: bytes | None, switches: Switches) -> None:
        # Ours comes first, since most delegates refuse a file while some ops have no kernel.
        first = _ours(switches) or [delegate(switches.threads, switches.kernel)]
        rest = [given for given in switches.delegates if given not in first]
        super().__init__(model, content, replace(switches, delegates=[*first, *rest]))


def _made(function: str, *arguments: object) -> Any:
    """Call a function of our kernels' module, and turn its failures into our errors."""
    if reason := why_missing():
        raise InterpreterError(reason)
    try:
        return getattr(_kernels(), function)(*arguments)
    except ValueError as error:
        raise UsageError(str(error)) from error


def _ours(switches: Switches) -> list[Any]:
    return [given for given in switches.delegates if isinstance(given, _kernels().Delegate)]


def _kernels() -> Any:
    """The module of our kernels, which is imported late because it imports LiteRT."""
    return importlib.import_module("lce_convert._kernels")
