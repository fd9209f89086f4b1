"""A program with its stages and its memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lce_convert.firmware.arena import Arena, lay_out
from lce_convert.firmware.generator import generate
from lce_convert.firmware.program import Program, bytes_of
from lce_convert.firmware.row_input import RowInput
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
    def inputs(self) -> dict[str, Tensor]:
        """The model's inputs, by the names of their parameters in C."""
        return {f"input_{i}": x for i, x in enumerate(self.signature.inputs.values())}

    @cached_property
    def outputs(self) -> dict[str, Tensor]:
        """The model's outputs, by the names of their parameters in C."""
        return {f"output_{i}": y for i, y in enumerate(self.signature.outputs.values())}

    @property
    def parameters(self) -> dict[str, Tensor]:
        """The inputs and then the outputs."""
        return self.inputs | self.outputs

    @cached_property
    def stages(self) -> list[FusedSteps]:
        by_rows = self.row_input.tensor if self.row_input else None
        return schedule(self.program.steps, self._outside, by_rows)

    @cached_property
    def row_input(self) -> RowInput | None:
        return RowInput.among(self.inputs.values(), self.program)

    @cached_property
    def row_buffer_bytes(self) -> int:
        return self.row_input.kept_bytes(self.stages) if self.row_input else 0

    @property
    def kernels(self) -> list[str]:
        """The C files that it uses."""
        own = [file for step in self.program.steps for file in step.kernels]
        return [*own, "rows.h"] if self.row_input else own

    @property
    def largest_count(self) -> int:
        """A bound on the numbers that the C holds in a size_t: bytes, and the bits of a weight."""
        steps, arrays = self.program.steps, (x.value for x in self.program.constants.values())
        tensors = (t for step in steps for t in (*step.op.outputs, *(r.tensor for r in step.reads)))
        codes = (x.nbytes for x in arrays if isinstance(x, np.ndarray) and x.dtype == np.uint8)
        return max([self.arena.size, *map(bytes_of, tensors), *(4 * size for size in codes)])

    @property
    def fits_16_bits(self) -> bool:
        return self.largest_count < 1 << 15

    @cached_property
    def arena(self) -> Arena:
        return lay_out(self.stages, self._outside)

    @property
    def state_bytes(self) -> int:
        return room_for(self.program.state)

    @property
    def state_offsets(self) -> dict[Tensor, int]:
        """Where each tensor of the state starts in the state's memory."""
        state = list(self.program.state)
        return {tensor: room_for(state[:i]) for i, tensor in enumerate(state)}

    @property
    def _outside(self) -> set[Tensor]:
        """The tensors that do not lie in the arena."""
        return {*map(self.program.root, self.parameters.values()), *self.program.state}
