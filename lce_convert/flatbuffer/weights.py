"""Find the weights in a file."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array, two_levels
from lce_convert.flatbuffer.encoding import Encoding
from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.flatbuffer.model import Model, Operator, Tensor


@dataclass(eq=False)
class Weight:
    """A constant matrix. Several signatures or loop bodies may each have a tensor for it."""

    uses: list[tuple[Operator, Tensor]] = field(default_factory=list)
    source_bytes: int = 0  # which it takes if it is left as the source has stored it

    @property
    def nbytes(self) -> int:
        return self.source_bytes or self.tensor.nbytes

    @property
    def tensor(self) -> Tensor:
        return self.uses[0][1]

    @property
    def tensors(self) -> list[Tensor]:
        return list(dict.fromkeys(tensor for _, tensor in self.uses))

    @property
    def layer(self) -> str:
        return self.uses[0][0].layer

    @property
    def channel_axis(self) -> int:
        return channel_axis(*self.uses[0])

    @property
    def is_kernel(self) -> bool:
        """A table that is also a kernel is needed whole in any case."""
        readers = {op.code for op, _ in self.uses}
        return (readers - {"GATHER"} or readers) <= traits.WEIGHTED | traits.RECURRENT

    @property
    def is_table(self) -> bool:
        """Whether its rows are only looked up. One with a single column holds a table's scales."""
        are_lookups = all(
            op.code == "EMBEDDING_LOOKUP"
            or (op.code == "GATHER" and not (op.options.axis or op.input(1).is_constant))
            for op, _ in self.uses
        ) and not any(getattr(op.options, "batchDims", 0) for op, _ in self.uses)
        return are_lookups and self.tensor.dtype == "float32" and self.tensor.shape[-1] > 1

    def by_channel(self) -> Array:
        return by_channel(self.uses[0][0], self.tensor)

    def find_encodings(self) -> list[Encoding]:
        """The encodings that give its values, the smallest first."""
        scheme = Scheme.WITHOUT_BLOCKS if self.channel_axis else Scheme.ANY
        return [self.laid_out(each) for each in find_encodings(self.by_channel(), scheme)]

    def laid_out(self, rows: Encoding) -> Encoding:
        """An encoding of `by_channel`, in the weight's own shape."""
        return rows.laid_out(self.tensor.shape, self.channel_axis)


def channel_axis(op: Operator, kernel: Tensor) -> int:
    is_transposed = op.code == "CONV_3D_TRANSPOSE" or getattr(op.options, "adjY", False)
    return len(kernel.shape) - 1 - is_transposed if op.code in traits.UNITS_LAST else 0


def by_channel(op: Operator, kernel: Tensor) -> Array:
    """A kernel as a matrix with a row for each channel."""
    array = kernel.encoding.real() if kernel.encoding and not kernel.is_constant else kernel.array
    moved = np.moveaxis(array, channel_axis(op, kernel), 0)
    return moved.reshape(len(moved), -1)


def find_weights(model: Model, dtypes: tuple[str, ...] = ("float32",)) -> list[Weight]:
    once = model.called_by(op for op in model.operators() if op.code == "CALL_ONCE")
    weights: dict[object, Weight] = defaultdict(Weight)
    for subgraph in (subgraph for subgraph in model.subgraphs if subgraph not in once):
        encoded = (op for op in subgraph.operators if any(y.encoding for y in op.outputs))
        decoders = subgraph.upstream(encoded)
        for operator in (op for op in subgraph.operators if not (op.is_custom or op in decoders)):
            for t in dict.fromkeys(operator.operands):
                if t.is_matrix and t.dtype in dtypes and t.size and not t.is_variable:
                    weight = weights[digest := t.digest, t.shape, t.dtype, t.quantization]
                    weight.uses.append((operator, t))
                    weight.source_bytes = model.source_bytes.get(digest, 0)
    return list(weights.values())


def has_binary_kernel(op: Operator) -> bool:
    """Whether an op has a float kernel with two values in each channel."""
    kernels = (
        t
        for t in op.operands
        if (t.is_matrix or (t.encoding and t.encoding.bits == 1)) and t.dtype == "float32"
    )
    return op.code in traits.WEIGHTED and any(two_levels(by_channel(op, t)) for t in kernels)
