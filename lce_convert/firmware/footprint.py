"""The flash and the RAM of a plan. Data is counted, and code is estimated without a compiler."""

import re
from collections import Counter
from dataclasses import dataclass

from lce_convert.firmware.plan import Plan
from lce_convert.firmware.program import ProgramStep, StaticData
from lce_convert.firmware.schedule import ALIGNMENT
from lce_convert.firmware.sources import kernel_texts

STACK = 1000  # bytes, at most
# Bytes of code by GCC 12 at -O2 for a Cortex-M4 with its FPU, and newlib. A test holds the total
# to that. A kernel that is not listed is small, and is inlined in its step.
_KERNELS = {
    "stages.h": 900,
    "window.h": 800,
    "layer.h": 500,
    "copy.h": 70,
    "signs.h": 200,
    "binary_layer.h": 1500,
    "packed.h": 500,
    "packed_in_parts.h": 850,
    "int8_layer.h": 700,
    "depthwise.h": 1250,
    "sums.h": 400,
    "to_int8.h": 500,
    "to_floats.h": 170,
    "fixed_point.h": 180,
    "dot_f32_f32.h": 70,
    "dot_f32_s8.h": 70,
    "dot_palette.h": 120,
    "dot_blocks.h": 270,
    "quotient.h": 150,
    "softmax_int8.h": 700,
    "log_softmax_int8.h": 1200,
    "l2_normalization_int8.h": 550,
    "lstm.h": 200,
    "lstm_int8.h": 1000,
}
_IN_EACH_STEP = {"sign_layer.h": 700}
_ROUNDINGS = {"rintf": 200, "ceilf": 150}
_FUNCTIONS = {"expf": 700, "expm1f": 700, "tanhf": 850, "logf": 650, "powf": 2300, "erff": 2100}
_FUNCTIONS |= {"fmodf": 450, "sqrtf": 100}
_ERRNO = 1100  # which those bring with them, in flash and in RAM
_STEP, _WINDOW, _LOOP = 85, 150, 80


@dataclass(frozen=True)
class Share:
    """The memory of one layer. `ram` is all that is in use while it runs."""

    name: str
    flash: int
    ram: int


def weight_bytes(plan: Plan) -> int:
    arrays = (each.value for each in plan.program.constants.values())
    return sum(array.nbytes for array in arrays if not isinstance(array, str))


def flash_bytes(plan: Plan) -> int:
    called = _called(plan)
    shared = sum(_KERNELS.get(file, 0) for file in _kernels(plan))
    shared += sum(size for name, size in (_ROUNDINGS | _FUNCTIONS).items() if name in called)
    shared += library_ram(plan)
    first_values = sum(first.nbytes for first in plan.program.state.values() if first.std())
    return shared + first_values + sum(_flash_by_layer(plan).values())


def ram_bytes(plan: Plan) -> int:
    """What is static."""
    return (plan.arena.size or ALIGNMENT) + plan.state_bytes + bool(plan.state_bytes)


def library_ram(plan: Plan) -> int:
    """What the C library adds to that, unless the rest of the firmware has brought it already."""
    return _ERRNO * bool(_called(plan) & _FUNCTIONS.keys())


def most_ram(plan: Plan) -> int:
    return ram_bytes(plan) + library_ram(plan) + STACK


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


def _kernels(plan: Plan) -> dict[str, str]:
    return kernel_texts(file for step in plan.program.steps for file in step.kernels)


def _called(plan: Plan) -> set[str]:
    lines = [*_kernels(plan).values(), *(x for step in plan.program.steps for x in step.body)]
    return set(re.findall(r"(\w+)\(", " ".join(lines)))


def _flash_by_layer(plan: Plan) -> Counter[str]:
    flash = Counter[str]()
    for step in plan.program.steps:
        flash[step.op.layer] += _code_of(step)
    for constant in plan.program.constants.values():
        flash[constant.layer] += _data_of(constant)
    return flash


def _code_of(step: ProgramStep) -> int:
    loops = sum(line.count("for (") for line in step.body)
    inlined = sum(_IN_EACH_STEP.get(file, 0) for file in step.kernels)
    return _STEP + _WINDOW * bool(step.head) + _LOOP * loops + inlined


def _data_of(constant: StaticData) -> int:
    if isinstance(constant.value, str):
        return 4 * (constant.value.count(",") + 1)
    return constant.value.nbytes + -constant.value.nbytes % 4
