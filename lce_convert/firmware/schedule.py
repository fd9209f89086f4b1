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
        """A read is the number of elements written by then, and the first that it needs."""
        size = max(chunk, *(written - start for written, start in reads))
        if size % chunk == 0:
            for drop in range(min(size, _MOST_DROPPED * chunk), 0, -chunk):
                if all(-(-(written - size) // drop) * drop <= start for written, start in reads):
                    return cls(size, drop)
        return cls(size, 1)


@dataclass(frozen=True)
class FusedSteps:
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
    """`outside` are the tensors that do not lie in the arena."""
    last_read = {read.tensor: i for i, step in enumerate(steps) for read in step.reads}
    alive = [0] * len(steps)  # the bytes of earlier results as each step starts
    for i, step in enumerate(steps):
        for y in (y for y in step.op.outputs if y not in outside):
            for later in range(i + 1, last_read.get(y, i) + 1):
                alive[later] += room_for([y])
    choices = [list(_ending_at(i, steps, outside, last_read, alive)) for i in range(len(steps))]
    peaks = [0]
    for stages in choices:
        peaks.append(min(max(stage.peak, peaks[-len(stage.steps)]) for stage in stages))
    best: list[tuple[float, list[FusedSteps]]] = [(0, [])]
    for stages in choices:
        fitting = ((best[-len(each.steps)], each) for each in stages if each.peak <= peaks[-1])
        longer = ((cost + each.cost, [*earlier, each]) for (cost, earlier), each in fitting)
        best.append(min(longer, key=lambda pair: pair[0], default=(float("inf"), [])))
    for (alone,) in (stage.steps for stage in best[-1][1] if len(stage.steps) == 1):
        alone.at_once = alone.period or alone.lines
    return best[-1][1]


def _ending_at(
    last: int,
    steps: Sequence[ProgramStep],
    outside: Collection[Tensor],
    last_read: dict[Tensor, int],
    alive: Sequence[int],
) -> Iterator[FusedSteps]:
    """The shortest first. What a result must keep depends only on the steps after it."""
    earlier = reversed(steps[max(0, last + 1 - _MOST_STEPS) : last + 1])
    members = [*itertools.takewhile(lambda step: not step.changes_state, earlier)] or [steps[last]]
    streamed = {
        y
        for step in members
        for y in step.op.outputs
        if step.width and y not in outside and last_read.get(y, len(steps)) <= last
    }
    reads, buffers, held, scratch, cost = _rehearse(members, streamed), {}, 0, 0, 0
    for count, step in enumerate(members, 1):
        held, scratch = held + room_for(step.tallies), max(scratch, room_for(step.scratch))
        for y in (y for y in step.op.outputs if y not in outside):
            size = y.size
            if y in streamed:
                chunk = step.written(min(step.at_once, step.lines))
                buffers[y] = Buffer.serving(reads[y], chunk)
                size, leaving = buffers[y].size, max(buffers[y].drop, chunk)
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
