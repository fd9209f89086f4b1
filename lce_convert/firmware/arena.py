"""Decide which tensors are never stored whole, and give the others a place by their lifetimes."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from lce_convert.common.walks import walk
from lce_convert.firmware.program import Read, Step
from lce_convert.flatbuffer import Tensor

ALIGNMENT = 8


@dataclass
class Plan:
    streamed: dict[Tensor, Step]  # computed a row at a time, when their reader asks for it
    stages: dict[Step, list[Step]]  # each step that stores its result, and all that run with it
    offsets: dict[Tensor, int]
    size: int


def plan(steps: list[Step], outside: Collection[Tensor]) -> Plan:
    """`outside` are the tensors that lie in the caller's memory."""
    streamed = _streamed(steps, outside)

    def sources(step: Step) -> list[Step]:
        return [streamed[read.tensor] for read in step.reads if read.tensor in streamed]

    stages = {s: list(walk([s], sources)) for s in steps if s.outputs[0] not in streamed}
    times = defaultdict(list)
    for time, members in enumerate(stages.values()):
        for step in members:
            for tensor in (*step.outputs, *step.scratch, *(read.tensor for read in step.reads)):
                if not tensor.is_constant and tensor not in outside:
                    times[tensor].append(time)
    lengths = {t: (streamed[t].width or 0) if t in streamed else t.size for t in times}
    sizes = {
        t: -(-n * np.dtype(t.dtype).itemsize // ALIGNMENT) * ALIGNMENT for t, n in lengths.items()
    }
    offsets: dict[Tensor, int] = {}
    for tensor in sorted(sizes, key=lambda t: -sizes[t]):  # each in the first gap that it fits
        first, last, offset = times[tensor][0], times[tensor][-1], 0
        for other in sorted(offsets, key=offsets.__getitem__):
            is_alive = times[other][0] <= last and first <= times[other][-1]
            if is_alive and offsets[other] < offset + sizes[tensor]:
                offset = max(offset, offsets[other] + sizes[other])
        offsets[tensor] = offset
    return Plan(streamed, stages, offsets, max((offsets[t] + sizes[t] for t in sizes), default=0))


def _streamed(steps: list[Step], outside: Collection[Tensor]) -> dict[Tensor, Step]:
    """Last first, since a row that is computed twice also reads its own sources twice."""
    reads: dict[Tensor, list[Read]] = defaultdict(list)
    streamed = {}
    for step in reversed(steps):
        own = reads[step.outputs[0]]
        fits = len(own) == 1 and step.width and own[0].width == step.width  # it has one buffer
        is_once = fits and own[0].is_once
        is_streamed = fits and (is_once or step.is_cheap) and step.outputs[0] not in outside
        if is_streamed:
            streamed[step.outputs[0]] = step
        for read in step.reads:
            is_repeated = is_streamed and not is_once
            reads[read.tensor].append(
                Read(read.tensor, read.width, read.is_once and not is_repeated)
            )
    return streamed
