"""Run a float model on the user's samples, to measure its activations."""

import copy
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from tqdm import tqdm

from lce_convert.common import data
from lce_convert.common.arrays import Array, all_finite
from lce_convert.common.padding import is_token
from lce_convert.errors import UsageError
from lce_convert.flatbuffer import Model, Operator, Tensor, editing, integers, lce, pseudo_ops
from lce_convert.flatbuffer.statistics import InputStatistics
from lce_convert.flatbuffer.weights import Weight, find_weights
from lce_convert.int8.spread import Spread
from lce_convert.runtime.runner import Runner
from lce_convert.targets.in_floats import emit_in_floats

Arrays = dict[str, Array]
_DEEPEST = 8192  # inputs of a unit, whose moments take 256 MB
_VECTORS_A_CALL = 256
_FEWEST_TO_HOLD_OUT, _MANY_CALLS = 8, 64


def is_held_out(call: int, count: int) -> bool:
    """Whether a call, of so many, is kept out of the moments, so that it can judge a rounding."""
    period = 4 if count >= _MANY_CALLS else 8
    return call % period == period - 1


class Calibration:
    """What the samples show of one model. Each kind of figure is measured when first asked for."""

    def __init__(self, model: Model, samples: Any) -> None:
        self.model, self.samples = model.copy(), samples
        self._spreads: dict[Tensor, Spread] = {}

    def spreads(self, model: Model, tensors: Collection[Tensor]) -> dict[Tensor, Spread]:
        """The spreads of some finite tensors of an unchanged copy of the model."""
        own = {t: twin for t, twin in _twins(model, self.model).items() if t in tensors}
        missing = {t: Spread() for t in own.values() if t not in self._spreads and t.size}
        if missing:
            for _, _, values in self._run(missing):
                for t, x in values.items():
                    missing[t].add(x, t.dims)
        self._spreads |= missing
        found = ((t, self._spreads.get(twin)) for t, twin in own.items())
        return {t: spread for t, spread in found if spread and np.isfinite(spread.high)}

    def statistics(self, weight: Weight) -> InputStatistics | None:
        """What a weight is multiplied with. None if it has been changed, or is no plain layer's."""
        return self._statistics.get(weight.tensor.digest)

    def without_compensation(self) -> "Calibration":
        """One by which weights are only rounded to the nearest, and biases corrected."""
        twin = copy.copy(self)
        twin._statistics = {digest: copy.copy(each) for digest, each in self._statistics.items()}
        for each in twin._statistics.values():
            each.compensates = False
        return twin

    @cached_property
    def _statistics(self) -> dict[bytes, InputStatistics]:
        main = {op for each in self.model.signatures.values() for op in each.subgraph.operators}
        by_inputs: dict[frozenset[object], InputStatistics] = {}  # for layers that read alike
        found, layers = {}, dict[Operator, InputStatistics]()
        for weight in find_weights(self.model):
            ops = [op for op, _ in weight.uses]
            depth = weight.tensor.size // weight.tensor.shape[0]
            if depth > _DEEPEST or not all(op in main and _is_plain(op) for op in ops):
                continue
            if (key := frozenset(map(_reading_of, ops))) not in by_inputs:
                by_inputs[key] = InputStatistics(depth)
                layers.update(dict.fromkeys(ops, by_inputs[key]))
            found[weight.tensor.digest] = by_inputs[key]
        if layers:
            self._gather(layers)
        return {digest: each for digest, each in found.items() if each.is_usable}

    def _gather(self, layers: dict[Operator, InputStatistics]) -> None:
        rng = np.random.default_rng(0)
        for (call, count), inputs, values in self._run({op.input(0) for op in layers}):
            for op, statistics in layers.items():
                x = values.get(op.input(0))
                if x is None or not x.size or not all_finite(x):
                    continue
                vectors = _vectors(op, x, inputs, rng)
                statistics.note_rounding(x.reshape(len(x), -1) if op.code == "CONV_2D" else vectors)
                if is_held_out(call, count) or count < _FEWEST_TO_HOLD_OUT:
                    statistics.held_out.add(vectors)
                if not is_held_out(call, count):
                    statistics.add(vectors)

    def _run(
        self, tensors: Collection[Tensor]
    ) -> Iterator[tuple[tuple[int, int], Arrays, dict[Tensor, Array]]]:
        """For each call: its number and how many there are, its inputs, and these tensors."""
        tapped, has_calls = self.model.copy(), False
        originals = _twins(tapped, self.model)
        taps = {}
        for key, signature in tapped.signatures.items():
            written = {*signature.subgraph.inputs, *signature.subgraph.writers()}
            taps[key] = signature.expose({t for t in written if originals[t] in tensors})
        editing.apply(tapped, emit_in_floats)
        pseudo_ops.lower_signs(tapped)
        pseudo_ops.lower_roundings(tapped)
        runner = Runner(tapped, isolated=True)
        for key, signature in self.model.signatures.items():
            given = data.of_signature(self.samples, key), runner.specs(key), signature.encode
            count = sum(1 for _ in data.samples(*given))
            calls = tqdm(data.samples(*given), "calibrating", count, leave=False, disable=None)
            for call, inputs in enumerate(calls):
                results, has_calls = runner.run(key, inputs), True
                yield (
                    (call, count),
                    inputs,
                    {originals[t]: results[n] for n, t in taps[key].items()},
                )
        if not has_calls:
            raise UsageError("There are no samples to calibrate with. Give at least one.")


def _twins(model: Model, other: Model) -> dict[Tensor, Tensor]:
    pairs = zip(model.subgraphs, other.subgraphs, strict=True)
    return {t: twin for a, b in pairs for t, twin in zip(a.tensors(), b.tensors(), strict=True)}


def _is_plain(op: Operator) -> bool:
    """Whether each unit of a layer multiplies the same vector, and its bias can be corrected."""
    return integers.can_multiply_integers(op) and all(x.is_constant for x in op.operands[1:])


def _reading_of(op: Operator) -> object:
    """What decides the vectors that a layer multiplies."""
    window = {name: x for name, x in vars(op.options).items() if name != "fusedActivationFunction"}
    return op.input(0), op.input(1).shape[1:], tuple(window.items())


def _vectors(op: Operator, x: Array, inputs: Arrays, rng: np.random.Generator) -> Array:
    """Some of the vectors that a layer multiplies in one call, without those of padded tokens."""
    if op.code == "CONV_2D":
        return _patches(op, x, rng)
    vectors = x.reshape(-1, op.input(1).shape[1])
    if shapes := [given.shape for given in inputs.values() if given.size == len(vectors) > 1]:
        vectors = vectors[is_token(inputs, shapes[0]).ravel()]
    return np.asarray(vectors[rng.permutation(len(vectors))[:_VECTORS_A_CALL]])


def _patches(conv: Operator, x: Array, rng: np.random.Generator) -> Array:
    given, taps = conv.options, conv.input(1).shape[1:3]
    strides, rates = (given.strideH, given.strideW), (given.dilationHFactor, given.dilationWFactor)
    extents = [(count - 1) * rate + 1 for count, rate in zip(taps, rates, strict=True)]
    if given.padding == lce.SAME:
        x = np.pad(x, [(0, 0), *map(lce.same_padding, x.shape[1:3], extents, strides), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (1, *extents, 1))[..., 0, :, :, 0]
    windows = windows[:, :: strides[0], :: strides[1], :, :: rates[0], :: rates[1]]
    places = rng.permutation(np.prod(windows.shape[:3]))[:_VECTORS_A_CALL]
    patches = windows[np.unravel_index(places, windows.shape[:3])]
    return np.asarray(patches.transpose(0, 2, 3, 1).reshape(len(places), -1))
