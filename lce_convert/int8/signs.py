"""Keep int8 from changing signs: a small negative value rounds to 0, which counts as +1."""

from collections.abc import Iterator, Mapping

import numpy as np

from lce_convert.common import traits
from lce_convert.common.diagnostics import Code, Log
from lce_convert.common.walks import walk
from lce_convert.flatbuffer import lce, pseudo_ops
from lce_convert.flatbuffer.model import Operator, Subgraph, Tensor
from lce_convert.flatbuffer.weights import by_channel

_KEEP_SIGNS = (*traits.MOVES, "DEQUANTIZE")
_PASS_VALUES_ON = (*_KEEP_SIGNS, *traits.ARITHMETIC, *traits.JOINS)


def signs_in(subgraph: Subgraph) -> list[Operator]:
    return [op for op in subgraph.operators if op.code in (lce.QUANTIZE, pseudo_ops.SIGN)]


def only_binarized(subgraph: Subgraph) -> Iterator[tuple[Operator, Operator, list[Tensor]]]:
    """The signs, each with the op that alone decides it, and the tensors between the two."""
    readers, writers = subgraph.readers(), subgraph.writers()
    for sign in signs_in(subgraph):
        tensor, between = sign.input(0), []
        while tensor in writers and len(readers[tensor]) == 1 and tensor not in subgraph.outputs:
            between.append(tensor)
            if writers[tensor].code not in _KEEP_SIGNS:
                yield sign, writers[tensor], between
                break
            tensor = writers[tensor].input(0)


def has_own_bias(op: Operator) -> bool:
    """Whether a layer has a constant bias, or could be given one."""
    return op.code in traits.PLAIN_LAYERS and all(tensor.is_constant for tensor in op.operands[1:])


def is_shift(op: Operator) -> bool:
    return op.code == "ADD" and op.input(1).is_constant


def limit_bias(op: Operator, largest_input: float) -> float:
    """Cut down the huge bias of a channel that never changes sign, and return the layer's reach."""
    if is_shift(op):
        op.inputs[1] = Tensor.of(op.input(1).array.clip(-1.1 * largest_input, 1.1 * largest_input))
        return largest_input / 4
    rows = np.abs(by_channel(op, op.input(1)))
    reach = 2 * largest_input * rows.sum(axis=1) + np.float32(1e-6)
    bias = op.operands[2].array if op.operands[2:] else np.zeros(len(rows))
    op.inputs[2:] = [Tensor.of(np.clip(bias, -reach, reach).astype(np.float32))]
    return float(reach.max())


def round_down_before_signs(subgraph: Subgraph, log: Log) -> None:
    """Half a step off the bias makes a layer round down. Report the signs that this cannot help."""
    exact, writers = set(), subgraph.writers()
    for sign, op, _ in only_binarized(subgraph):
        bias = op.operands[2] if has_own_bias(op) and op.operands[2:] else None
        is_plain = bias and not op.options.fusedActivationFunction
        if is_plain and bias and bias.quantization and op.output.quantization:
            # Just short of half, so that an exact zero stays +1 however a kernel rounds.
            steps = op.output.quantization.scale[0] / np.array(bias.quantization.scale)
            half_step = np.maximum(np.ceil(steps / 2) - 2, 0)
            lowered = np.clip(bias.array - half_step, -(2**31) + 1, 2**31 - 1).astype(np.int32)
            op.inputs[2] = Tensor.of(lowered, bias.quantization)
            exact.add(sign)
    rounded = 0
    for sign in signs_in(subgraph):
        margin = _coarsest_step(sign.input(0), writers) / 2
        if margin and sign not in exact:
            rounded += 1
            log.note(
                Code.ROUNDED_SIGN,
                f"its input is rounded to int8 before the sign, so values within {margin:.2g} "
                "below the threshold count as +1",
                layer=sign.layer,
            )
    if rounded:
        log.warn(
            f"Rounding to int8 comes before {rounded} of the signs and may flip some; "
            "--explain lists them."
        )


def _coarsest_step(tensor: Tensor, writers: Mapping[Tensor, Operator]) -> float:
    """The largest scale of the int8 tensors whose values reach this one, or 0."""

    def sources(t: Tensor) -> list[Tensor]:
        is_passed_on = not t.quantization and t in writers and writers[t].code in _PASS_VALUES_ON
        return [x for x in writers[t].operands if not x.is_constant] if is_passed_on else []

    return max(
        (t.quantization.scale[0] for t in walk([tensor], sources) if t.quantization), default=0
    )
