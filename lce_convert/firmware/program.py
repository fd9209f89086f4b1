"""A model as a list of steps. Most compute one row of a tensor, such as one pixel's channels.

A step names its tensors by macros and functions, which are defined once it is known where each
tensor lies, or that it is never stored.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.firmware.spelling import TYPES, number
from lce_convert.flatbuffer import Operator, Tensor


class RefusedError(Exception):
    """The op has a form for which there is no C."""


@dataclass(frozen=True)
class Read:
    tensor: Tensor
    width: int | None = None  # of the rows in which it is read; None if it is needed whole
    is_once: bool = True  # whether no row is read twice


@dataclass(eq=False)
class Step:
    op: Operator
    outputs: list[Tensor]
    width: int | None = None  # of the row that it writes to `out`; None if it writes all
    is_cheap: bool = False  # so that a row may as well be computed again as be stored
    reads: list[Read] = field(default_factory=list)
    scratch: list[Tensor] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)  # runs once before its rows
    body: list[str] = field(default_factory=list)


def width_of(tensor: Tensor) -> int:
    return math.prod(tensor.shape[-1:])


class Program:
    def __init__(self, packed: set[Tensor]) -> None:
        self.steps: list[Step] = []
        self.kernels: dict[str, None] = {}  # the C files that it uses
        self.packed = packed
        self.views: dict[Tensor, Tensor] = {}  # each has the memory of another tensor
        self.names: dict[Tensor, str] = {}
        self.arrays: dict[tuple[str, bytes], str] = {}
        self.definitions: list[str] = []

    @property
    def constant_bytes(self) -> int:
        return sum(len(content) for _, content in self.arrays)

    def step(self, op: Operator, *kernels: str, width: int | None = None) -> Step:
        self.kernels.update(dict.fromkeys(kernels))
        self.steps.append(Step(op, op.outputs, width))
        return self.steps[-1]

    def root(self, tensor: Tensor) -> Tensor:
        return self.views.get(tensor, tensor)

    def type_of(self, tensor: Tensor) -> str:
        if tensor.dtype not in TYPES:
            raise RefusedError(f"on {tensor.dtype}")
        return "uint32_t" if self.root(tensor) in self.packed else TYPES[tensor.dtype]

    def name(self, tensor: Tensor) -> str:
        """A pointer to its elements."""
        if (root := self.root(tensor)).is_constant:
            self.type_of(root)
            return self.array(root.array)
        return self.names.setdefault(root, f"tensor{len(self.names)}")

    def whole(self, tensor: Tensor) -> str:
        """For the latest step to read."""
        self.steps[-1].reads.append(Read(self.root(tensor)))
        return self.name(tensor)

    def rows(self, tensor: Tensor, width: int, *, once: bool = True) -> str:
        """A function from a row's number to its elements, for the latest step to call."""
        self.steps[-1].reads.append(Read(self.root(tensor), width, once))
        return f"{self.name(tensor)}_by_{width}"

    def scratch(self, dtype: str, size: int) -> str:
        self.steps[-1].scratch.append(tensor := Tensor(dtype, (size,)))
        return self.name(tensor)

    def array(self, values: Array) -> str:
        """A constant. Equal ones are stored once."""
        flat = np.ravel(values.view(np.uint16) if values.dtype == np.float16 else values)
        kind = TYPES[flat.dtype.name]
        if (key := (kind, flat.tobytes())) not in self.arrays:
            spelled = map(number, flat) if kind == "float" else map(str, (flat * 1).tolist())
            self.arrays[key] = self.define(f"{kind}[]", "{" + ", ".join(spelled) + "}")
        return self.arrays[key]

    def floats(self, values: Array | None) -> str:
        return "NULL" if values is None else self.array(np.asarray(values, np.float32))

    def define(self, kind: str, initializer: str) -> str:
        name, (base, bracket, _) = f"constant{len(self.definitions)}", kind.partition("[")
        text = f"static const {base} {name}{'[]' * bool(bracket)} = {initializer};"
        self.definitions.append(_wrapped(text))
        return name


def _wrapped(text: str, width: int = 100) -> str:
    """`textwrap` would take minutes for the weights of a large model."""
    lines, start = [], 0
    while len(text) - start > width:
        end = text.rindex(" ", start, start + width - 4)
        lines.append(text[start:end])
        start = end + 1
    return "\n    ".join([*lines, text[start:]])
