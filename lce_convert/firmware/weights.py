"""Find the codes behind a file's decoders, so that C can read the weights as they are stored."""

from dataclasses import dataclass, replace

import numpy as np

from lce_convert.common.arrays import Array, unpack_fields
from lce_convert.flatbuffer import Model, Operator, Tensor
from lce_convert.flatbuffer.model import BITS
from lce_convert.flatbuffer.quantization import Kind, codes_of, kind_of, real_values, scale_and_zero


@dataclass(frozen=True)
class Coded:
    """`values[codes] * scale`, or `codes * scale`."""

    codes: Array
    scale: Array | None = None  # which broadcasts to the codes
    values: Array | None = None  # a row for all channels, or for each
    bits: int = 8
    axis: int = 0  # of the channels that have values of their own

    def goes_by(self, axis: int) -> bool:
        """Whether values and scales vary along this axis alone, as the kernels need them to."""
        sizes = () if self.scale is None else self.scale.shape[::-1]
        varying = {self.codes.ndim - 1 - i for i, size in enumerate(sizes) if size > 1}
        varying |= {self.axis} if self.values is not None and len(self.values) > 1 else set()
        return varying <= {axis} and (self.codes.ndim > 1 or not varying)

    def real(self) -> Array:
        numbers = self.codes
        if self.values is not None:
            rows = np.arange(len(self.values)).reshape(-1, *[1] * (numbers.ndim - 1 - self.axis))
            numbers = self.values[rows, numbers]
        return np.asarray(numbers * (1 if self.scale is None else self.scale), np.float32)


def as_coded(tensor: Tensor) -> Coded:
    """Of a constant whose kind is known. What the kernels cannot read becomes floats."""
    (scale, zero), kind = scale_and_zero(tensor), kind_of(tensor)
    if kind is Kind.PLAIN and tensor.dtype not in BITS:
        return Coded(tensor.array)
    if kind is Kind.BLOCKWISE or zero.any() or tensor.dtype not in ("int8", *BITS):
        return Coded(real_values(tensor))
    if bits := BITS.get(tensor.dtype):
        values = np.arange(1 << bits) - (1 << bits - 1)
        return Coded((codes_of(tensor) - values[0]).astype(np.uint8), scale, values[None], bits)
    return Coded(tensor.array, scale)


def take_decoders(model: Model) -> dict[Tensor, Coded]:
    """The ops that decode weights are removed from the model."""
    writers = {t: op for subgraph in model.subgraphs for t, op in subgraph.writers().items()}
    kept = {
        _variable(op, writers): op.input(1)
        for subgraph in model.called_by(op for op in model.operators() if op.code == "CALL_ONCE")
        for op in subgraph.operators
        if op.code == "ASSIGN_VARIABLE"
    }
    main, found = model.subgraphs[0], {}
    for op in reversed(main.operators):
        is_read = op.code == "READ_VARIABLE" and _variable(op, writers) in kept
        decoder = writers.get(kept[_variable(op, writers)]) if is_read else op
        if decoder and (coded := _palette(decoder, writers) or _widened(decoder)):
            found[op.output] = coded
    main.operators = [op for op in main.operators if found.keys().isdisjoint(op.outputs)]
    main.drop_unread(*{op.code for op in main.operators} - {"ASSIGN_VARIABLE"})
    for tensor, coded in list(found.items()):
        if coded.codes.dtype.kind == "f":
            tensor.set_array(found.pop(tensor).codes)
    return found


def _variable(op: Operator, writers: dict[Tensor, Operator]) -> str:
    return str(writers[op.input(0)].options.sharedName)


def _widened(op: Operator) -> Coded | None:
    if op.code != "DEQUANTIZE" or not (x := op.input(0)).is_constant or kind_of(x) is Kind.UNKNOWN:
        return None
    return as_coded(x) if x.is_matrix and x.dtype != "float16" else Coded(real_values(x))


def _palette(op: Operator, writers: dict[Tensor, Operator]) -> Coded | None:
    """The inverse of what `palette_storage` writes."""
    if op.code == "MUL" and op.input(0) in writers and op.input(1).is_constant:
        inner = _palette(writers[op.input(0)], writers)
        is_open = inner and inner.scale is None and not op.options.fusedActivationFunction
        return replace(inner, scale=op.input(1).array) if inner and is_open else None
    if op.code != "GATHER" or not op.input(0).is_constant:
        return None
    chain, tensor = {}, op.input(1)
    while earlier := writers.get(tensor):
        chain[earlier.code], tensor = earlier, earlier.operands[0] if earlier.operands else tensor
        if not earlier.operands:
            return None
    if "FLOOR_MOD" not in chain or not tensor.is_constant:
        return None
    bits = int(chain["FLOOR_MOD"].input(1).array).bit_length() - 1
    codes = unpack_fields(tensor.array, bits, op.output.size).reshape(op.output.shape)
    starts = chain["ADD"].input(1).array if "ADD" in chain else np.zeros(1)
    scale = scale_and_zero(op.output)[0] if op.output.quantization else None
    values = op.input(0).array.reshape(starts.size, -1)
    return Coded(codes, scale, values, bits, int(np.argmax(starts.shape)))
