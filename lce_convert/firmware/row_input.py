"""The input that a firmware may hand over row by row, and how much of it must be kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lce_convert.firmware.buffers import rehearse
from lce_convert.firmware.program import Program, ProgramStep, bytes_of
from lce_convert.firmware.schedule import FusedSteps
from lce_convert.flatbuffer import Operator, Tensor


@dataclass(frozen=True)
class RowInput:
    tensor: Tensor
    width: int  # the elements of a row

    @classmethod
    def among(cls, inputs: Iterable[Tensor], program: Program) -> "RowInput | None":
        """The first input, if it is an image or a spectrogram, even one that comes flattened."""
        x = next(iter(inputs), None)
        reads = [read for step in program.steps for read in step.reads if read.tensor is x]
        if x is None or not reads:
            return None
        sizes = [size for size in x.shape if size > 1]
        width = x.size // sizes[0] if sizes[1:] else reads[0].rows and reads[0].width
        return cls(x, width) if width and width < x.size else None

    @property
    def rows(self) -> int:
        return self.tensor.size // self.width

    def kept_bytes(self, stages: Sequence[FusedSteps]) -> int:
        """The size of its buffer. It is needed whole if several stages read it."""
        own = [x for x in stages if any(r.tensor is self.tensor for s in x.steps for r in s.reads)]
        if len(own) > 1:
            return bytes_of(self.tensor)
        source = ProgramStep(Operator("", [], [self.tensor]), [], self.rows, width=self.width)
        driving = [step for step in own[0].steps[::-1] if step.op.output not in own[0].buffers]
        reads = rehearse([source, *own[0].steps], driving)
        needed = max(1, *(written - start for written, start in reads))
        return bytes_of(self.tensor, needed + -needed % self.width)
