"""A WHILE as steps that jump. Its variables lie in the tensors of its results.

enter:   copy the first values to the variables
test:    the condition's steps
leave:   unless it holds, jump past `repeat`
         the body's steps
repeat:  copy the next values to the variables, and jump to `test`
"""

import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace

import numpy as np

from lce_convert.common import traits
from lce_convert.common.walks import walk
from lce_convert.firmware.moves import sliced
from lce_convert.firmware.program import Program, ProgramStep, Read, UnsupportedFormError, bytes_of
from lce_convert.firmware.updates import UPDATE, UPDATE_IN_PLACE
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor

Write = Callable[[Subgraph], None]


def write_loop(
    program: Program, model: Model, op: Operator, used: Container[Tensor], write: Write
) -> None:
    """Add the steps of a loop. `used` has those of its results that something reads."""
    condition = model.subgraphs[op.options.condSubgraphIndex]
    body = model.subgraphs[op.options.bodySubgraphIndex]
    needed = _needed_places(condition, body, [i for i, y in enumerate(op.outputs) if y in used])
    changing = [i for i in needed if body.outputs[i] is not body.inputs[i]]
    given = [op.outputs[i] if i in changing else x for i, x in enumerate(op.operands)]
    variables = [op.outputs[i] for i in changing]
    test = _called(program, condition, given, [0], op.layer)
    turn = _called(program, body, given, changing, op.layer)
    firsts = [op.input(i) for i in changing]
    _check_sizes(test, turn, firsts, variables)
    _update_in_place(turn, variables)

    _enter(program, Operator(op.code, [*_decoded(firsts, op, write)], variables, layer=op.layer))
    start = len(program.steps)
    write(test)
    leave = _jump(program, op)
    goes_on, middle = program.whole(test.outputs[0]), len(program.steps) - 1
    write(turn)
    repeat = _repeat(program, op, variables, turn.outputs, write)
    _keep_alive(program, program.steps[start:])
    leave.body.append(f"return {goes_on}[0] ? 1 : {len(program.steps) - middle};")
    repeat.body.append(f"return {start - len(program.steps) + 1};")

    for x, y in zip(given, op.outputs, strict=True):
        if y in used and y is not x:
            _write_one(write, Operator("RESHAPE", [x], [y], layer=op.layer))


def _needed_places(condition: Subgraph, body: Subgraph, results: list[int]) -> list[int]:
    """The places of the operands that the condition or these results depend on."""

    def read_for(subgraph: Subgraph, places: list[int]) -> list[int]:
        outputs = [subgraph.outputs[i] for i in places]
        read = {*outputs, *(x for op in _computing(subgraph, outputs) for x in op.operands)}
        return [i for i, x in enumerate(subgraph.inputs) if x in read]

    roots = [*results, *read_for(condition, [0]), *read_for(body, [])]
    return sorted(walk(roots, lambda place: read_for(body, [place])))


def _computing(subgraph: Subgraph, outputs: Iterable[Tensor]) -> list[Operator]:
    """The ops that these tensors need, and those that run for their effect."""
    writers = subgraph.writers()
    effects = (op for op in subgraph.operators if not op.outputs)
    needed = subgraph.upstream([*effects, *(writers[y] for y in outputs if y in writers)])
    return [op for op in subgraph.operators if op in needed]


def _called(
    program: Program, subgraph: Subgraph, given: list[Tensor], places: list[int], layer: str
) -> Subgraph:
    """A copy of a subgraph that reads these tensors, and has only the outputs at these places."""
    outputs = [subgraph.outputs[i] for i in places]
    operators = _computing(subgraph, outputs)
    own = {y: replace(y) for op in operators for y in op.outputs}
    program.packed |= {twin for y, twin in own.items() if y in program.packed}
    own |= dict(zip(subgraph.inputs, given, strict=True))
    copies = [
        replace(
            op,
            inputs=[x and own.get(x, x) for x in op.inputs],
            outputs=[own[y] for y in op.outputs],
            layer=op.layer or layer,
        )
        for op in operators
    ]
    return Subgraph(subgraph.name, given, [own.get(y, y) for y in outputs], copies)


def _check_sizes(
    test: Subgraph, turn: Subgraph, firsts: list[Tensor], variables: list[Tensor]
) -> None:
    values = zip(firsts, variables, turn.outputs, strict=True)
    are_alike = all(len({(x.size, x.dtype, x.quantization) for x in own}) == 1 for own in values)
    if not are_alike or not all(map(_has_its_stated_sizes, [*test.operators, *turn.operators])):
        raise UnsupportedFormError("with tensors whose sizes may change")


def _has_its_stated_sizes(op: Operator) -> bool:
    """Whether each size that MLIR left open in its results is 1, given that for its operands."""
    if op.code == "WHILE" or not any(y.resizable for y in op.outputs):
        return True
    if op.code in traits.ELEMENTWISE | traits.CASTS:
        size = math.prod(np.broadcast_shapes(*(x.shape for x in op.operands)))
    elif op.code in traits.JOINS:
        size = sum(x.size for x in op.operands)
    elif op.code in traits.LAYOUTS | traits.SPLITS | {UPDATE}:
        size = op.input(1 if op.code == "SPLIT" else 0).size
    elif op.code in traits.SLICES and all(x.is_constant for x in op.operands[1:]):
        size = sliced(op, np.empty(op.input(0).shape, bool)).size
    elif op.code == "FULLY_CONNECTED":
        units, depth = op.input(1).shape
        size = op.input(0).size // depth * units
    else:
        return False
    return size == sum(y.size for y in op.outputs)


def _update_in_place(turn: Subgraph, variables: list[Tensor]) -> None:
    """Have a round write one step of a history, and not copy all the others."""
    readers = turn.readers()
    for x, y in zip(variables, turn.outputs, strict=True):
        if len(readers[x]) == 1 and x not in turn.outputs:
            (op,) = readers[x]
            if op.code == UPDATE and op.outputs == [y] and x not in op.inputs[1:]:
                op.code = UPDATE_IN_PLACE


def _enter(program: Program, op: Operator) -> None:
    step = program.step(op)
    step.stands_alone = True
    step.body.append("(void)call;")
    for x, y in zip(op.operands, op.outputs, strict=True):
        if x.data is not None and not x.data.any():
            step.body.append(f"memset({program.name(y)}, 0, {bytes_of(y)});")
        else:
            step.body.append(f"memcpy({program.name(y)}, {program.whole(x)}, {bytes_of(y)});")


def _repeat(
    program: Program, op: Operator, variables: list[Tensor], values: list[Tensor], write: Write
) -> ProgramStep:
    moves = []
    for x, y in zip(_decoded(values, op, write), variables, strict=True):
        if program.root(x) is not y:
            # Another variable may be overwritten before it is read.
            moves.append((_copy_of(x, op, write) if program.root(x) in variables else x, y))
    step = _jump(program, op)
    for x, y in moves:
        step.body.append(f"memcpy({program.whole(y)}, {program.whole(x)}, {bytes_of(y)});")
    return step


def _jump(program: Program, op: Operator) -> ProgramStep:
    step = program.step(Operator(op.code, [], [], layer=op.layer))
    step.stands_alone = step.jumps = True
    step.body.append("(void)call;")
    return step


def _keep_alive(program: Program, steps: Sequence[ProgramStep]) -> None:
    """Have the last of these steps read all that they take from earlier ones."""
    own = {y for step in steps for y in step.op.outputs}
    taken = dict.fromkeys(read.tensor for step in steps for read in step.reads)
    steps[-1].reads += [Read(x) for x in taken if x not in own]


def _decoded(tensors: list[Tensor], loop: Operator, write: Write) -> list[Tensor]:
    return [_copy_of(x, loop, write) if x.encoding else x for x in tensors]


def _copy_of(x: Tensor, loop: Operator, write: Write) -> Tensor:
    y = replace(x.twin(), quantization=x.quantization)
    _write_one(write, Operator("COPY", [x], [y], layer=loop.layer))
    return y


def _write_one(write: Write, op: Operator) -> None:
    write(Subgraph("", [], op.outputs, [op]))
