"""Divide the steps into stages, so that the peak of RAM is lowest, and then the copying.

Within a stage, a result keeps only the lines that a later step still needs.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from lce_convert.firmware.buffers import Buffer, BufferFinder
from lce_convert.firmware.program import ProgramStep, bytes_of
from lce_convert.flatbuffer import Tensor

ALIGNMENT = 8
_MOST_STEPS = 48
_CALL = 200  # bytes that could be copied in the time that one more call of a step takes


@dataclass(frozen=True)
class FusedSteps:
    """A stage: steps that take turns, with their peak of RAM and the cost of their copying."""

    steps: Sequence[ProgramStep]
    buffers: dict[Tensor, Buffer]  # for each result that no later stage reads
    peak: int
    cost: int

    def bytes_of(self, tensor: Tensor) -> int:
        return aligned(
            bytes_of(tensor, self.buffers[tensor].size if tensor in self.buffers else None)
        )


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def room_for(tensors: Iterable[Tensor]) -> int:
    return sum(aligned(bytes_of(tensor)) for tensor in tensors)


def schedule(
    steps: Sequence[ProgramStep], outside: Collection[Tensor], by_rows: Tensor | None
) -> list[FusedSteps]:
    """Divide the steps into stages. `outside` are the tensors that do not lie in the arena."""
    finder = BufferFinder(steps, outside)
    alive = _bytes_alive(steps, outside, finder.last_read)
    choices = [list(_ending_at(i, finder, alive)) for i in range(len(steps))]
    stages = _cheapest(choices, _lowest_peak(choices))
    for (step,) in (stage.steps for stage in stages if len(stage.steps) == 1):
        # Nothing takes turns with it, unless it reads the input that may come row by row.
        if not any(read.tensor is by_rows for read in step.reads):
            step.at_once = step.period or step.lines
    return stages


def _bytes_alive(
    steps: Sequence[ProgramStep], outside: Collection[Tensor], last_read: dict[Tensor, int]
) -> list[int]:
    """The bytes of earlier results that are still needed as each step starts."""
    alive = [0] * len(steps)
    for i, step in enumerate(steps):
        for y in step.op.outputs:
            if y not in outside:
                for later in range(i + 1, last_read.get(y, i) + 1):
                    alive[later] += room_for([y])
    return alive


def _lowest_peak(choices: list[list[FusedSteps]]) -> int:
    """The lowest peak of any division, given the stages that could end at each step."""
    peaks = [0]  # for the first so many steps
    for stages in choices:
        peaks.append(min(max(stage.peak, peaks[-len(stage.steps)]) for stage in stages))
    return peaks[-1]


def _cheapest(choices: list[list[FusedSteps]], peak: int) -> list[FusedSteps]:
    """The division of the lowest cost among those that stay within this peak."""
    costs = [0.0]  # for the first so many steps
    divisions: list[list[FusedSteps]] = [[]]
    for stages in choices:
        lowest = float("inf")
        division = []
        for stage in stages:
            cost = costs[-len(stage.steps)] + stage.cost
            if stage.peak <= peak and cost < lowest:
                lowest = cost
                division = [*divisions[-len(stage.steps)], stage]
        costs.append(lowest)
        divisions.append(division)
    return divisions[-1]


def _ending_at(last: int, finder: BufferFinder, alive: Sequence[int]) -> Iterator[FusedSteps]:
    """Each stage that could end with the step `last`, shortest first."""
    # What a result must keep depends only on the steps after it, so each stage extends the last.
    steps = finder.steps
    earlier = reversed(steps[max(0, last + 1 - _MOST_STEPS) : last + 1])
    members = [*itertools.takewhile(lambda step: not step.stands_alone, earlier)] or [steps[last]]
    buffers: dict[Tensor, Buffer] = {}
    held = scratch = cost = 0
    for count, step in enumerate(members, 1):
        first = last + 1 - count
        held += room_for(step.accumulators)
        scratch = max(scratch, room_for(step.scratch))
        for y in step.op.outputs:
            if y in finder.outside:
                continue
            size = y.size
            if finder.is_streamed(step, last):
                chunk = step.written(min(step.at_once, step.lines))
                buffers[y] = finder.buffer_of(first, last)
                size = buffers[y].size
                leaving = max(buffers[y].drop, chunk)
                cost += bytes_of(y, (size - leaving) * ((y.size - size) // leaving))
                cost += _CALL * y.size // chunk
            held += aligned(bytes_of(y, size))
        peak = alive[first] + held + scratch
        yield FusedSteps(steps[first : last + 1], dict(buffers), peak, cost + count - 1)
