"""What lasts from one call to the next. A variable becomes a tensor that is copied to and from."""

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.firmware.fixed_point import zero_of
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor


def lower_variables(model: Model) -> dict[Tensor, Array]:
    """Turn what variables it can into tensors, and return all state with its first values."""
    main = model.subgraphs[0]
    state = {}
    first = _first_values(model)
    main.drop_unread(*{op.code for op in main.operators} - {"ASSIGN_VARIABLE"})
    names = _names(main)
    homes = {name: x.twin() for name, x in first.items() if x.is_constant}
    for place, op in enumerate(main.operators):
        name = names.get(op.input(0)) if op.code in ("READ_VARIABLE", "ASSIGN_VARIABLE") else None
        home = homes.get(name)
        value = [*op.operands, *op.outputs][-1]
        if name and home and (home.size, home.dtype) == (value.size, value.dtype):
            state[home] = first[name].array
            if op.outputs:
                code = "RESHAPE" if _is_read_in_time(main, place, names) else "COPY"
                main.operators[place] = Operator(code, [home], op.outputs, layer=op.layer)
            else:
                main.operators[place] = Operator("COPY", [value], [home], layer=op.layer)
    main.drop_unread("VAR_HANDLE")
    writers = main.writers()
    for x in main.tensors():
        if x.is_variable and x not in writers and x not in main.inputs:
            state[x] = x.array if x.is_constant else np.full(x.shape, zero_of(x), x.dtype)
            x.data = None
    return state


def _first_values(model: Model) -> dict[object, Tensor]:
    """What the model's initializers assign to each variable, by its name."""
    first: dict[object, Tensor] = {}
    calls = [op for op in model.subgraphs[0].operators if op.code == "CALL_ONCE"]
    for initializer in model.called_by(calls):
        names = _names(initializer)
        for op in initializer.operators:
            if op.code == "ASSIGN_VARIABLE":
                first[names.get(op.input(0))] = op.input(1)
    return first


def _names(subgraph: Subgraph) -> dict[Tensor, object]:
    """The name of the variable that each handle stands for."""
    handles = (op for op in subgraph.operators if op.code == "VAR_HANDLE")
    return {op.output: (op.options.container, op.options.sharedName) for op in handles}


def _is_read_in_time(main: Subgraph, place: int, names: dict[Tensor, object]) -> bool:
    """Whether the result of a READ_VARIABLE is only used before that variable changes."""
    read = main.operators[place]
    is_stale = False
    for op in main.operators[place + 1 :]:
        is_stale |= op.code == "ASSIGN_VARIABLE" and names.get(op.input(0)) == names[read.input(0)]
        if read.output in op.operands and (is_stale or op.code in traits.VIEWS):
            return False
    return read.output not in main.outputs
