"""The step that copies parts of tensors into a result, line by line where their lines go along."""

from typing import NamedTuple

from lce_convert.common.arrays import Array
from lce_convert.firmware.program import Program, bytes_of
from lce_convert.firmware.syntax import CStatement, braces, each, each_row
from lce_convert.firmware.windows import Axis
from lce_convert.flatbuffer import Operator, Tensor

_SHORTEST_LINE, _FEWEST_LINES = 16, 4  # bytes and lines, below which one call copies everything


class View(NamedTuple):
    """Where some elements of a tensor lie, in bytes. It has no axis of one element."""

    start: int
    counts: tuple[int, ...]
    strides: tuple[int, ...]
    element: int

    @classmethod
    def of(cls, view: Array, whole: Array) -> "View":
        axes = [axis for axis, count in enumerate(view.shape) if count != 1]
        counts, strides = (tuple(each[i] for i in axes) for each in (view.shape, view.strides))
        return cls(view.ctypes.data - whole.ctypes.data, counts, strides, view.itemsize)

    @property
    def line(self) -> int:
        return self.strides[0]

    @property
    def first_line(self) -> int:
        return self.start // self.line

    @property
    def within_a_line(self) -> "View":
        return View(self.start % self.line, self.counts[1:], self.strides[1:], self.element)

    def goes_by_lines_of(self, tensor: Tensor) -> bool:
        """Whether its first axis steps through the tensor's lines, and the others stay in one."""
        if not self.counts or self.line < _SHORTEST_LINE or bytes_of(tensor) % self.line:
            return False
        start, counts, strides, _ = self.within_a_line
        reaches = [(count - 1) * stride for count, stride in zip(counts, strides, strict=True)]
        lowest, highest = sum(n for n in reaches if n < 0), sum(n for n in reaches if n > 0)
        return start + lowest >= 0 and start + highest < self.line


class Part(NamedTuple):
    tensor: Tensor
    source: View
    target: View


def write_copy(program: Program, op: Operator, parts: list[Part], fill: str | None) -> None:
    """Write the step. What no part covers gets the `fill`."""
    if _go_by_lines(parts, op.output):
        return _by_lines(program, op, parts, fill)
    step, y = program.step(op, "copy.h"), program.name(op.output)
    if fill:
        step.body.append(each("i", op.output.size, f"{y}[i] = {fill};"))
    step.body += [
        _call(program, source, target, program.whole(x), y) for x, source, target in parts
    ]
    return None


def _go_by_lines(parts: list[Part], y: Tensor) -> bool:
    if not all(p.source.goes_by_lines_of(p.tensor) and p.target.goes_by_lines_of(y) for p in parts):
        return False
    line, *others = {part.target.line for part in parts}
    return not others and bytes_of(y) // line >= _FEWEST_LINES


def _keeps_its_lines(part: Part, lines: int) -> bool:
    """Whether each line of the result reads the line of the same number."""
    return (part.source.first_line, part.target.first_line, part.target.counts[0]) == (0, 0, lines)


def _by_lines(program: Program, op: Operator, parts: list[Part], fill: str | None) -> None:
    (first, source, target), body = parts[0], list[CStatement]()
    width = target.line // target.element
    step = program.step_by_lines(
        op, "copy.h", width=width, like=first, per=source.line // source.element
    )
    if fill:
        body.append(each("i", width, f"out[i] = {fill};"))
    for part in parts:
        x, source, target = part
        own, is_covered = source.line // source.element, ""
        if _keeps_its_lines(part, step.lines):
            line = f"{program.lines(x, own)} + (row - lines.first) * {own}"
        else:
            before = target.first_line - source.first_line
            rows = Axis(x.size // own, before=before, output=step.lines)
            shifted = f"row - {before}" if before > 0 else f"row + {-before}"
            within = f"{shifted} - {rows.shifted_lines}.first"
            line = f"{program.lines(x, own, rows)} + ({within}) * {own}"
            is_covered = f"if (row - {target.first_line} < {target.counts[0]}) "
        body.append(
            is_covered
            + _call(program, source.within_a_line, target.within_a_line, f"({line})", "out")
        )
    step.body.append(each_row(width, *body))


def _call(program: Program, source: View, target: View, x: str, y: str) -> str:
    """The call that copies one view to another, with contiguous axes merged into one run."""
    spans, run = (
        list(zip(source.counts, source.strides, target.strides, strict=True)),
        source.element,
    )
    while spans and spans[-1][1:] == (run, run):
        run *= spans.pop()[0]
    listed = braces(*(braces(*span) for span in (*spans, (run, 0, 0))))
    table = program.define("lce_span", listed, is_array=True)
    return f"lce_copy({table}, (const char *){x} + {source.start}, (char *){y} + {target.start});"
