"""A runtime, described by the ops that it lacks and the faults that it has."""

from dataclasses import dataclass
from typing import ClassVar

from lce_convert.common.grids import FEW_STEPS, MOST_STEPS
from lce_convert.common.phases import Phase
from lce_convert.flatbuffer import Model, lce
from lce_convert.flatbuffer.context import Capabilities
from lce_convert.graph import Pass

# What a target may lack, beside ops.
LOOPS = "binary ops in a loop or branch"
ZERO_PADDED_BITS = "packed output from a layer that pads with zeros"
FUSED_LSTM = "the fused LSTM, whose state is a variable tensor"

NOT_FOR_LCE = b"lce-convert, not for LCE"


class Workaround(Pass):
    """How a file avoids something that a runtime gets wrong or refuses.

    A `@rule` sees each `LowBit` just before it becomes an op, and an `@edit` sees the file.
    """

    phase: ClassVar[Phase] = Phase.FINISH  # of its work on the file


@dataclass(frozen=True)
class Target(Capabilities):
    names: tuple[str, ...]  # its own, and then any others
    summary: str
    workarounds: tuple[Workaround, ...]
    lacks: frozenset[str] = frozenset()  # what lowering must do without
    has_binary_ops: bool = True  # if not, a workaround emits each `LowBit` in the file
    signs_need_int8: bool = False
    multiplies_codes: bool = False  # exactly, with the ops for that of our kernels
    multiplies_signs: bool = False  # of two activations, with our op for that
    description: bytes = b"lce-convert"  # which its files carry
    without_binary_layers: "Target | None" = None  # what serves a model that has none

    def for_model(self, model: Model) -> "Target":
        return self if lce.is_used(model) else self.without_binary_layers or self

    @property
    def most_steps(self) -> int:
        """The most steps between an input's or a kernel's levels that lowering has a use for."""
        return MOST_STEPS if self.multiplies_codes else FEW_STEPS

    @property
    def multiplies_integers(self) -> bool:
        """Whether its layers multiply integers in place of signs."""
        return self.has_hybrid_layers and not self.has_binary_ops
