"""Divide the steps into stages, so that the peak of RAM is lowest, and then the copying.

Within a stage, a result keeps only the lines that a later step still needs.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from lce_convert.firmware.program import ProgramStep, bytes_of
from lce_convert.flatbuffer import Tensor

ALIGNMENT = 8
_MOST_STEPS, _MOST_DROPPED = 48, 8
_CALL = 200  # bytes that could be copied in the time that one more call of a step takes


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


def schedule(steps: Sequence[ProgramStep], outside: Collection[Tensor]) -> list[FusedSteps]:
    """Divide the steps into stages. `outside` are the tensors that do not lie in the arena."""
    last_read = {read.tensor: i for i, step in enumerate(steps) for read in step.reads}
    alive = _bytes_alive(steps, outside, last_read)
    choices = [list(_ending_at(i, steps, outside, last_read, alive)) for i in range(len(steps))]
    stages = _cheapest(choices, _lowest_peak(choices))
    for stage in stages:
        if len(stage.steps) == 1:  # Nothing takes turns with it, so it needs fewer calls.
            (step,) = stage.steps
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


def _ending_at(
    last: int,
    steps: Sequence[ProgramStep],
    outside: Collection[Tensor],
    last_read: dict[Tensor, int],
    alive: Sequence[int],
) -> Iterator[FusedSteps]:
    """Each stage that could end with the step `last`, shortest first."""
    # What a result must keep depends only on the steps after it, so each stage extends the last.
    earlier = reversed(steps[max(0, last + 1 - _MOST_STEPS) : last + 1])
    members = [*itertools.takewhile(lambda step: not step.changes_state, earlier)] or [steps[last]]
    streamed = {
        y
        for step in members
        for y in step.op.outputs
        if step.width and y not in outside and last_read.get(y, len(steps)) <= last
    }
    reads = _rehearse(members, streamed)
    buffers: dict[Tensor, Buffer] = {}
    held = scratch = cost = 0
    for count, step in enumerate(members, 1):
        held += room_for(step.accumulators)
        scratch = max(scratch, room_for(step.scratch))
        for y in step.op.outputs:
            if y in outside:
                continue
            size = y.size
            if y in streamed:
                chunk = step.written(min(step.at_once, step.lines))
                buffers[y] = Buffer.serving(reads[y], chunk)
                size = buffers[y].size
                leaving = max(buffers[y].drop, chunk)
                cost += bytes_of(y, (size - leaving) * ((y.size - size) // leaving))
                cost += _CALL * y.size // chunk
            held += aligned(bytes_of(y, size))
        first = last + 1 - count
        peak = alive[first] + held + scratch
        yield FusedSteps(steps[first : last + 1], dict(buffers), peak, cost + count - 1)


def _rehearse(
    last_first: Sequence[ProgramStep], streamed: set[Tensor]
) -> dict[Tensor, list[tuple[int, int]]]:
    """Take turns as `kernels/firmware/stages.h` does, and note the reads of each result."""
    writers = {y: step for step in last_first for y in step.op.outputs if not step.changes_state}
    reads = {y: [(0, 0)] for y in writers}
    done = dict.fromkeys(last_first, 0)

    def advance(step: ProgramStep) -> None:
        count = min(step.at_once, step.lines - done[step])
        spans = [(r.tensor, *r.span(done[step], count)) for r in step.reads if r.tensor in writers]
        for x, _, end in spans:
            while writers[x].written(done[writers[x]]) < end:
                advance(writers[x])
        for x, start, _ in spans:
            reads[x].append((writers[x].written(done[writers[x]]), start))
        done[step] += count

    for step in last_first:
        while step.op.output not in streamed and done[step] < step.lines:
            advance(step)
    return reads
