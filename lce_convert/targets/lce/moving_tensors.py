"""Make the second call of a file as right as the first.

LCE's indirect kernel keeps the address that its input had in the first call. The runtime moves
tensors whenever it meets one whose size is known only while running. It never moves a variable.
"""

import numpy as np

from lce_convert.common.diagnostics import Code, Log
from lce_convert.common.phases import Phase
from lce_convert.flatbuffer import Editor, Model, Operator, Subgraph, edit, lce
from lce_convert.graph import Context
from lce_convert.targets.expansion import unpack
from lce_convert.targets.sizing import is_sized_late
from lce_convert.targets.target import Workaround

_VARYING_SIZE = (
    "an input of varying size beside a loop, a computed shape, tf.slice or top_k breaks LCE's "
    "indirect kernel"
)
_FIX_THE_SIZE = "use --target delegate, or give every binary layer a fixed size"


def suits_indirect_kernel(model: Model) -> bool:
    in_loops = any(op.code == lce.CONV for body in model.bodies() for op in body.operators)
    return not in_loops and all(conv.input(0).is_variable for _, conv in _at_risk(model))


class UnpinnableInputs(Workaround):
    """A variable has a fixed size, so some layers must stay float."""

    name = "unpinnable_inputs"
    phase = Phase.EXPAND

    def finish(self, model: Model, log: Log) -> None:
        if any(conv.input(0).resizable for _, conv in _at_risk(model)):
            for conv in (op for op in model.operators() if op.code == lce.CONV):
                log.note(Code.VARYING_SIZE, _VARYING_SIZE, _FIX_THE_SIZE, layer=conv.layer)
            log.changes.clear()
            unpack(model)


class MovingInputs(Workaround):
    name = "moving_inputs"

    def finish(self, model: Model, context: Context) -> None:
        for subgraph in {subgraph for subgraph, _ in _at_risk(model)}:
            # What these keep lies among the variables, so it must be placed before the first call.
            subgraph.operators.sort(key=lambda op: not _widens_a_constant(op))
        super().finish(model, context)

    @edit(lce.CONV)
    def pin_input(self, at: Editor, conv: Operator) -> None:
        x, y = conv.input(0), conv.input(0).twin()
        if not at.once(_moves_tensors):
            return
        if x.resizable:  # a SLICE has no memory until it runs, so the indirect kernel refuses it
            conv.inputs[0] = at.op("SLICE", [x, np.zeros(4, np.int32), np.full(4, -1, np.int32)], y)
        else:  # a copy by PAD, since the result of a RESHAPE shares its operand's memory
            conv.inputs[0], y.is_variable = at.op("PAD", [x, np.zeros((4, 2), np.int32)], y), True


def _widens_a_constant(op: Operator) -> bool:
    return op.code == "DEQUANTIZE" and op.input(0).is_constant


def _moves_tensors(at: Editor) -> bool:
    return any(map(is_sized_late, at.subgraph.operators))


def _at_risk(model: Model) -> list[tuple[Subgraph, Operator]]:
    moving = (graph for graph in model.subgraphs if _moves_tensors(Editor(model, graph)))
    return [(graph, op) for graph in moving for op in graph.operators if op.code == lce.CONV]
