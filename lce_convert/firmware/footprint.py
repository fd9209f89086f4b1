"""The flash and the RAM of a plan. Data is counted, and code is estimated without a compiler."""

from collections import Counter
from dataclasses import dataclass

from lce_convert.firmware.plan import Plan
from lce_convert.firmware.program import ProgramStep, StaticData
from lce_convert.firmware.schedule import ALIGNMENT, aligned
from lce_convert.firmware.sources import kernel_texts
from lce_convert.firmware.syntax import Initializer, count_loops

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
    "int8_pieces.h": 300,
    "int16_layer.h": 950,
    "softmax_int16.h": 450,
    "sigmoid_int16.h": 150,
    "rows.h": 150,
    "lstm.h": 200,
    "lstm_int8.h": 1000,
}
_IN_EACH_STEP = {"sign_layer.h": 700}
# The functions of math.h that each kernel calls, among those whose sizes follow.
_KERNEL_CALLS = {
    "l2_normalization.h": ("sqrtf",),
    "log_softmax.h": ("expf", "logf"),
    "lstm.h": ("expf", "tanhf"),
    "softmax.h": ("expf",),
}
_LIBRARY = {
    "ceilf": 150,
    "erff": 2100,
    "expf": 700,
    "expm1f": 700,
    "fmodf": 450,
    "logf": 650,
    "powf": 2300,
    "rintf": 200,
    "sqrtf": 100,
    "tanhf": 850,
}
_WITHOUT_ERRNO = {"ceilf", "rintf"}
_ERRNO = 1100  # bytes of both flash and RAM, which any other function brings with it
_STEP, _WINDOW, _LOOP = 85, 150, 80
_SCALAR = 4  # bytes of a number or a pointer in a struct


@dataclass(frozen=True)
class Share:
    """The memory of one layer. `ram` is all that is in use while it runs."""

    name: str
    flash: int
    ram: int


def weight_bytes(plan: Plan) -> int:
    arrays = (each.value for each in plan.program.constants.values())
    return sum(array.nbytes for array in arrays if not isinstance(array, Initializer))


def flash_bytes(plan: Plan) -> int:
    shared = sum(_KERNELS.get(file, 0) for file in _kernels(plan))
    shared += sum(_LIBRARY[function] for function in _library_calls(plan))
    shared += library_ram(plan)
    # A state whose elements start out equal is filled, so its first value is not stored.
    first_values = sum(first.nbytes for first in plan.program.state.values() if first.std())
    return shared + first_values + sum(_flash_by_layer(plan).values())


def ram_bytes(plan: Plan) -> int:
    """The static RAM of the generated C, which holds its arena and its state."""
    arena = plan.arena.size or ALIGNMENT
    if not plan.state_bytes:
        return arena
    return arena + plan.state_bytes + 1  # The last byte is the flag `has_started`.


def ram_by_rows(plan: Plan) -> int | None:
    """The static RAM when the input comes row by row, with the buffer for those rows."""
    return ram_bytes(plan) + aligned(plan.row_buffer_bytes) if plan.row_input else None


def library_ram(plan: Plan) -> int:
    """The RAM that the C library adds, unless the rest of the firmware has brought it already."""
    return _ERRNO if _library_calls(plan) - _WITHOUT_ERRNO else 0


def most_ram(plan: Plan) -> int:
    """An upper bound on the RAM in use, with the C library and the stack."""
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
    return kernel_texts(plan.kernels)


def _library_calls(plan: Plan) -> set[str]:
    calls: set[str] = set()
    for step in plan.program.steps:
        calls |= step.library_calls
    for file in _kernels(plan):
        calls.update(_KERNEL_CALLS.get(file, ()))
    return calls


def _flash_by_layer(plan: Plan) -> Counter[str]:
    flash = Counter[str]()
    for step in plan.program.steps:
        flash[step.op.layer] += _code_of(step)
    for constant in plan.program.constants.values():
        flash[constant.layer] += _data_of(constant)
    return flash


def _code_of(step: ProgramStep) -> int:
    size = _STEP + _LOOP * count_loops(step.body)
    if step.window:
        size += _WINDOW
    return size + sum(_IN_EACH_STEP.get(file, 0) for file in step.kernels)


def _data_of(constant: StaticData) -> int:
    if isinstance(constant.value, Initializer):
        return _SCALAR * constant.value.scalars
    return constant.value.nbytes + -constant.value.nbytes % 4
