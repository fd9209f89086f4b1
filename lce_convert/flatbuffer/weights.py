"""Find the weights in a file."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field

from lce_convert.arrays import Array
from lce_convert.flatbuffer.model import Model, Operator, Subgraph, Tensor, subgraph_references

KERNEL_OPS = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE"),
    *("FULLY_CONNECTED", "BATCH_MATMUL"),
)
_CHANNELS_LAST = ("DEPTHWISE_CONV_2D", "CONV_3D", "BATCH_MATMUL")


@dataclass
class Weight:
    """One constant matrix. Several signatures or loop bodies may each have a tensor for it."""

    uses: list[tuple[Subgraph, Operator, Tensor]] = field(default_factory=list)

    @property
    def tensor(self) -> Tensor:
        return self.uses[0][2]

    @property
    def layer(self) -> str:
        return self.uses[0][1].layer

    @property
    def channel_axis(self) -> int:
        return len(self.tensor.shape) - 1 if self.uses[0][1].code in _CHANNELS_LAST else 0

    def by_channel(self) -> Array:
        """As a matrix with a row a channel."""
        array = self.tensor.array
        return (
            array.reshape(-1, array.shape[-1]).T
            if self.channel_axis
            else array.reshape(len(array), -1)
        )


def find_weights(model: Model, dtypes: tuple[str, ...] = ("float32",)) -> list[Weight]:
    once = {
        i
        for op in model.operators()
        if op.code == "CALL_ONCE"
        for i in subgraph_references(op).values()
    }
    weights: dict[object, Weight] = defaultdict(Weight)
    for index, subgraph in enumerate(model.subgraphs):
        for operator in () if index in once else subgraph.operators:
            for tensor in dict.fromkeys(operator.operands):
                is_matrix = (
                    len(tensor.shape) > 1
                    and tensor.dtype in dtypes
                    and "sparsity" not in tensor.extras
                )
                if (
                    tensor.data is not None
                    and is_matrix
                    and not operator.is_custom
                    and not tensor.is_variable
                ):
                    key = (
                        hashlib.blake2b(tensor.data.data).digest(),
                        tensor.shape,
                        tensor.dtype,
                        tensor.quantization,
                    )
                    weights[key].uses.append((subgraph, operator, tensor))
    return list(weights.values())


def compute_before_use(model: Model, makers: dict[Tensor, list[Operator]]) -> None:
    """Each of these constants is now written by the given ops, just before its first reader."""
    for tensor in makers:
        tensor.data = None
    waiting = dict(makers)
    for subgraph in model.subgraphs:
        operators = []
        for operator in subgraph.operators:
            for tensor in operator.operands:
                operators += waiting.pop(tensor, [])
            operators.append(operator)
        subgraph.operators = operators
