"""Make the test cases of a comparison: the user's samples or noise, and then the edge cases."""

import contextlib
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common import data
from lce_convert.common.text import gist
from lce_convert.errors import UsageError
from lce_convert.flatbuffer import Model
from lce_convert.verification import edge_cases
from lce_convert.verification.cases import TestCase, UnverifiableError
from lce_convert.verification.metrics import varies
from lce_convert.verification.open_sizes import SizeGenerator
from lce_convert.verification.random_inputs import GENTLE, OTHER_RANGES, Range
from lce_convert.verification.source_model import SOURCE_ERRORS, SourceModel

FEWEST_CALLS = 4
MOST_CALLS = 32
# A threshold that is off by one shows only when a sum hits it, which a Dense layer seldom does.
MOST_CALLS_WITH_JUMPS = 256
MOST_SAMPLES = 256  # calls
_WORK = 4_000_000  # activations to compare in all, where a hundred bytes of weights count as one
# Without XNNPACK, QUANTIZE converts to int32 before it clamps. This leaves room for noise's peaks.
_MOST_STEPS = 2**31 / 16


class _RejectedError(UnverifiableError):
    """The source itself does not take these inputs."""


class InputGenerator:
    """Makes the test cases. It runs the source on each candidate, and keeps those that run."""

    def __init__(self, source: SourceModel, file: Model, size: int, *, lossy: bool) -> None:
        self.source = source
        self.inputs = source.inputs
        self.file = file
        self.lossy = lossy
        activations = sum(t.size for op in file.operators() for t in op.outputs)
        most = MOST_CALLS_WITH_JUMPS if source.has_jumps and not lossy else MOST_CALLS
        self.count = max(FEWEST_CALLS, min(most, _WORK // (1 + activations + size // 100)))
        self.largest_input = _largest_input(file)
        self.rng = np.random.default_rng(0)
        self.cases: list[TestCase] = []
        self._is_state_spoiled = False

    def generate(self, keys: list[str], samples: Any, most_samples: int) -> list[TestCase]:
        sampled = [key for key in keys if self._add_samples(key, samples, most_samples)]
        spreads = {key: GENTLE if self._rejects_noise(key) else None for key in keys}
        for key in keys:
            if key not in sampled:
                self._add_seeded(key, spreads[key])
        if not self.cases:
            raise UsageError("There are no samples to verify with. Give at least one.")
        for key in keys:
            if key in sampled:
                with contextlib.suppress(_RejectedError):
                    self._add_noise(key, FEWEST_CALLS, spreads[key], "random inputs")
            self._add_edge_cases(key, spreads[key])
        return self.cases

    def is_telling(self, key: str) -> bool:
        """Whether the outputs moved enough for a wrong file to show.

        After a lossy step the outputs themselves must move, since top-1 agreement is about those.
        """
        own = [case for case in self.cases if case.key == key and case.is_ordinary]
        if len(own) < 2 or not own[0].inputs:
            return True
        seen = [case.wanted.values | ({} if self.lossy else case.wanted.scores) for case in own]
        return any(varies([outputs[name] for outputs in seen]) for name in seen[0])

    def _add(
        self, key: str, inputs: Arrays, description: str = "", *, edge: bool = False, fresh: bool
    ) -> None:
        reference = self.source.plain()
        resets = self.source.has_state and (fresh or self._is_state_spoiled or not self.cases)
        if resets:
            reference.reset()
        try:
            wanted = reference.run(key, inputs)
        except SOURCE_ERRORS as error:
            self.source.recover()
            self._is_state_spoiled = True
            raise _RejectedError(gist(error, 160)) from error
        self._is_state_spoiled = False
        self.cases.append(TestCase(key, inputs, wanted, description, edge, resets))

    def _add_samples(self, key: str, samples: Any, most: int) -> bool:
        """Add the user's samples, and return whether they are meant for this signature."""
        specs = self.inputs.specs[key]
        own = data.of_signature(samples, key)
        if samples is None or not data.suits(own, specs, sure=len(self.inputs.specs) == 1):
            return False
        for inputs in itertools.islice(data.samples(own, specs, self.source.encoder(key)), most):
            _refuse_nan(inputs)
            try:
                self._add(key, self.inputs.paired(key, inputs), fresh=False)
            except _RejectedError as error:
                raise UnverifiableError(
                    f"The source model fails on your samples ({error}). Check that they suit it."
                ) from error
        return True

    def _add_seeded(self, key: str, spread: Range | None) -> None:
        try:
            self._add_noise(key, self.count, spread)
        except _RejectedError as error:
            raise UnverifiableError(
                f"The source model fails on these inputs ({error}). Pass --data with real ones."
            ) from error
        if spread:
            return
        for other in OTHER_RANGES:
            if self.is_telling(key):
                break
            with contextlib.suppress(_RejectedError):
                self._add_noise(key, min(self.count, 2 * FEWEST_CALLS), other)

    def _rejects_noise(self, key: str) -> bool:
        """Whether the source needs gentle inputs, as one that takes logarithms or masks does."""
        if self.source.has_state:
            return False
        try:
            outputs = self.source.plain().run(key, self.inputs.draw(key, self.rng)).values
        except SOURCE_ERRORS:
            self.source.recover()
            return not self._open_sizes(key).long
        return any(np.isnan(y).any() for y in outputs.values() if y.dtype.kind == "f")

    def _add_noise(self, key: str, count: int, spread: Range | None, description: str = "") -> None:
        """Add random calls. With open sizes the source may reject some, but it must take one."""
        sizes = self._open_sizes(key)
        before = len(self.cases)
        count = sizes.calls(count)
        for call in range(count):
            choices = sizes.choices(call, self.rng)
            candidates = (self.inputs.draw(key, self.rng, spread, shapes) for shapes in choices)
            try:
                self._add_first_taken(key, candidates, description)
            except _RejectedError:
                if not sizes.axes or (call == count - 1 and len(self.cases) == before):
                    raise

    def _add_first_taken(self, key: str, candidates: Iterable[Arrays], description: str) -> None:
        failure = _RejectedError("its open sizes are too many, unless --input-shape fixes some")
        for inputs in candidates:
            try:
                return self._add(key, inputs, description, fresh=False)
            except _RejectedError as error:
                failure = error
        raise failure

    def _add_edge_cases(self, key: str, spread: Range | None) -> None:
        taken = [case.inputs for case in self.cases if case.key == key]
        taken.sort(key=lambda inputs: sum(x.size for x in inputs.values()))
        if not taken or not taken[0]:
            return
        like = taken[len(taken) * 3 // 4]
        for pattern in edge_cases.PATTERNS[: max(edge_cases.FEWEST, self.count)]:
            is_in_range = abs(pattern.size) < self.largest_input
            if is_in_range and (self.inputs.numbers(key) or pattern.is_steady):
                self._add_run(key, self._calls_of(key, like, pattern), pattern.description)
        for name, x in like.items():
            use = self.inputs.use_of(key, name)
            for description, y in edge_cases.special_values(x, use, self.rng, is_free=not spread):
                self._add_run(key, [self.inputs.paired(key, like | {name: y})], description)
        for shapes in self._open_sizes(key).large(like, self.inputs.uses.sizes):
            self._add_run(key, [self.inputs.draw(key, self.rng, spread, shapes)], "large sizes")

    def _calls_of(self, key: str, like: Arrays, pattern: edge_cases.Pattern) -> list[Arrays]:
        first = self.inputs.filled(key, like, pattern, self.rng)
        numbers = self.inputs.numbers(key)
        if not (pattern.is_a_run and numbers and self.source.has_state):
            return [first]
        steps = zip(*(edge_cases.over_time(first[name]) for name in numbers), strict=True)
        return [first | dict(zip(numbers, step, strict=True)) for step in steps]

    def _add_run(self, key: str, calls: list[Arrays], description: str) -> None:
        """Add calls that start from the first state, as far as the source takes them."""
        with contextlib.suppress(_RejectedError):
            for number, inputs in enumerate(calls):
                self._add(key, inputs, description, edge=True, fresh=not number)

    def _open_sizes(self, key: str) -> SizeGenerator:
        return SizeGenerator(self.inputs.specs[key], self.file, self.source.source.equal_sizes())


def _largest_input(file: Model) -> float:
    """The size of inputs that the file's int8 ops are defined for."""
    roundings = (op for op in file.operators() if op.code == "QUANTIZE")
    grids = (op.output.quantization for op in roundings if op.input(0).dtype == "float32")
    return _MOST_STEPS * min((grid.scale[0] for grid in grids if grid), default=np.inf)


def _refuse_nan(inputs: Arrays) -> None:
    for name, x in inputs.items():
        if x.dtype.kind == "f" and np.isnan(x).any():
            raise UsageError(f"A sample for {name!r} holds NaN, which has no sign. Leave it out.")
