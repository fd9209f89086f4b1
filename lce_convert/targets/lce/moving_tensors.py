"""Make the second call of a file as right as the first.

LCE's indirect kernel keeps the address that its input had in the first call. The runtime moves
tensors whenever it meets one whose size is known only while running. It never moves a variable.
"""

from dataclasses import replace

import numpy as np

from lce_convert.common.diagnostics import Code, Log
from lce_convert.flatbuffer import Emitter, Model, Operator, Subgraph, Tensor, lce
from lce_convert.targets.expansion import expand_binary_ops
from lce_convert.targets.sizing import is_sized_late
from lce_convert.targets.target import Fault

_VARYING_SIZE = (
    "an input of varying size beside a loop, a computed shape, tf.slice or top_k breaks LCE's "
    "indirect kernel"
)
_FIX_THE_SIZE = "use --target delegate, or give every binary layer a fixed size"


def suits_indirect_kernel(model: Model) -> bool:
    in_loops = any(op.code == lce.CONV for body in model.bodies() for op in body.operators)
    return not in_loops and all(conv.input(0).is_variable for _, conv in _at_risk(model))


class UnpinnableInputs(Fault):
    """A variable has a fixed size, so some layers must stay float."""

    name = "unpinnable_inputs"
    is_early = True

    def finish(self, model: Model, log: Log) -> None:
        if any(conv.input(0).resizable for _, conv in _at_risk(model)):
            for conv in (op for op in model.operators() if op.code == lce.CONV):
                log.note(Code.VARYING_SIZE, _VARYING_SIZE, _FIX_THE_SIZE, layer=conv.layer)
            log.changes.clear()
            expand_binary_ops(model)


class MovingInputs(Fault):
    name = "moving_inputs"

    def finish(self, model: Model, log: Log) -> None:
        at_risk = _at_risk(model)
        convs = {conv for _, conv in at_risk}
        for subgraph in {subgraph for subgraph, _ in at_risk}:
            out = Emitter()
            # What these keep lies among the variables, so it must be placed before the first call.
            widenings = (op for op in subgraph.operators if op.code == "DEQUANTIZE")
            early = [op for op in widenings if op.input(0).is_constant]
            for operator in (*early, *(op for op in subgraph.operators if op not in early)):
                if operator in convs:
                    out.layer = operator.layer
                    operator.inputs[0] = _guarded(out, operator.input(0))
                out.operators.append(operator)
            subgraph.operators = out.operators


def _guarded(out: Emitter, x: Tensor) -> Tensor:
    if x.resizable:  # this has no memory until it is computed, so the indirect kernel refuses it
        return out.op("SLICE", [x, np.zeros(4, np.int32), np.full(4, -1, np.int32)], x.twin())
    # A copy by PAD: the result of a RESHAPE shares its operand's memory.
    return out.op("PAD", [x, np.zeros((4, 2), np.int32)], replace(x.twin(), is_variable=True))


def _at_risk(model: Model) -> list[tuple[Subgraph, Operator]]:
    moving = [
        subgraph for subgraph in model.subgraphs if any(map(is_sized_late, subgraph.operators))
    ]
    return [
        (subgraph, op) for subgraph in moving for op in subgraph.operators if op.code == lce.CONV
    ]
