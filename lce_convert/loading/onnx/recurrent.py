"""LSTM, GRU and RNN. One product serves the inputs of all steps, unless memory must be spared."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from lce_convert.graph import Value
from lce_convert.loading.onnx.builder import Builder, RefusedNodeError, fixed, translates
from lce_convert.loading.onnx.scans import Step, scan
from lce_convert.loading.onnx.shapes import expanded
from lce_convert.loading.onnx.slices import END, picked, sliced

_ACTIVATIONS = {
    "LSTM": ("Sigmoid", "Tanh", "Tanh"),
    "GRU": ("Sigmoid", "Tanh"),
    "RNN": ("Tanh",),
}
_KNOWN_ACTIVATIONS = ("Sigmoid", "Tanh", "Relu", "HardSigmoid", "Softsign", "Softplus")
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_MOST_UNITS_TO_JOIN = 16  # up to which two directions take less room and time as one


class _Lane(NamedTuple):
    """What the scan of one direction reads. The last axis of each has the units."""

    gates: list[Value]  # from the inputs, for each gate and step
    projection: list[Value]  # the input, the kernel and the bias that those are made of
    states: list[Value]
    kernels: list[Value]  # for each gate, from the state
    extras: list[Value]  # an LSTM's peepholes, or the bias behind a GRU's reset gate


@dataclass(frozen=True)
class _Cell:
    kind: str
    activations: tuple[str, ...]
    clip: float | None
    resets_afterwards: bool

    @property
    def groups(self) -> list[slice]:
        """The gates that one product with the state serves."""
        return [slice(0, 2), slice(2, 3)] if self.kind == "GRU" else [slice(None)]

    def __call__(
        self, b: Builder, states: list[Value], given: list[Value], weights: list[Value]
    ) -> list[Value]:
        step = {"LSTM": self._lstm, "GRU": self._gru, "RNN": self._rnn}[self.kind]
        new = step(b, states, given, weights)
        if given[-1].dtype == "bool":  # past a sample's length, its states stay as they are
            return [b.op("SelectV2", given[-1], *pair) for pair in zip(new, states, strict=True)]
        return new

    def from_the_input(
        self, b: Builder, states: list[Value], given: list[Value], weights: list[Value]
    ) -> list[Value]:
        """The same step, which first multiplies its own element of the input."""
        (x, *mask), (kernel, bias, *others) = given, weights
        gates = [_plus_product(b, bias, x, kernel)]
        if self.kind == "GRU":
            end = 2 * fixed(states[0].dims[-1:])[0]
            gates = [sliced(b, gates[0], {1: part}) for part in (slice(0, end), slice(end, END))]
        return self(b, states, [*gates, *mask], others)

    def _rnn(
        self, b: Builder, states: list[Value], given: list[Value], weights: list[Value]
    ) -> list[Value]:
        return [self._activate(b, 0, _plus_product(b, given[0], states[0], weights[0]))]

    def _gru(
        self, b: Builder, states: list[Value], given: list[Value], weights: list[Value]
    ) -> list[Value]:
        (h,) = states
        both = self._activate(b, 0, _plus_product(b, given[0], h, weights[0]))
        update, reset = _split(b, both, 2)
        if self.resets_afterwards:
            old = b.op("Mul", reset, _plus_product(b, weights[2], h, weights[1]))
        else:
            old = _plus_product(b, weights[2], b.op("Mul", reset, h), weights[1])
        new = self._activate(b, 1, b.op("AddV2", given[1], old))
        return [b.op("AddV2", new, b.op("Mul", update, b.op("Sub", h, new)))]

    def _lstm(
        self, b: Builder, states: list[Value], given: list[Value], weights: list[Value]
    ) -> list[Value]:
        (h, c), (kernel, *peepholes) = states, weights
        gates = _split(b, _plus_product(b, given[0], h, kernel), 4)

        def gate(index: int, cell: Value) -> Value:
            peek = b.op("Mul", cell, peepholes[index]) if peepholes else None
            return self._activate(b, 0, b.op("AddV2", gates[index], peek) if peek else gates[index])

        added = b.op("Mul", gate(0, c), self._activate(b, 1, gates[3]))
        c = b.op("AddV2", b.op("Mul", gate(2, c), c), added)
        return [b.op("Mul", gate(1, c), b.translated(self.activations[2], c)), c]

    def _activate(self, b: Builder, index: int, x: Value) -> Value:
        if self.clip is not None:
            x = b.translated("Clip", x, min=-self.clip, max=self.clip)
        return b.translated(self.activations[index], x)


@translates(*_GATES)
def _recur(
    b: Builder,
    x: Value,
    w: Value,
    r: Value,
    *optional: Value | None,
    activations: Sequence[bytes] | None = None,
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int = 0,
    input_forget: Literal[0] = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Value, ...]:
    kind, (bias, lengths, h, c, peepholes) = b.op_type, [*optional, *[None] * 5][:5]
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    if layout:
        x, (h, c) = b.transpose(x, [1, 0, 2]), (v and b.transpose(v, [1, 0, 2]) for v in (h, c))
    cells = [
        _Cell(kind, _activations_of(kind, activations, side), clip, bool(linear_before_reset))
        for side in range(len(backwards))
    ]
    lanes = []
    for side, is_backwards in enumerate(backwards):
        kernels = picked(b, w, 0, side), picked(b, r, 0, side)
        own = (v and picked(b, v, 0, side) for v in (bias, peepholes, h, c))
        lanes.append(_lane(b, _flipped(b, x) if is_backwards else x, *kernels, *own))
    mask, units = _mask(b, x, lengths), fixed(r.dims[-1:])[0]
    is_small = units <= _MOST_UNITS_TO_JOIN and r.is_constant and not b.spares_memory
    if len(cells) > len(set(cells)) and is_small and not mask:
        together = _scanned(b, cells[0], _joined(b, *lanes), None)
        runs = [list(run) for run in zip(*(_split(b, y, 2) for y in together), strict=True)]
    else:
        masks = [mask and _flipped(b, mask) if is_so else mask for is_so in backwards]
        runs = [_scanned(b, *each) for each in zip(cells, lanes, masks, strict=True)]
    for run in (run for run, is_so in zip(runs, backwards, strict=True) if is_so):
        run[0] = _flipped(b, run[0])
    y, *last = (_stacked(b, parts) for parts in zip(*runs, strict=True))
    if layout:
        return b.transpose(y, [2, 0, 1, 3]), *(b.transpose(state, [1, 0, 2]) for state in last)
    return y, *last


def _activations_of(kind: str, given: Sequence[bytes] | None, side: int) -> tuple[str, ...]:
    count = len(_ACTIVATIONS[kind])
    names = tuple(name.decode() for name in given or ())[side * count :][:count]
    if unknown := set(names) - set(_KNOWN_ACTIVATIONS):
        raise RefusedNodeError(f"with the activation {unknown.pop()!r}")
    return names or _ACTIVATIONS[kind]


def _lane(b: Builder, x: Value, w: Value, r: Value, *optional: Value | None) -> _Lane:
    bias, peepholes, *given = optional
    count, (units,) = _GATES[b.op_type], fixed(r.dims[-1:])
    biases = _parts(b, bias or b.filled([2 * count * units], 0), 2 * count)
    extras = _parts(b, peepholes, 3) if peepholes else []
    if b.op_type == "GRU":
        extras, biases[-1] = [biases[-1]], b.filled([units], 0)
    total = b.op("AddV2", b.concat(biases[:count], 0), b.concat(biases[count:], 0))
    projection = [x, b.transpose(w, [1, 0]), total]
    sums = b.op("AddV2", b.translated("MatMul", *projection[:2]), total)
    shape = [b.shape(x)[1], units]
    states = [expanded(b, v, shape) if v else b.filled(shape, 0) for v in given]
    kernels = [b.transpose(part, [1, 0]) for part in _parts(b, r, count)]
    gates = [sliced(b, sums, {2: slice(k * units, (k + 1) * units)}) for k in range(count)]
    return _Lane(gates, projection, states[: 1 + (b.op_type == "LSTM")], kernels, extras)


def _joined(b: Builder, one: _Lane, other: _Lane) -> _Lane:
    """Two lanes as one with the units of both, which do not read each other."""

    def side_by_side(first: list[Value], second: list[Value]) -> list[Value]:
        return [b.concat(pair, -1) for pair in zip(first, second, strict=True)]

    kernels = []
    for first, second in zip(one.kernels, other.kernels, strict=True):
        top, bottom = b.known(first, ""), b.known(second, "")
        zeros = np.zeros_like(top)
        kernels.append(b.constant(np.block([[top, zeros], [zeros, bottom]])))
    gates, states = side_by_side(one.gates, other.gates), side_by_side(one.states, other.states)
    return _Lane(gates, [], states, kernels, side_by_side(one.extras, other.extras))


def _scanned(b: Builder, cell: _Cell, lane: _Lane, mask: Value | None) -> list[Value]:
    """The output of each step, and the last states."""
    step: Step = cell
    weights = [*(b.concat(lane.kernels[group], 1) for group in cell.groups), *lane.extras]
    if b.spares_memory:
        step, sequences, weights = (
            cell.from_the_input,
            lane.projection[:1],
            [*lane.projection[1:], *weights],
        )
    else:
        sequences = [_rejoined(b, lane.gates[group]) for group in cell.groups]
    y, last = scan(b, step, lane.states, [*sequences, mask] if mask else sequences, weights)
    return [b.op("SelectV2", mask, y, 0.0) if mask else y, *last]


def _rejoined(b: Builder, gates: list[Value]) -> Value:
    """Gates side by side. If they were cut from one value in that order, no op joins them."""
    if len(gates) == 1 or any(gate.op != "StridedSlice" for gate in gates):
        return b.concat(gates, -1)
    whole, width = gates[0].node.inputs[0], sum(fixed(gate.dims[-1:])[0] for gate in gates)
    return sliced(b, whole, {2: slice(0, width)})


def _mask(b: Builder, x: Value, lengths: Value | None) -> Value | None:
    """Whether each sample has each step, or None if all have all."""
    steps = b.shape(x)[0]
    if not lengths or (None not in lengths.dims and set(b.shape_in(lengths, "")) == {steps}):
        return None
    limits = b.reshape(b.cast(lengths, "int32"), (None, 1))
    return b.op("Less", b.reshape(b.places(steps), (None, 1, 1)), limits)


def _plus_product(b: Builder, total: Value, x: Value, kernel: Value) -> Value:
    return b.op("AddV2", b.op("MatMul", x, kernel), total)


def _split(b: Builder, x: Value, count: int) -> list[Value]:
    """Equal parts of the last axis."""
    *outer, size = b.shape(x)
    shape = [*outer, size // count]
    parts = b.op("Split", len(outer), x, num_split=count, shape=shape).node.outputs
    return [b.sizes.declare(part, shape) for part in parts]


def _parts(b: Builder, x: Value, count: int) -> list[Value]:
    """Equal parts of a weight's first axis."""
    size = fixed(x.dims[:1])[0] // count
    return [sliced(b, x, {0: slice(k * size, (k + 1) * size)}) for k in range(count)]


def _flipped(b: Builder, x: Value) -> Value:
    return x if x.dims[0] == 1 else sliced(b, x, {0: slice(-1, -END, -1)})


def _stacked(b: Builder, parts: Sequence[Value]) -> Value:
    """The results of the directions, along a new axis before the batch."""
    *steps, batch, units = b.shape(parts[0])
    return b.concat([b.reshape(part, (*steps, 1, batch, units)) for part in parts], len(steps))
