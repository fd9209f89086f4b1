"""What a model offers to the firmware: its header, and the functions that it declares."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.firmware.plan import Plan
from lce_convert.firmware.program import bytes_of
from lce_convert.firmware.schedule import ALIGNMENT, room_for
from lce_convert.firmware.syntax import TYPES, block, braces, comment, elements, number, wrapped


@dataclass(frozen=True)
class Vector:
    """The inputs and the outputs of one call, and how far each output may be off."""

    inputs: list[Array]
    outputs: list[Array]
    tolerances: list[float]


@dataclass(frozen=True)
class Interface:
    name: str
    plan: Plan
    vector: Vector | None

    def header(self) -> Iterator[str]:
        name, macro, signature = self.name, self.name.upper(), self.plan.signature
        yield f"#ifndef {name}_MODEL_H\n#define {name}_MODEL_H\n\n#include <stdint.h>\n"
        names = [*signature.inputs, *signature.outputs]
        for (end, tensor), own in zip(self.plan.ends.items(), names, strict=True):
            start = f"#define {macro}_{end.upper()}"
            yield comment(f"{end} is the model's '{own}'.")
            yield f"{start}_SHAPE {braces(*tensor.shape or [1])}\n{start}_SIZE {tensor.size}"
            if given := tensor.quantization:
                yield f"{start}_SCALE {number(given.scale[0])}"
                yield f"{start}_ZERO_POINT ({given.zero_point[0]})"
            yield ""
        yield f"// The caller's memory must be aligned to {ALIGNMENT} bytes."
        yield from (f"#define {macro}_{what.upper()}_BYTES {n}" for what, n in self._memory.items())
        yield '\n#ifdef __cplusplus\nextern "C" {\n#endif\n'
        for remark, head, _ in self._functions():
            yield f"// {remark}\n{head};\n"
        yield "#ifdef __cplusplus\n}\n#endif\n\n#endif"

    def definitions(self) -> Iterator[str]:
        for what, size in self._memory.items():
            yield f"static uint64_t own_{what}[{size // ALIGNMENT}];"
        yield "static bool has_started;\n" if self.plan.state_bytes else ""
        for _, head, body in self._functions():
            yield from (*block(head, *body), "")

    @property
    def _memory(self) -> dict[str, int]:
        sizes = {"arena": self.plan.arena.size or ALIGNMENT, "state": self.plan.state_bytes}
        return {what: size for what, size in sizes.items() if size}

    def _functions(self) -> Iterator[tuple[str, str, list[str]]]:
        """The remark, the head and the body of each."""
        name, ends, has_state = self.name, self.plan.ends, bool(self.plan.state_bytes)
        inputs, outputs = ([e for e in ends if e.startswith(kind)] for kind in ("input", "output"))
        typed = [f"{'const ' * (e in inputs)}{TYPES[t.dtype]} *{e}" for e, t in ends.items()]
        own = ", ".join([*(f"own_{what}" for what in self._memory), *ends])
        yield (
            "The arrays must not overlap. All calls share static memory, so make one at a time.",
            f"void {name}_run({', '.join(typed)})",
            [
                *([f"if (!has_started) {name}_reset();"] if has_state else []),
                f"{name}_run_in({own});",
            ],
        )
        memory = [f"void *{what}" for what in self._memory]
        state = "(char *)state" if has_state else "NULL"
        yield (
            "The same in the caller's memory. Between calls, the arena is free for other uses.",
            f"void {name}_run_in({', '.join([*memory, *typed])})",
            [
                f"const void *const inputs[] = {braces(*inputs or ['NULL'])};",
                f"void *const outputs[] = {braces(*outputs)};",
                f"lce_call call = {{(char *)arena, {state}, inputs, outputs, {{0}}}};",
                "lce_run(steps, sizeof steps / sizeof *steps, &call);",
            ],
        )
        if has_state:
            body = [f"{name}_reset_in(own_state);", "has_started = true;"]
            yield "Forgets all earlier calls.", f"void {name}_reset(void)", body
            remark = "The same for the caller's state, which needs that before its first call."
            yield remark, f"void {name}_reset_in(void *state)", list(self._resets())
        if self.vector:
            remark = "Runs the model on a stored input, and returns 0 if the outputs are right."
            if has_state:
                remark += " It resets the state."
            yield remark, f"int {name}_self_test(void)", list(self._self_test(self.vector))

    def _resets(self) -> Iterator[str]:
        state = self.plan.program.state
        for i, (tensor, first) in enumerate(state.items()):
            place = f"(char *)state + {room_for(list(state)[:i])}"
            content = np.frombuffer(first.tobytes(), np.uint8)
            if np.ptp(content):
                yield wrapped(f"static const uint8_t first{i}[] = {elements(content)};")
                yield f"memcpy({place}, first{i}, {bytes_of(tensor)});"
            else:
                yield f"memset({place}, {content[0]}, {bytes_of(tensor)});"

    def _self_test(self, vector: Vector) -> Iterator[str]:
        ends, reset = self.plan.ends, ([f"{self.name}_reset();"] if self.plan.state_bytes else [])
        outputs = [end for end in ends if end.startswith("output")]
        for (end, t), values in zip(ends.items(), [*vector.inputs, *vector.outputs], strict=True):
            stored = f"right_{end}" if end in outputs else end
            yield wrapped(f"static const {TYPES[t.dtype]} {stored}[] = {elements(values)};")
        yield from (f"static {TYPES[ends[end].dtype]} {end}[{ends[end].size}];" for end in outputs)
        yield from (*reset, f"{self.name}_run({', '.join(ends)});", *reset)
        for end, tolerance in zip(outputs, vector.tolerances, strict=True):
            got, want = f"{end}[i]", f"right_{end}[i]"
            is_wrong = f"{got} != {want}"
            if ends[end].dtype == "float32":
                is_wrong += (
                    f" && {want} == {want} && !(fabsf({got} - {want}) <= {number(tolerance)})"
                )
            elif tolerance >= 1:
                is_wrong = f"{got} > {want} + {int(tolerance)} || {want} > {got} + {int(tolerance)}"
            yield from block(
                f"for (size_t i = 0; i < {ends[end].size}; i++)", f"if ({is_wrong}) return 1;"
            )
        yield "return 0;"
