"""What kind of thing an output is, which decides how a loss in it is measured."""

from dataclasses import dataclass
from enum import Enum, auto

from lce_convert.common import traits
from lce_convert.common.walks import walk
from lce_convert.flatbuffer import Operator, Subgraph, Tensor

_KEEP_CLASSES = traits.CASTS | traits.named("""
    DEQUANTIZE QUANTIZE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR AVERAGE_POOL_2D MAX_POOL_2D""")
_PROBABILITIES = ("SOFTMAX", "LOG_SOFTMAX")
_NORMALIZE = ("L2_NORMALIZATION", "RSQRT", "SQRT")
_NARROWEST_EMBEDDING = 16


class Meaning(Enum):
    CLASSES = auto()  # scores or probabilities, of which the largest is the answer
    YES_OR_NO = auto()  # probabilities, each of which is an answer
    EMBEDDINGS = auto()  # vectors along the last axis, of which only the direction counts
    LABELS = auto()  # the numbers of classes, as an argmax gives them
    NUMBERS = auto()


@dataclass(frozen=True)
class OutputKind:
    kind: Meaning
    axis: int = -1  # that of the classes, if it has any or labels say that it does
    is_bounded: bool = False  # whether it ends in an activation whose results share one scale


def kind_of(subgraph: Subgraph, output: Tensor) -> OutputKind:
    writers = subgraph.writers()
    last, axis = _last_computation(writers, output)
    code = last.code if last else ""
    if code in ("ARG_MAX", "ARG_MIN"):
        return OutputKind(Meaning.LABELS)
    if not (output.dtype == "float32" or output.quantization):
        return OutputKind(Meaning.NUMBERS)
    if code in _PROBABILITIES:
        return OutputKind(Meaning.CLASSES, axis, is_bounded=code == "SOFTMAX")
    if code in ("LOGISTIC", "TANH"):
        return OutputKind(Meaning.YES_OR_NO if code == "LOGISTIC" else Meaning.NUMBERS, axis, True)
    is_wide = output.shape[-1:] >= (_NARROWEST_EMBEDDING,) and len(output.shape) <= 3
    if is_wide and _is_normalized(writers, output):
        return OutputKind(Meaning.EMBEDDINGS)
    long_axes = [i for i, size in enumerate(output.dims) if size != 1 and (i or size)]
    long_axes = [i for i in long_axes if i or len(output.shape) == 1]
    if len(long_axes) == 1:
        return OutputKind(Meaning.CLASSES, long_axes[0] - len(output.shape))
    return OutputKind(Meaning.NUMBERS, axis)


def _last_computation(writers: dict[Tensor, Operator], y: Tensor) -> tuple[Operator | None, int]:
    """The last op that does more than move values, and the output's axis that is its last one."""
    moves = []
    while (op := writers.get(y)) and op.code in _KEEP_CLASSES | traits.LAYOUTS:
        moves.append(op)
        y = op.input(0)
    axis = -1
    for move in reversed(moves):
        shape = move.output.shape
        if move.code == "TRANSPOSE" and move.input(1).is_constant:
            order = (move.input(1).array % len(shape)).tolist()
            axis = order.index(axis % len(shape)) - len(shape)
        elif move.code in traits.RESHAPES and move.input(0).shape:
            size = move.input(0).shape[axis]
            alike = [i - len(shape) for i, own in enumerate(shape) if own == size]
            axis = axis if axis in alike else next(reversed(alike), -1)
    return op, axis


def _is_normalized(writers: dict[Tensor, Operator], output: Tensor) -> bool:
    """Whether a norm lies between the output and the last layers with weights."""

    def earlier(op: Operator) -> list[Operator]:
        is_a_layer = op.code in traits.WEIGHTED | traits.RECURRENT or op.is_custom
        return [] if is_a_layer else [writers[x] for x in op.operands if x in writers]

    return output in writers and any(
        op.code in _NORMALIZE for op in walk([writers[output]], earlier)
    )
