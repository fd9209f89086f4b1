"""The flash and the RAM of a plan. Data is counted, and code is estimated without a compiler."""

import re
from collections import Counter
from dataclasses import dataclass

from lce_convert.firmware.plan import Plan
from lce_convert.firmware.program import Constant, Step
from lce_convert.firmware.schedule import ALIGNMENT
from lce_convert.firmware.sources import kernel_texts

STACK = 1000  # bytes, at most
# Bytes of code by GCC 12 at -O2 for a Cortex-M4 with its FPU. A test holds the total to that.
_KERNELS = {"stages.h": 500}
_FUNCTIONS = {"expf": 0}
_STEP, _READ, _WINDOW, _LOOP = 100, 40, 100, 50


@dataclass(frozen=True)
class Share:
    """Of one layer. `ram` is all that is in use while it runs."""

    name: str
    flash: int
    ram: int


def weight_bytes(plan: Plan) -> int:
    arrays = (each.value for each in plan.program.constants.values())
    return sum(array.nbytes for array in arrays if not isinstance(array, str))


def flash_bytes(plan: Plan) -> int:
    steps = plan.program.steps
    kernels = kernel_texts(file for step in steps for file in step.kernels)
    called = set(re.findall(r"(\w+)\(", "".join(line for step in steps for line in step.body)))
    shared = sum(_KERNELS.get(file, 0) for file in kernels)
    shared += sum(_FUNCTIONS.get(name, 0) for name in called)
    first_values = sum(first.nbytes for first in plan.program.state.values() if first.std())
    return shared + first_values + sum(_flash_by_layer(plan).values())


def ram_bytes(plan: Plan) -> int:
    """What is static."""
    return (plan.arena.size or ALIGNMENT) + plan.state_bytes + bool(plan.state_bytes)


def shares(plan: Plan) -> list[Share]:
    ram: dict[str, int] = {}
    for stage in plan.stages:
        for step in stage.steps:
            ram[step.op.layer] = max(ram.get(step.op.layer, 0), stage.peak + plan.state_bytes)
    return [Share(name, flash, ram[name]) for name, flash in _flash_by_layer(plan).items()]


def peak(plan: Plan) -> list[str]:
    """The layers that run together where most RAM is in use."""
    fullest = max(plan.stages, key=lambda stage: stage.peak)
    return list(dict.fromkeys(step.op.layer for step in fullest.steps))


def _flash_by_layer(plan: Plan) -> Counter[str]:
    flash = Counter[str]()
    for step in plan.program.steps:
        flash[step.op.layer] += _code_of(step)
    for constant in plan.program.constants.values():
        flash[constant.layer] += _data_of(constant)
    return flash


def _code_of(step: Step) -> int:
    loops = sum(line.count("for (") for line in step.body)
    return (
        _STEP + _READ * len(step.reads) + _WINDOW * bool(step.head) + _LOOP * loops + step.inlined
    )


def _data_of(constant: Constant) -> int:
    if isinstance(constant.value, str):
        return 4 * (constant.value.count(",") + 1)
    return constant.value.nbytes + -constant.value.nbytes % 4
