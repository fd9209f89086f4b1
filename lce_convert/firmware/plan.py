"""A program with its stages and its memory."""

from dataclasses import dataclass
from functools import cached_property

from lce_convert.firmware.arena import Arena, lay_out
from lce_convert.firmware.generator import generate
from lce_convert.firmware.program import Program
from lce_convert.firmware.schedule import FusedSteps, room_for, schedule
from lce_convert.flatbuffer import Model, Tensor
from lce_convert.flatbuffer.model import SignatureDef


@dataclass
class Plan:
    program: Program
    signature: SignatureDef

    @classmethod
    def of(cls, model: Model) -> "Plan":
        return cls(*generate(model))

    @cached_property
    def ends(self) -> dict[str, Tensor]:
        """The inputs and outputs, by the names of their parameters."""
        inputs = {f"input_{i}": x for i, x in enumerate(self.signature.inputs.values())}
        return inputs | {f"output_{i}": y for i, y in enumerate(self.signature.outputs.values())}

    @cached_property
    def stages(self) -> list[FusedSteps]:
        return schedule(self.program.steps, self._outside)

    @cached_property
    def arena(self) -> Arena:
        return lay_out(self.stages, self._outside)

    @property
    def state_bytes(self) -> int:
        return room_for(self.program.state)

    @property
    def _outside(self) -> set[Tensor]:
        return {*map(self.program.root, self.ends.values()), *self.program.state}
