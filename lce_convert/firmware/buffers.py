"""How much of a result must be kept while the steps of a stage take turns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lce_convert.firmware.program import ProgramStep
from lce_convert.flatbuffer import Tensor

_MOST_DROPPED = 8


@dataclass(frozen=True)
class Buffer:
    """Room for the latest elements of a result. When it is full, `drop` of them leave at once."""

    size: int
    drop: int

    @classmethod
    def serving(cls, reads: Sequence[tuple[int, int]], chunk: int) -> "Buffer":
        """The smallest buffer for these reads of a result that is written `chunk` at a time.

        A read is the number of elements written by then, and the first that it needs.
        """
        size = max(chunk, *(written - start for written, start in reads))
        if size % chunk == 0:
            for drop in range(min(size, _MOST_DROPPED * chunk), 0, -chunk):
                if all(-(-(written - size) // drop) * drop <= start for written, start in reads):
                    return cls(size, drop)
        return cls(size, 1)


class BufferFinder:
    """Finds the buffers of streamed results, by rehearsing only the steps that matter to each."""

    def __init__(self, steps: Sequence[ProgramStep], outside: Collection[Tensor]) -> None:
        self.steps, self.outside = steps, outside
        self.last_read = {read.tensor: i for i, step in enumerate(steps) for read in step.reads}
        self._found: dict[tuple[int, int], Buffer] = {}

    def is_streamed(self, step: ProgramStep, last: int) -> bool:
        """Whether a step's result stays within a stage that ends with the step `last`."""
        y = step.op.output
        is_read_within = self.last_read.get(y, len(self.steps)) <= last
        return bool(step.width) and y not in self.outside and is_read_within

    def buffer_of(self, index: int, last: int) -> Buffer:
        """The buffer for the result of the step `index`, in a stage that ends with `last`."""
        involved, end = self._downstream(index, last)
        if (index, end) not in self._found:
            driving = [step for step in involved[::-1] if not self.is_streamed(step, end)]
            writer = self.steps[index]
            chunk = writer.written(min(writer.at_once, writer.lines))
            self._found[index, end] = Buffer.serving(rehearse(involved, driving), chunk)
        return self._found[index, end]

    def _downstream(self, index: int, last: int) -> tuple[list[ProgramStep], int]:
        """The step and those that depend on it, up to where all their paths have joined again."""
        involved, alive = [self.steps[index]], {self.steps[index].op.output}
        for end in range(index + 1, last + 1):
            step = self.steps[end]
            if any(read.tensor in alive for read in step.reads):
                involved.append(step)
                alive = {x for x in alive if self.last_read.get(x, 0) > end}
                if not alive:
                    return involved, end
                alive.update(step.op.outputs)
        return involved, last


def rehearse(steps: Sequence[ProgramStep], driving: Sequence[ProgramStep]) -> list[tuple[int, int]]:
    """Take turns as `kernels/firmware/stages.h` does, and note the reads of the first's result."""
    writers = {y: step for step in steps if not step.stands_alone for y in step.op.outputs}
    done, first, reads = dict.fromkeys(steps, 0), steps[0], [(0, 0)]

    def advance(step: ProgramStep) -> None:
        count = min(step.at_once, step.lines - done[step])
        spans = [(r.tensor, *r.span(done[step], count)) for r in step.reads if r.tensor in writers]
        for x, _, end in spans:
            while writers[x].written(done[writers[x]]) < end:
                advance(writers[x])
        reads.extend(
            (first.written(done[first]), start) for x, start, _ in spans if writers[x] is first
        )
        done[step] += count

    for step in driving:
        while done[step] < step.lines:
            advance(step)
    return reads
