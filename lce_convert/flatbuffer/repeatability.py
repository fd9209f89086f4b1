"""Make the second call of a file as right as the first.

LCE's indirect kernel keeps the address that its input had in the first call. The runtime moves
tensors whenever it meets one whose size is known only while running. It never moves a variable.
"""

import numpy as np

from lce_convert.flatbuffer import lce, support
from lce_convert.flatbuffer.emitter import Emitter
from lce_convert.flatbuffer.model import Model, Operator, Subgraph

_SIZED_BY_DATA = (
    "WHILE",
    "IF",
    "WHERE",
    "UNIQUE",
    "SEGMENT_SUM",
    "RANGE",
    "NON_MAX_SUPPRESSION_V5",
    "NON_MAX_SUPPRESSION_V4",
)
# Ops whose other operands decide the size of their result.
_SIZED_BY_OPERANDS = (
    *(
        "RESHAPE",
        "SLICE",
        "STRIDED_SLICE",
        "PAD",
        "PADV2",
        "MIRROR_PAD",
        "TILE",
        "BROADCAST_TO",
        "TRANSPOSE",
    ),
    *(
        "EXPAND_DIMS",
        "RESIZE_BILINEAR",
        "RESIZE_NEAREST_NEIGHBOR",
        "TOPK_V2",
        "SUM",
        "MEAN",
        "REDUCE_MAX",
        "ONE_HOT",
    ),
)
_LSTM_STATES = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (18, 19),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (35, 36, 37, 38),
}


def suits_indirect_kernel(model: Model) -> bool:
    in_loops = any(op.code == lce.CONV for body in support.bodies(model) for op in body.operators)
    return not in_loops and all(conv.input(0).is_variable for _, conv in _at_risk(model))


def unpinnable(model: Model) -> list[Operator]:
    """The convolutions at risk whose input cannot be a variable, because that has a fixed size."""
    return [conv for _, conv in _at_risk(model) if conv.input(0).resizable]


def pin_binary_inputs(model: Model) -> None:
    at_risk = _at_risk(model)
    convs = {conv for _, conv in at_risk}
    for subgraph in {subgraph for subgraph, _ in at_risk}:
        out = Emitter()
        # What these keep lies among the variables, so it must be placed before the first call.
        early = [
            op for op in subgraph.operators if op.code == "DEQUANTIZE" and op.input(0).is_constant
        ]
        for operator in (*early, *(op for op in subgraph.operators if op not in early)):
            if operator in convs:
                # A copy by PAD: the result of a RESHAPE shares its operand's memory.
                out.layer, pinned = operator.layer, operator.input(0).twin()
                pinned.is_variable = True
                operator.inputs[0] = out.op(
                    "PAD", [operator.input(0), np.zeros((4, 2), np.int32)], pinned
                )
            out.operators.append(operator)
        subgraph.operators = out.operators


def reset_lstm_states(model: Model) -> None:
    """A fused LSTM would start each call where the last ended. The Keras layer starts from zero."""
    for subgraph in model.subgraphs:
        out, written = Emitter(), {*subgraph.writers(), *subgraph.inputs}
        for operator in subgraph.operators:
            out.layer = operator.layer
            for state in map(operator.input, _LSTM_STATES.get(operator.code, ())):
                if state not in written and state.dtype == "float32":
                    written.add(state)
                    out.op("ZEROS_LIKE", [np.zeros(state.shape, np.float32)], state)
            out.operators.append(operator)
        subgraph.operators = out.operators


def _at_risk(model: Model) -> list[tuple[Subgraph, Operator]]:
    moving = [
        subgraph for subgraph in model.subgraphs if any(map(_is_sized_late, subgraph.operators))
    ]
    return [
        (subgraph, op) for subgraph in moving for op in subgraph.operators if op.code == lce.CONV
    ]


def _is_sized_late(op: Operator) -> bool:
    if op.code in _SIZED_BY_DATA or (op.is_custom and op.code not in lce.OPS):
        return True
    if op.code in ("FILL", "TRANSPOSE_CONV"):
        return not op.input(0).is_constant
    is_computed = op.code in _SIZED_BY_OPERANDS and not all(t.is_constant for t in op.operands[1:])
    return is_computed or any(tensor.dtype == "string" for tensor in op.outputs)
