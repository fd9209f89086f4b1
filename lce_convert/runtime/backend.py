"""What every runtime offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Model


@dataclass(frozen=True)
class Switches:
    """The settings with which a runtime loads a model."""

    threads: int = 1
    xnnpack: bool = True
    kernel: str | None = None  # what runs the binary ops; None for the fastest correct one
    delegates: Sequence[Any] = ()
    reference_kernels: bool = False  # LiteRT's plain ones, most of which TFLite Micro shares


class Backend(Protocol):
    """One runtime, with one model loaded."""

    KERNELS: ClassVar[Sequence[str]]  # names that select it, even where they are not right

    @staticmethod
    def runtime_for(model: Model) -> str:
        """The name that users see for the runtime that would run this model."""

    @staticmethod
    def kernels(model: Model, switches: Switches) -> Sequence[str | None]:
        """The kernels that are installed and right for the model, fastest first."""

    def __init__(self, model: Model, content: bytes | None, switches: Switches) -> None:
        """Load a model. `content`, if given, is the model as written."""

    def run(self, key: str, inputs: Sequence[Array]) -> list[Array]:
        """Call a signature once, with inputs in the order of `Model.entry_points`."""
