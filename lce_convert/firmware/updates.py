"""DYNAMIC_UPDATE_SLICE, with which a loop collects the result of each round."""

import math
from collections.abc import Iterator
from dataclasses import replace

from lce_convert.firmware.program import Program, UnsupportedFormError, bytes_of
from lce_convert.firmware.syntax import each
from lce_convert.flatbuffer import Editor, Operator, Tensor, edit

UPDATE, UPDATE_IN_PLACE = "DYNAMIC_UPDATE_SLICE", "DYNAMIC_UPDATE_SLICE in place"


def on_a_copy(op: Operator) -> Iterator[Operator]:
    own = replace(op.output)
    yield Operator("COPY", op.inputs[:1], [own], layer=op.layer)
    yield replace(op, code=UPDATE_IN_PLACE, inputs=[own, *op.inputs[1:]])


def update_in_place(program: Program, op: Operator) -> None:
    """Write the step. As on LiteRT, a start that is out of range moves to the nearest place."""
    whole, part, corner = op.operands
    sizes = enumerate(zip(whole.shape, part.shape, strict=True))
    axis, *others = [axis for axis, (n, m) in sizes if n != m] or [0]
    if others or not whole.shape or whole.quantization != part.quantization:
        raise UnsupportedFormError("along several axes, or between different scales")
    program.views[op.output] = program.root(whole)
    step = program.step(replace(op, outputs=[]))
    step.stands_alone = True
    count, last = math.prod(whole.shape[:axis]), whole.shape[axis] - part.shape[axis]
    line, run = math.prod(whole.shape[axis + 1 :]), part.size // count
    target = f"{program.whole(whole)} + i * {whole.size // count} + start * {line}"
    source = f"{program.whole(part)} + i * {run}"
    step.body += [
        f"const int64_t given = {program.whole(corner)}[{axis}];",
        f"const size_t start = given < 0 ? 0 : given > {last} ? {last} : (size_t)given;",
        each("i", count, f"memcpy({target}, {source}, {bytes_of(part, run)});"),
    ]


@edit("CONCATENATION")
def find_update(at: Editor, op: Operator) -> None:
    """Recognize how MLIR sets an element of a list, since its slices have no fixed sizes.

    Before: CONCATENATION(x[:i], element, x[i + 1:])
    After:  DYNAMIC_UPDATE_SLICE(x, element, [i, ...])
    """
    if len(op.operands) != 3 or op.options.axis or op.options.fusedActivationFunction:
        return
    head, element, tail = at.writers.get(op.input(0)), op.input(1), at.writers.get(op.input(2))
    if not (head and tail and head.code == tail.code == "SLICE" and element.shape[0] == 1):
        return
    (x, zeros, ends), (same, starts, rest) = head.operands, tail.operands
    index, following = _only_first(at, ends, others=-1), _only_first(at, starts, others=0)
    if not (x is same and _is_all(zeros, 0) and _is_all(rest, -1) and index and following):
        return
    step = at.writers.get(following)
    if step and step.code == "ADD" and step.input(0) is index and _is_all(step.input(1), 1):
        op.output.shape, op.output.resizable = x.shape, x.resizable
        at.op(UPDATE, [x, element, ends], op.output)


def _only_first(at: Editor, vector: Tensor, others: int) -> Tensor | None:
    """The computed number with which a vector starts, if all its others are this constant."""
    join = at.writers.get(vector)
    if not join or join.code != "CONCATENATION":
        return None
    first = at.writers.get(join.input(0))
    is_so = join.input(0).size == 1 and all(_is_all(x, others) for x in join.operands[1:])
    return first.input(0) if first and first.code == "RESHAPE" and is_so else None


def _is_all(x: Tensor, value: int) -> bool:
    return x.is_constant and bool((x.array == value).all())
