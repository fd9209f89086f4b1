"""What a model offers to the firmware: its header, and the functions that it declares."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.firmware.plan import Plan
from lce_convert.firmware.program import bytes_of
from lce_convert.firmware.row_input import RowInput
from lce_convert.firmware.schedule import ALIGNMENT, aligned
from lce_convert.firmware.syntax import (
    TYPES,
    CStatement,
    block,
    braces,
    comment,
    each,
    elements,
    number,
    render,
    wrapped,
)


@dataclass(frozen=True)
class Vector:
    """The inputs and the outputs of one call, and how far each output may be off."""

    inputs: list[Array]
    outputs: list[Array]
    tolerances: list[float]


@dataclass(frozen=True)
class PublicFunction:
    """A C function that the model's header declares."""

    remark: str
    prototype: str
    body: list[CStatement]


@dataclass(frozen=True)
class Interface:
    name: str
    plan: Plan
    vector: Vector | None

    def header(self) -> Iterator[str]:
        name = self.name
        macro = self.name.upper()
        signature = self.plan.signature
        yield f"#ifndef {name}_MODEL_H\n#define {name}_MODEL_H\n\n#include <stdint.h>\n"
        names = [*signature.inputs, *signature.outputs]
        for (parameter, tensor), own in zip(self.plan.parameters.items(), names, strict=True):
            start = f"#define {macro}_{parameter.upper()}"
            yield comment(f"{parameter} is the model's '{own}'.")
            yield f"{start}_SHAPE {braces(*tensor.shape or [1])}\n{start}_SIZE {tensor.size}"
            if given := tensor.quantization:
                yield f"{start}_SCALE {number(given.scale[0])}"
                yield f"{start}_ZERO_POINT ({given.zero_point[0]})"
            yield ""
        yield f"// The caller's memory must be aligned to {ALIGNMENT} bytes."
        yield from (f"#define {macro}_{what.upper()}_BYTES {n}" for what, n in self._memory.items())
        if by_rows := self.plan.row_input:
            yield "\n// The rows of input_0, the elements of each, and the RAM for the latest."
            yield f"#define {macro}_ROWS {by_rows.rows}\n#define {macro}_ROW_SIZE {by_rows.width}"
            yield f"#define {macro}_ROW_BUFFER_BYTES {self.plan.row_buffer_bytes}"
        yield '\n#ifdef __cplusplus\nextern "C" {\n#endif\n'
        for function in self._functions:
            yield f"// {function.remark}\n{function.prototype};\n"
        if by_rows:
            yield from self._run_rows(by_rows)
        yield "#ifdef __cplusplus\n}\n#endif\n\n#endif"

    def definitions(self) -> Iterator[str]:
        for what, size in self._memory.items():
            yield f"static uint64_t own_{what}[{size // ALIGNMENT}];"
        yield "static bool has_started;\n" if self.plan.state_bytes else ""
        if self.plan.row_input:
            yield from self._row_taker(self.plan.row_input)
        for function in self._functions:
            yield from render(block(function.prototype, *function.body))
            yield ""

    @property
    def _memory(self) -> dict[str, int]:
        sizes = {"arena": self.plan.arena.size or ALIGNMENT, "state": self.plan.state_bytes}
        return {what: size for what, size in sizes.items() if size}

    @cached_property
    def _functions(self) -> list[PublicFunction]:
        functions = [self._run(), self._run_in()]
        if self.plan.state_bytes:
            functions += [self._reset(), self._reset_in()]
        if self.vector:
            functions.append(self._self_test(self.vector))
        if self.plan.row_input:
            functions.append(self._run_rows_in(self.plan.row_input))
        return functions

    def _typed_parameters(self) -> list[str]:
        inputs = [f"const {TYPES[x.dtype]} *{name}" for name, x in self.plan.inputs.items()]
        return inputs + [f"{TYPES[y.dtype]} *{name}" for name, y in self.plan.outputs.items()]

    def _run(self) -> PublicFunction:
        body: list[CStatement] = []
        if self.plan.state_bytes:
            body.append(f"if (!has_started) {self.name}_reset();")
        memory = [f"own_{what}" for what in self._memory]
        body.append(f"{self.name}_run_in({', '.join([*memory, *self.plan.parameters])});")
        return PublicFunction(
            "The arrays must not overlap. All calls share static memory, so make one at a time.",
            f"void {self.name}_run({', '.join(self._typed_parameters())})",
            body,
        )

    def _run_in(self) -> PublicFunction:
        memory = [f"void *{what}" for what in self._memory]
        inputs = list(self.plan.inputs) or ["NULL"]  # C has no empty arrays.
        return PublicFunction(
            "The same in the caller's memory. Between calls, the arena is free for other uses.",
            f"void {self.name}_run_in({', '.join(memory + self._typed_parameters())})",
            self._call("", inputs, "NULL"),
        )

    def _call(self, memory: str, inputs: list[str], rows: str) -> list[CStatement]:
        """The statements that run all steps, in the arena and the state with this prefix."""
        state = f"(char *){memory}state" if self.plan.state_bytes else "NULL"
        return [
            f"const void *const inputs[] = {braces(*inputs)};",
            f"void *const outputs[] = {braces(*self.plan.outputs)};",
            f"lce_call call = {{(char *){memory}arena, {state}, inputs, outputs, {rows}, {{0}}}};",
            "lce_run(steps, sizeof steps / sizeof *steps, &call);",
        ]

    def _row_taker(self, given: RowInput) -> Iterator[str]:
        """What calls the user's function for a row, with the type that it has."""
        kind = TYPES[given.tensor.dtype]
        fields = "lce_row_source source;", f"void (*row)(void *, int, {kind} *);", "void *context;"
        yield "\n".join(render(block("typedef struct", *fields))) + " row_taker;\n"
        body = (
            "const row_taker *taker = (const row_taker *)(const void *)source;",
            f"taker->row(taker->context, (int)(source->written / source->row), ({kind} *)to);",
        )
        yield from render(
            block("static void take_row(const lce_row_source *source, void *to)", *body)
        )
        yield ""

    def _row_parameters(self, given: RowInput) -> list[str]:
        row = f"void (*row)(void *context, int y, {TYPES[given.tensor.dtype]} *to)"
        return [row, "void *context", *self._typed_parameters()[1:]]

    def _run_rows(self, given: RowInput) -> Iterator[str]:
        """It is in the header, so that only a program that calls it has its buffer."""
        head = f"static inline void {self.name}_run_rows({', '.join(self._row_parameters(given))})"
        arguments = ["buffer", "row", "context", *list(self.plan.parameters)[1:]]
        buffer = f"static uint64_t buffer[{aligned(self.plan.row_buffer_bytes) // ALIGNMENT}];"
        yield "// The same with a buffer of its own."
        yield from render(block(head, buffer, f"{self.name}_run_rows_in({', '.join(arguments)});"))
        yield ""

    def _run_rows_in(self, given: RowInput) -> PublicFunction:
        kept, whole = self.plan.row_buffer_bytes, bytes_of(given.tensor)
        source = braces("take_row", "(char *)buffer", whole // given.rows, whole, kept, 0, 0)
        body: list[CStatement] = [f"row_taker taker = {braces(source, 'row', 'context')};"]
        if self.plan.state_bytes:
            body.append(f"if (!has_started) {self.name}_reset();")
        body += self._call("own_", ["buffer", *list(self.plan.inputs)[1:]], "&taker.source")
        return PublicFunction(
            f"Like {self.name}_run, but `row` writes each row of input_0 to the buffer, in order.",
            f"void {self.name}_run_rows_in(void *buffer, {', '.join(self._row_parameters(given))})",
            [*body, f"lce_take_rows(&taker.source, {whole});"],
        )

    def _reset(self) -> PublicFunction:
        return PublicFunction(
            "Forgets all earlier calls.",
            f"void {self.name}_reset(void)",
            [f"{self.name}_reset_in(own_state);", "has_started = true;"],
        )

    def _reset_in(self) -> PublicFunction:
        body: list[CStatement] = []
        for i, (tensor, offset) in enumerate(self.plan.state_offsets.items()):
            place = f"(char *)state + {offset}"
            content = np.frombuffer(self.plan.program.state[tensor].tobytes(), np.uint8)
            if np.ptp(content):
                body.append(wrapped(f"static const uint8_t first{i}[] = {elements(content)};"))
                body.append(f"memcpy({place}, first{i}, {bytes_of(tensor)});")
            else:
                body.append(f"memset({place}, {content[0]}, {bytes_of(tensor)});")
        return PublicFunction(
            "The same for the caller's state, which needs that before its first call.",
            f"void {self.name}_reset_in(void *state)",
            body,
        )

    def _self_test(self, vector: Vector) -> PublicFunction:
        remark = "Runs the model on a stored input, and returns 0 if the outputs are right."
        body: list[CStatement] = list(self._test_arrays(vector))
        run = f"{self.name}_run({', '.join(self.plan.parameters)});"
        if self.plan.state_bytes:
            remark += " It resets the state."
            body += [f"{self.name}_reset();", run, f"{self.name}_reset();"]
        else:
            body.append(run)
        for (name, y), tolerance in zip(self.plan.outputs.items(), vector.tolerances, strict=True):
            is_wrong = _differs(f"{name}[i]", f"right_{name}[i]", y.dtype, tolerance)
            body.append(each("i", y.size, f"if ({is_wrong}) return 1;"))
        body.append("return 0;")
        return PublicFunction(remark, f"int {self.name}_self_test(void)", body)

    def _test_arrays(self, vector: Vector) -> Iterator[str]:
        """The declarations of the self-test's inputs, its right outputs, and its actual outputs."""
        for (name, x), values in zip(self.plan.inputs.items(), vector.inputs, strict=True):
            yield wrapped(f"static const {TYPES[x.dtype]} {name}[] = {elements(values)};")
        for (name, y), values in zip(self.plan.outputs.items(), vector.outputs, strict=True):
            yield wrapped(f"static const {TYPES[y.dtype]} right_{name}[] = {elements(values)};")
        for name, y in self.plan.outputs.items():
            yield f"static {TYPES[y.dtype]} {name}[{y.size}];"


def _differs(got: str, want: str, dtype: str, tolerance: float) -> str:
    """The C condition under which an element is wrong. Where NaN is wanted, anything passes."""
    if dtype == "float32":
        is_close = f"fabsf({got} - {want}) <= {number(tolerance)}"
        return f"{got} != {want} && {want} == {want} && !({is_close})"
    if tolerance >= 1:
        return f"{got} > {want} + {int(tolerance)} || {want} > {got} + {int(tolerance)}"
    return f"{got} != {want}"
