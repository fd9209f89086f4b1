"""A .tflite file as objects that point at each other, where the format has indices."""

from __future__ import annotations

import copy
import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from lce_convert.common.arrays import Array, Shape
from lce_convert.common.text import plain
from lce_convert.common.walks import walk
from lce_convert.errors import ModelError
from lce_convert.flatbuffer.encoding import Encoding

BITS = {"int2": 2, "int4": 4}  # the types of which a byte holds several
ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}  # LiteRT ignores any other
_NARROWEST = 1e-30  # of a range, whose steps would otherwise be subnormal
_OLDEST_RUNTIME = "min_runtime_version"


@dataclass(frozen=True)
class Quantization:
    """`real = scale * (stored - zero_point)`, with one scale or one for each slice of `axis`."""

    scale: tuple[float, ...]
    zero_point: tuple[int, ...]
    axis: int = 0

    @classmethod
    def covering(cls, low: float, high: float) -> Quantization:
        """The int8 codes for a range, which is widened to hold zero."""
        low, high = min(low, 0), max(high, 0)
        scale = float(np.float32((high - low) / 255)) if high - low > _NARROWEST else 1 / 255
        return cls((scale,), (round(-128 - low / scale),))

    @classmethod
    def symmetric(cls, scales: Array, axis: int = 0) -> Quantization:
        return cls(tuple(np.ravel(scales).tolist()), (0,) * np.size(scales), axis)

    def along(self, rank: int) -> tuple[Array, Array]:
        """The scale and the zero point, shaped to broadcast to a tensor with so many axes."""
        shape = (-1, *[1] * (rank - 1 - self.axis)) if len(self.scale) > 1 else ()
        zero_point = np.resize(self.zero_point, len(self.scale))
        scale, zero = (np.array(x, np.float32).reshape(shape) for x in (self.scale, zero_point))
        return scale, zero


@dataclass(eq=False)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    name: str = ""
    resizable: tuple[int, ...] = ()  # the axes whose size in `shape` is only a start
    data: Array | None = field(default=None, repr=False)  # bytes
    quantization: Quantization | None = None
    range: tuple[float, float] | None = None  # as another tool has measured it
    is_variable: bool = False
    extras: dict[str, Any] = field(default_factory=dict)  # schema fields that are only carried
    parts: dict[str, Tensor] = field(default_factory=dict)  # its blockwise scales and zero points
    encoding: Encoding | None = None  # of a constant, or of what decoding ops write
    table_bits: int = 0  # of the numbers that a table holds in elements of another type

    @classmethod
    def of(cls, array: Array, quantization: Quantization | None = None) -> Tensor:
        tensor = cls(array.dtype.name, array.shape, quantization=quantization)
        tensor.set_array(array)
        return tensor

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_matrix(self) -> bool:
        """Whether it is a dense constant with several axes, as a kernel or a table is."""
        return self.is_constant and len(self.shape) > 1 and "sparsity" not in self.extras

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """What it takes in the file."""
        return 0 if self.data is None else self.data.size

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.array.data).digest()

    @property
    def dims(self) -> Shape:
        """The shape, with None where it can be resized."""
        return tuple(None if i in self.resizable else n for i, n in enumerate(self.shape))

    @property
    def array(self) -> Array:
        if self.data is None:
            raise ValueError(f"tensor {self.name!r} is not a constant")
        return self.data.view(self.dtype).reshape(self.shape)

    def set_array(self, array: Array) -> None:
        self.dtype, self.shape, self.resizable = array.dtype.name, array.shape, ()
        self.encoding = None
        self.data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)

    def set_encoding(self, encoding: Encoding) -> None:
        """Make it the constant that the encoding stands for."""
        self.set_array(encoding.real())
        self.encoding = encoding

    def stored(self, x: Array) -> Array:
        """Real numbers as this tensor holds them. An array of its own type holds codes already."""
        if not self.quantization or x.dtype == self.dtype or self.dtype.startswith("float"):
            return x
        limits, (scale, zero) = np.iinfo(self.dtype), self.quantization.along(len(self.shape))
        return np.asarray(np.clip(np.rint(x / scale) + zero, limits.min, limits.max), self.dtype)

    def real(self, y: Array) -> Array:
        """The real numbers behind codes that this tensor has held."""
        if not self.quantization or self.dtype.startswith("float"):
            return np.asarray(y)
        scale, zero = self.quantization.along(len(self.shape))
        return np.asarray((y.astype(np.float32) - zero) * scale)

    def twin(self, dtype: str | None = None, shape: tuple[int, ...] | None = None) -> Tensor:
        """A new activation like this one."""
        return Tensor(
            dtype or self.dtype, self.shape if shape is None else shape, "", self.resizable
        )


class Arithmetic(Enum):
    """How an op on floats is to compute once the file is finished."""

    AS_ROUNDED = auto()  # in int8 if what it reads and writes is rounded to that
    FLOAT = auto()
    HYBRID = auto()  # in integers, to which it rounds its input in each call


@dataclass(eq=False)
class Operator:
    code: str  # CONV_2D, say, or a custom op's name
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: Any = None  # a table of the schema, such as Conv2DOptionsT
    version: int = 1
    custom_options: bytes | None = None  # None for a builtin op
    intermediates: list[Tensor] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)
    layer: str = ""
    arithmetic: Arithmetic = Arithmetic.AS_ROUNDED

    @property
    def is_custom(self) -> bool:
        return self.custom_options is not None

    @property
    def operands(self) -> list[Tensor]:
        """The inputs that are present."""
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def input(self, index: int) -> Tensor:
        tensor = self.inputs[index]
        if tensor is None:
            raise ValueError(f"input {index} of {self.code} is absent")
        return tensor


@dataclass(eq=False)
class Subgraph:
    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    extras: dict[str, Any] = field(default_factory=dict)
    # All tensors in the file's order, which metadata may count on, and those that were in use.
    as_read: tuple[list[Tensor], list[Tensor]] | None = None
    spare: int = 0  # how many tensors the file lists that nothing uses

    def tensors(self) -> list[Tensor]:
        used = (t for op in self.operators for t in (*op.operands, *op.intermediates, *op.outputs))
        own = [*self.inputs, *used, *self.outputs]
        return list(dict.fromkeys([*own, *(part for t in own for part in t.parts.values())]))

    def readers(self) -> dict[Tensor, list[Operator]]:
        readers = defaultdict(list)
        for operator in self.operators:
            for tensor in dict.fromkeys(operator.operands):
                readers[tensor].append(operator)
        return readers

    def writers(self) -> dict[Tensor, Operator]:
        return {tensor: operator for operator in self.operators for tensor in operator.outputs}

    def upstream(self, operators: Iterable[Operator]) -> set[Operator]:
        """The given ops, and all that they depend on."""
        writers = self.writers()
        return set(walk(operators, lambda op: (writers[t] for t in op.operands if t in writers)))

    def drop_unread(self, *codes: str) -> None:
        """Remove the ops of these kinds whose results nothing reads."""
        read, kept = set(self.outputs), []
        for operator in reversed(self.operators):
            if operator.code not in codes or read.intersection(operator.outputs):
                read.update(operator.operands)
                kept.append(operator)
        self.operators = kept[::-1]


@dataclass
class SignatureDef:
    subgraph: Subgraph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]

    def encode(self, name: str, x: Array) -> Array:
        """Real numbers as this input takes them."""
        return self.inputs[name].stored(x)

    def fed(self, inputs: Iterable[Array]) -> dict[str, Array]:
        """The same for all its inputs, in order."""
        return {name: self.encode(name, x) for name, x in zip(self.inputs, inputs, strict=True)}

    def expose(self, tensors: Collection[Tensor]) -> dict[str, Tensor]:
        """Make outputs of these tensors, and return them by name, in order of computation."""
        taps = {f"tap:{i}": t for i, t in enumerate(self.subgraph.tensors()) if t in tensors}
        self.outputs.update(taps)
        self.subgraph.outputs += [t for t in taps.values() if t not in self.subgraph.outputs]
        return taps


@dataclass(eq=False)
class Model:
    subgraphs: list[Subgraph]
    signatures: dict[str, SignatureDef]
    metadata: dict[str, bytes] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    trailer: bytes = b""  # a zip archive of labels and vocabularies may follow the flatbuffer
    source_bytes: Mapping[bytes, int] = field(default_factory=dict)  # of weights, by their digest

    @property
    def oldest_runtime(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(rb"\d+", self.metadata.get(_OLDEST_RUNTIME, b""))))

    @oldest_runtime.setter
    def oldest_runtime(self, version: tuple[int, ...]) -> None:
        self.metadata[_OLDEST_RUNTIME] = ".".join(map(str, version)).encode()

    def operators(self) -> Iterator[Operator]:
        return (operator for subgraph in self.subgraphs for operator in subgraph.operators)

    def keeps_state(self) -> bool:
        """Whether one call may change the next. A variable that is filled once does not."""
        once = self.called_by(op for op in self.operators() if op.code == "CALL_ONCE")
        for subgraph in (subgraph for subgraph in self.subgraphs if subgraph not in once):
            writers = subgraph.writers()
            for op in subgraph.operators:
                kept = (t for t in op.operands if t.is_variable and t not in writers)
                if op.code == "ASSIGN_VARIABLE" or any(kept):
                    return True
        return False

    def called_by(self, operators: Iterable[Operator]) -> list[Subgraph]:
        called = {index for op in operators for index in subgraph_references(op).values()}
        return [self.subgraphs[index] for index in sorted(called)]

    def bodies(self) -> list[Subgraph]:
        """The subgraphs of loops and branches."""
        return self.called_by(op for op in self.operators() if op.code != "CALL_ONCE")

    def forget_origin(self) -> None:
        """Drop what MLIR noted beside the ops, which is about to be out of date."""
        self.metadata = {k: v for k, v in self.metadata.items() if k == _OLDEST_RUNTIME}
        self.extras.clear()
        for subgraph in self.subgraphs:
            subgraph.extras, subgraph.as_read, subgraph.spare = {}, None, 0
            for tensor in subgraph.tensors():
                tensor.range = None
            for operator in subgraph.operators:
                operator.extras.pop("debugMetadataIndex", None)

    def entry_points(self) -> dict[str, SignatureDef]:
        """The signatures, with their tensors in the file's order. A file without any gets one."""
        if not self.signatures:
            main = self.subgraphs[0]
            return {
                "serving_default": SignatureDef(main, _named(main.inputs), _named(main.outputs))
            }
        ordered = {}
        for key in sorted(
            self.signatures, key=lambda k: self.subgraphs.index(self.signatures[k].subgraph)
        ):
            signature = self.signatures[key]
            subgraph, inputs, outputs = signature.subgraph, signature.inputs, signature.outputs
            if {*inputs.values()} != {*subgraph.inputs} or {*outputs.values()} - {
                *subgraph.outputs
            }:
                raise ModelError(
                    f"The file's signature {key!r} is damaged. Copy or convert the file again."
                )
            ordered[key] = SignatureDef(
                subgraph, _in_order(inputs, subgraph.inputs), _in_order(outputs, subgraph.outputs)
            )
        return ordered

    def copy(self) -> Model:
        """A model that can be edited on its own. The weights' bytes are shared."""
        twins = {t: copy.copy(t) for subgraph in self.subgraphs for t in subgraph.tensors()}

        for twin in twins.values():
            twin.parts = {name: twins[part] for name, part in twin.parts.items()}

        def each(tensors: list[Any]) -> list[Any]:
            return [tensor and twins[tensor] for tensor in tensors]

        def operator(op: Operator) -> Operator:
            ends: Any = {n: each(getattr(op, n)) for n in ("inputs", "outputs", "intermediates")}
            return replace(op, **ends, options=copy.copy(op.options), extras={**op.extras})

        graphs = {
            g: Subgraph(
                g.name,
                each(g.inputs),
                each(g.outputs),
                [*map(operator, g.operators)],
                spare=g.spare,
            )
            for g in self.subgraphs
        }
        signatures = {
            key: SignatureDef(
                graphs[s.subgraph],
                *({name: twins[t] for name, t in named.items()} for named in (s.inputs, s.outputs)),
            )
            for key, s in self.signatures.items()
        }
        subgraphs, metadata, extras = [*graphs.values()], {**self.metadata}, {**self.extras}
        return replace(
            self, subgraphs=subgraphs, signatures=signatures, metadata=metadata, extras=extras
        )

    def substitute(self, subgraph: Subgraph, successors: Mapping[Tensor, Tensor]) -> None:
        """Wherever a tensor is read or exposed, use its successor."""

        def latest(tensor: Tensor) -> Tensor:
            while tensor in successors:
                tensor = successors[tensor]
            return tensor

        for operator in subgraph.operators:
            operator.inputs = [tensor and latest(tensor) for tensor in operator.inputs]
        subgraph.inputs = list(map(latest, subgraph.inputs))
        subgraph.outputs = list(map(latest, subgraph.outputs))
        for signature in self.signatures.values():
            signature.inputs = {name: latest(t) for name, t in signature.inputs.items()}
            signature.outputs = {name: latest(t) for name, t in signature.outputs.items()}

    def arrange(self, order: Mapping[str, tuple[list[str], list[str]]]) -> None:
        """Put signatures, inputs and outputs in this order. MLIR sorts them by name."""
        self.signatures = {key: self.signatures[key] for key in order}
        for key, (inputs, outputs) in order.items():
            signature = self.signatures[key]
            signature.inputs = {name: signature.inputs[name] for name in inputs}
            signature.outputs = {name: signature.outputs[name] for name in outputs}
            signature.subgraph.inputs = list(signature.inputs.values())
            signature.subgraph.outputs = list(signature.outputs.values())
        self.move_to_front(next(iter(self.signatures.values())).subgraph)

    def move_to_front(self, subgraph: Subgraph) -> None:
        """A runtime without signatures runs the first subgraph."""
        position = self.subgraphs.index(subgraph)
        self.subgraphs[0], self.subgraphs[position] = subgraph, self.subgraphs[0]
        swapped = {0: position, position: 0}
        for operator in self.operators():
            for name, index in subgraph_references(operator).items():
                setattr(operator.options, name, swapped.get(index, index))


def subgraph_references(operator: Operator) -> dict[str, int]:
    """The options by which WHILE, IF and CALL_ONCE name their bodies."""
    options = vars(operator.options) if operator.options is not None else {}
    return {name: index for name, index in options.items() if name.endswith("SubgraphIndex")}


def unfused(operator: Operator) -> list[Operator]:
    """The op with its activation as an op of its own."""
    activation = ACTIVATIONS.get(getattr(operator.options, "fusedActivationFunction", 0))
    if activation is None:
        return [operator]
    bare = copy.copy(operator)
    bare.options, bare.outputs = copy.copy(operator.options), [operator.output.twin()]
    bare.options.fusedActivationFunction = 0
    return [bare, Operator(activation, [bare.output], operator.outputs, layer=operator.layer)]


def listing(operators: list[Operator]) -> str:
    """A list of the kinds of these ops, each with the first layer that has it."""
    layers = {operator.code: operator.layer for operator in reversed(operators)}
    return ", ".join(
        plain(code) + (f" (layer {layer!r})" if layer else "")
        for code, layer in reversed(layers.items())
    )


def _named(tensors: list[Tensor]) -> dict[str, Tensor]:
    names = [tensor.name for tensor in tensors]
    return {
        t.name if t.name and names.count(t.name) == 1 else f"{t.name}_{i}": t
        for i, t in enumerate(tensors)
    }


def _in_order(named: dict[str, Tensor], order: list[Tensor]) -> dict[str, Tensor]:
    if list(named.values()) == order:
        return named
    return dict(sorted(named.items(), key=lambda item: order.index(item[1])))
