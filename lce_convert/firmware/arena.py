"""Give each tensor a place in the arena, by the stages in which it lives."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lce_convert.firmware.schedule import FusedSteps, room_for
from lce_convert.flatbuffer import Tensor


@dataclass(frozen=True)
class Arena:
    offsets: dict[Tensor, int]
    size: int


def lay_out(stages: Sequence[FusedSteps], outside: Collection[Tensor]) -> Arena:
    """Place the tensors of all stages in the arena, except for those that lie `outside`."""
    sizes: dict[Tensor, int] = {}
    lives: dict[Tensor, range] = {}
    # The steps of a stage share their scratch.
    shared = [Tensor("int8", (max(room_for(s.scratch) for s in stage.steps),)) for stage in stages]
    for time, stage in enumerate(stages):
        own = [shared[time]]
        for step in stage.steps:
            own += [*step.op.outputs, *step.accumulators]
        for tensor in own:
            if tensor not in outside:
                sizes[tensor] = stage.bytes_of(tensor)
                lives[tensor] = range(time, time + 1)
        for step in stage.steps:
            for read in step.reads:
                if read.tensor in lives:
                    lives[read.tensor] = range(lives[read.tensor].start, time + 1)
    orders = (
        sorted(sizes, key=lambda t: -sizes[t]),
        sorted(sizes, key=lambda t: (-len(lives[t]), -sizes[t])),
    )
    arena = min((_first_fit(order, sizes, lives) for order in orders), key=lambda each: each.size)
    for stage, block in zip(stages, shared, strict=True):
        start = arena.offsets.pop(block)
        for step in stage.steps:
            for i, tensor in enumerate(step.scratch):
                arena.offsets[tensor] = start + room_for(step.scratch[:i])
    return arena


def _first_fit(order: list[Tensor], sizes: dict[Tensor, int], lives: dict[Tensor, range]) -> Arena:
    offsets: dict[Tensor, int] = {}
    for tensor in order:
        own = lives[tensor]
        offset = 0
        for other in sorted(offsets, key=offsets.__getitem__):
            is_alive = lives[other].start < own.stop and own.start < lives[other].stop
            if is_alive and offsets[other] < offset + sizes[tensor]:
                offset = max(offset, offsets[other] + sizes[other])
        offsets[tensor] = offset
    return Arena(offsets, max(offsets[t] + sizes[t] for t in order))
