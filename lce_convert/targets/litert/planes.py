"""Add the planes of a kernel up again, since an integer kernel holds all their levels at once.

Before: LceBconv2d(x, high bits) + LceBconv2d(x, low bits)
After:  LceBconv2d(x), which stands for a kernel of small whole numbers
"""

from collections import defaultdict

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor, lce
from lce_convert.flatbuffer.integers import exact_codes
from lce_convert.targets.expansion import signs_of

Kernel = tuple[Array, Array, Array]  # codes, and the scale and the bias of each channel


def merge_planes(model: Model, subgraph: Subgraph) -> dict[Operator, Kernel]:
    """Of the convolutions of one input that are only added up, one takes all their kernels."""
    readers, groups = subgraph.readers(), defaultdict(list)

    def total_of(op: Operator) -> Operator:
        later = readers[op.output] if op.output not in subgraph.outputs else []
        is_added = [r.code for r in later] == ["ADD"] and len({*later[0].operands}) == 2
        return total_of(later[0]) if is_added and not _activation_of(op) else op

    for op in subgraph.operators:
        if op.code == lce.CONV and op.output.dtype == "float32":
            key = total_of(op), op.input(0), op.input(1).shape, op.custom_options, op.layer
            groups[key].append(op)
    merged = {group[0]: kernel for group in groups.values() if (kernel := _sum_of(group))}
    _leave_out(
        model, subgraph, {op.output for g in groups.values() if g[0] in merged for op in g[1:]}
    )
    return merged


def _leave_out(model: Model, subgraph: Subgraph, gone: set[Tensor]) -> None:
    """These terms of sums."""
    kept = []
    for op in subgraph.operators:
        left = [x for x in op.operands if x not in gone]
        if op.outputs and (op.output in gone or (op.operands and not left)):
            gone.add(op.output)
        elif left == op.operands:
            kept.append(op)
        elif _activation_of(op) or op.output in subgraph.outputs:
            op.inputs = [*left, Tensor.of(np.zeros((), np.float32))]
            kept.append(op)
        else:
            model.substitute(subgraph, {op.output: left[0]})
    subgraph.operators = kept


def _sum_of(planes: list[Operator]) -> Kernel | None:
    if len(planes) < 2:
        return None
    kernel = np.sum([signs_of(op) * op.input(2).array.reshape(-1, 1, 1, 1) for op in planes], 0)
    found = exact_codes(kernel.reshape(len(kernel), -1))
    bias = np.sum([op.input(3).array for op in planes], 0)
    return found and (found[0].reshape(kernel.shape), found[1], bias)


def _activation_of(op: Operator) -> int:
    given = lce.options(op)["fused_activation_function"] if op.code == lce.CONV else None
    return int(op.options.fusedActivationFunction if given is None else given)
