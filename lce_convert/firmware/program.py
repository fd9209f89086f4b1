"""A model as a list of steps. Most compute a few lines of a tensor, such as one row of an image.

A step's body has `lines`, the range that it computes, and `out`, where they go. It names tensors by
macros and variables, which are defined once it is known how much of each is kept, and where.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.firmware.syntax import TYPES, CStatement, Initializer
from lce_convert.firmware.windows import Axis, Window, lines_at_once
from lce_convert.flatbuffer import Operator, Tensor

_WORTH_A_CALL = 1024  # bytes of results; to compute more at a time would only take RAM


class UnsupportedFormError(Exception):
    """The op has a form for which there is no C."""


@dataclass(frozen=True)
class Read:
    """What a step reads of one tensor."""

    tensor: Tensor
    width: int | None = None  # the elements of one of its lines; None if it is needed whole
    rows: Axis | None = None  # of a window; without one, each line reads the same line

    def span(self, first: int, count: int) -> tuple[int, int]:
        """The first element that these lines of the step need, and the end."""
        if self.width is None:
            return 0, self.tensor.size
        start, end = self.rows.under(first, count) if self.rows else (first, first + count)
        return start * self.width, min(end * self.width, self.tensor.size)


@dataclass(eq=False)
class ProgramStep:
    """One function of the generated C, which computes an op's result a few lines at a time."""

    op: Operator
    kernels: list[str]  # the C files that it uses
    lines: int = 1
    at_once: int = 1
    width: int | None = None  # of a line of its result; None if it writes wherever it likes
    period: int | None = None  # the lines of one image, which a call must not leave
    stands_alone: bool = False  # in its stage, since it changes a state or the order of steps
    jumps: bool = False  # so its body returns how many steps to move on
    reads: list[Read] = field(default_factory=list)
    scratch: list[Tensor] = field(default_factory=list)  # for one call
    accumulators: list[Tensor] = field(default_factory=list)  # from its first call to its last
    window: str | None = None  # the name of its `lce_window`, if it slides one
    library_calls: set[str] = field(default_factory=set)  # the functions of math.h in its body
    body: list[CStatement] = field(default_factory=list)

    def written(self, done: int) -> int:
        """How many elements of each result are ready after so many lines."""
        if self.width is None:
            return max(y.size for y in self.op.outputs) if done == self.lines else 0
        return done * self.width


@dataclass(frozen=True)
class StaticData:
    """A constant of the generated C, which lies in flash."""

    name: str
    c_type: str  # of an element, if it is an array
    is_array: bool
    value: Array | Initializer
    layer: str  # the first that needs it


def width_of(tensor: Tensor) -> int:
    """The size of a tensor's last axis, which is 1 for a scalar."""
    return math.prod(tensor.shape[-1:])


def bytes_of(tensor: Tensor, elements: int | None = None) -> int:
    return (tensor.size if elements is None else elements) * np.dtype(tensor.dtype).itemsize


class Program:
    """The steps and constants of the generated C. Reads and kernels go to the latest step."""

    def __init__(self, packed: set[Tensor], state: dict[Tensor, Array]) -> None:
        self.steps: list[ProgramStep] = []
        self.packed = packed
        self.state = state  # what lasts from call to call, with its first value
        self.views: dict[Tensor, Tensor] = {}  # each has the memory of another tensor
        self.names: dict[Tensor, str] = {}
        self.constants: dict[tuple[str, bytes | Initializer], StaticData] = {}
        self._at_once: dict[Tensor, int] = {}

    def step(self, op: Operator, *kernels: str) -> ProgramStep:
        """Add a step that does all its work in one call."""
        changes_state = any(y in self.state for y in op.outputs)
        self.steps.append(ProgramStep(op, list(kernels), stands_alone=changes_state))
        return self.steps[-1]

    def step_by_lines(
        self, op: Operator, *kernels: str, width: int, like: Tensor | None = None, per: int = 0
    ) -> ProgramStep:
        """Add a step that keeps pace with the writer of `like`, `per` elements to a line."""
        step = self.step(op, *kernels)
        step.width = width
        step.lines = op.output.size // width
        pace = self.pace(like or op.output, per or width)
        most = min(pace, max(1, _WORTH_A_CALL // bytes_of(op.output, width)))
        step.at_once = next(count for count in range(most, 0, -1) if pace % count == 0)
        self._at_once[op.output] = step.at_once * width
        return step

    def step_by_window(
        self, op: Operator, window: Window, *kernels: str
    ) -> tuple[ProgramStep, str]:
        """Add a step that slides a window. Return it, and a pointer to its band of the input."""
        x = op.input(0)
        step = self.step(op, "window.h", *kernels)
        step.lines = window.images * window.rows.output
        step.at_once = window.at_once
        step.period = window.rows.output
        step.width = op.output.size // step.lines
        self._at_once[op.output] = step.at_once * step.width
        width = x.size // (window.images * window.rows.input)
        step.window = self.define("lce_window", window.in_c(bytes_of(x, width)))
        return step, self.lines(x, width, window.rows)

    def pace(self, tensor: Tensor, width: int) -> int:
        """How many lines of this width are written at a time."""
        root = self.root(tensor)
        pixels = root.size // width_of(root)
        across = root.shape[2] if len(root.shape) == 4 and root.shape[1] > 1 else 1
        usual = lines_at_once(pixels // across, across) * across * width_of(root)
        return max(1, min(self._at_once.get(root, usual), root.size) // width)

    def use(self, *kernels: str) -> None:
        """Declare kernel headers that the latest step needs."""
        self.steps[-1].kernels += kernels

    def call(self, function: str) -> None:
        """Declare a function of math.h that the latest step's body calls."""
        self.steps[-1].library_calls.add(function)

    def root(self, tensor: Tensor) -> Tensor:
        """The tensor that owns this one's memory."""
        return self.views.get(tensor, tensor)

    def type_of(self, tensor: Tensor) -> str:
        if tensor.dtype not in TYPES:
            raise UnsupportedFormError(f"on {tensor.dtype}")
        return "uint32_t" if self.root(tensor) in self.packed else TYPES[tensor.dtype]

    def name(self, tensor: Tensor) -> str:
        """The name of a pointer to a tensor's elements."""
        root = self.root(tensor)
        if root.is_constant:
            self.type_of(root)  # This refuses a type that C lacks.
            return self.array(root.array)
        return self.names.setdefault(root, f"tensor{len(self.names)}")

    def whole(self, tensor: Tensor) -> str:
        """Declare that the latest step reads all of a tensor, and return a pointer to it."""
        self.steps[-1].reads.append(Read(self.root(tensor)))
        return self.name(tensor)

    def lines(self, tensor: Tensor, width: int, rows: Axis | None = None) -> str:
        """Declare a read by lines, and return a pointer to the first element that a call needs."""
        self.name(tensor)  # A constant is defined now, so that it counts for this step's layer.
        reads = self.steps[-1].reads
        reads.append(Read(self.root(tensor), width, rows))
        return f"x{len(reads) - 1}"

    def scratch(self, dtype: str, size: int) -> str:
        """Reserve memory for one call of the latest step, and return a pointer to it."""
        tensor = Tensor(dtype, (size,))
        self.steps[-1].scratch.append(tensor)
        return self.name(tensor)

    def accumulator(self, dtype: str, size: int) -> str:
        """Reserve memory that lasts through all calls of the latest step, and return a pointer."""
        tensor = Tensor(dtype, (size,))
        self.steps[-1].accumulators.append(tensor)
        return self.name(tensor)

    def array(self, values: Array) -> str:
        """Define a constant array, and return its name."""
        flat = np.ravel(values.view(np.uint16) if values.dtype == np.float16 else values)
        return self.define(TYPES[flat.dtype.name], flat, is_array=True)

    def floats(self, values: Array | None) -> str:
        return "NULL" if values is None else self.array(np.asarray(values, np.float32))

    def integers(self, values: Array) -> str:
        """Define an array of int32, in which larger values wrap around."""
        return self.array(np.asarray(values, np.int64).astype(np.int32))

    def define(self, c_type: str, value: Array | Initializer, *, is_array: bool = False) -> str:
        """Define a constant unless an equal one exists, and return its name."""
        key = c_type, value if isinstance(value, Initializer) else value.tobytes()
        if key not in self.constants:
            name = f"constant{len(self.constants)}"
            self.constants[key] = StaticData(name, c_type, is_array, value, self.steps[-1].op.layer)
        return self.constants[key].name
