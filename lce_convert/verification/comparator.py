"""Judge a file on one runtime setting, by one rule.

An output may differ from the source's by the tolerance, or as far as the source differs from
itself in the control.
"""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.reference.perturbation import Noise
from lce_convert.reference.protocol import Outputs
from lce_convert.verification.alignment import Aligner, Alignment
from lce_convert.verification.cases import MismatchError, Outcome, TestCase
from lce_convert.verification.control import MARGIN, Control
from lce_convert.verification.converted_model import ConvertedModel, InstrumentedModel, paired
from lce_convert.verification.metrics import Scale, differences, padded_alike
from lce_convert.verification.source_model import SOURCE_ERRORS, SourceModel

_SECOND_OPINIONS = 2  # calls in which the model itself is run beside our reference
_NO_DIGIT_LEFT = 0.5  # as an error
_UNRECOGNIZABLE = 0.1  # the median error of an output that could be another model's


class Result(NamedTuple):
    """An output of a signature, or the scores behind it."""

    key: str
    name: str
    is_scores: bool = False


Errors = dict[Result, Array]  # of each element, as a share of its scale


class Comparator:
    def __init__(
        self,
        source: SourceModel,
        cases: Sequence[TestCase],
        tolerance: float | None,
        most_aligned: int,
    ) -> None:
        """Without a tolerance the file is lossy, and only what is not finite is a fault.

        Once `most_aligned` ordinary calls have needed the control, later ones are only run.
        """
        self.source, self.cases, self.most_aligned = source, cases, most_aligned
        self.tolerance = np.finfo(np.float64).max if tolerance is None else tolerance
        self.is_lossy = tolerance is None
        seen: dict[Result, list[Array]] = {}
        for case in (case for case in cases if case.is_ordinary):
            for result, y in _results(case.key, case.wanted).items():
                seen.setdefault(result, []).append(y)
        self.scales = {result: Scale(outputs) for result, outputs in seen.items()}

    def compare(
        self, converted: ConvertedModel, cases: Iterable[TestCase], noise: Noise, *, thorough: bool
    ) -> list[Outcome]:
        """Raise `MismatchError` unless the file passes. `thorough` compares its scores too."""
        return _Session(self, converted, noise, thorough).run(cases)

    def check_reference(self) -> None:
        """Hold the source, as we froze it, against the model itself."""
        if self.is_lossy or not self.source.is_callable:
            return
        for case in self.cases[:_SECOND_OPINIONS]:
            # Channels-first kernels, say, fail, since only the reference can run them on a CPU.
            with contextlib.suppress(*SOURCE_ERRORS):
                outputs = self.source.source.call(case.key, case.inputs)
                own = Outputs({name: np.asarray(y) for name, y in outputs.items()}, {})
                if result := self.unexplained(case, own, case.wanted, self._free_control(case)):
                    layers = self.source.plain().last_layers[case.key, result.name]
                    how = "matches our copy of the source, but not the source itself"
                    raise MismatchError(layers, f"output {result.name!r} {how}", case)

    def errors(self, key: str, got: Outputs, want: Outputs) -> Errors:
        found, errors = _results(key, got), {}
        for result, y in _results(key, want).items():
            if result.is_scores and (result not in found or found[result].size != y.size):
                continue
            own = found[result].reshape(y.shape) if result.is_scores else found[result]
            scale = self.scales[result].of(y) if result in self.scales else Scale([y]).of(y)
            with np.errstate(over="ignore"):
                errors[result] = differences(own, y) / scale.astype(np.float64)
        return errors

    def unexplained(
        self, case: TestCase, got: Outputs, want: Outputs, control: Iterable[Outputs]
    ) -> Result | None:
        """The first result that is beyond both the tolerance and the control, if there is one."""
        doubts = self.errors(case.key, got, want)
        doubts = {x: errors for x, errors in doubts.items() if _largest(errors) > self.tolerance}
        allowed: Errors = {}
        if doubts:
            for outputs in control:
                for result, errors in self.errors(case.key, outputs, want).items():
                    allowed[result] = np.maximum(allowed.get(result, 0), MARGIN * errors)
                doubts = {x: e for x, e in doubts.items() if not self._is_within(e, allowed[x])}
                if not doubts:
                    break
        return next(iter(doubts), None)

    def _is_within(self, errors: Array, allowed: Array) -> bool:
        """Whether the errors are no larger than the control allows, and no more numerous.

        Where the control leaves no digit standing, as of the sine of 1e8, any number will do.
        """
        wrong, unsure = (np.count_nonzero(x > self.tolerance) for x in (errors, allowed))
        is_noise = _largest(allowed) >= MARGIN * _NO_DIGIT_LEFT and _largest(errors) < np.inf
        return bool(
            (is_noise or _largest(errors) <= _largest(allowed)) and wrong <= MARGIN * unsure
        )

    def _free_control(self, case: TestCase) -> Iterable[Outputs]:
        control = Control(self.source, Noise.FLOATS, xnnpack=True)
        control.start(case)
        return control.outputs()


class _Session:
    """The calls on one interpreter, which follow each other so that a leaking state shows."""

    def __init__(
        self, comparator: Comparator, converted: ConvertedModel, noise: Noise, thorough: bool
    ) -> None:
        self.comparator, self.source, self.converted = comparator, comparator.source, converted
        self.reference = self.source.plain(xnnpack=converted.switches.xnnpack)
        self.noise, self.with_scores = noise, None
        if thorough:
            activations = self.reference.final_activations
            self.with_scores = InstrumentedModel(converted, activations, with_taps=False)
        # A lossy detector may find more boxes or fewer, which is a loss and no fault.
        codes = {op.code for op in converted.model.operators()}
        self.may_find_others = comparator.is_lossy and not codes.isdisjoint(traits.SEARCHES)
        self.unaligned: list[TestCase] = []  # the calls that the aligner's state still lacks
        self.aligned = 0
        self.unrecognizable: list[MismatchError] = []

    @cached_property
    def aligner(self) -> Aligner:
        return Aligner(self.source, self.converted, self.comparator.cases, self.noise)

    def run(self, cases: Iterable[TestCase]) -> list[Outcome]:
        outcomes = [self._judge(case) for case in cases]
        judged = sum(x.case.is_ordinary and x.error is not None for x in outcomes)
        if 2 * len(self.unrecognizable) > judged:
            raise self.unrecognizable[0]
        if self.aligned:
            self.aligner.control.finish()
        return outcomes

    def _judge(self, case: TestCase) -> Outcome:
        got, want = self._call_both(case)
        error = _worst(self.comparator.errors(case.key, got, want))
        if error <= self.comparator.tolerance:
            return Outcome(case, got.values, want.values, error)
        if case.is_ordinary and self.aligned >= self.comparator.most_aligned and error < np.inf:
            return Outcome(case, got.values, want.values, None)
        return self._judge_by_control(case, got, want.values)

    def _call_both(self, case: TestCase) -> tuple[Outputs, Outputs]:
        """Call the file and the source, with the same XNNPACK setting where that matters."""
        is_rerun = self.reference is not self.source.plain()
        if case.resets_state:
            self.converted.runner.reset()
            if self.with_scores:
                self.with_scores.reset()
            if is_rerun:
                self.reference.reset()
        if case.resets_state or not self.source.has_state:
            self.unaligned.clear()
        self.unaligned.append(case)
        want = self.reference.run(case.key, case.inputs) if is_rerun else case.wanted
        values = paired(self.converted.run(case.key, case.inputs), want.values)
        scores = self.with_scores.observe(case.key, case.inputs).scores if self.with_scores else {}
        if self.may_find_others:
            both = {name: padded_alike(values[name], y) for name, y in want.values.items()}
            got, wanted = ({name: pair[side] for name, pair in both.items()} for side in (0, 1))
            return Outputs(got, {}), Outputs(wanted, {})
        return Outputs(values, scores), want

    def _judge_by_control(self, case: TestCase, got: Outputs, plain: Arrays) -> Outcome:
        comparator, aligner = self.comparator, self.aligner
        *_, alignment = map(aligner.align, self.unaligned)
        self.unaligned.clear()
        self.aligned += 1
        if got.scores:
            got = Outputs(got.values, alignment.observation.scores)
        errors = comparator.errors(case.key, got, alignment.outputs)
        if (error := _worst(errors)) <= comparator.tolerance:
            return Outcome(case, got.values, plain, error, alignment.flips)
        if result := comparator.unexplained(
            case, got, alignment.outputs, aligner.control.outputs()
        ):
            raise self._mismatch(case, result, got, alignment)
        if alignment.has_free_sites and case.is_ordinary:
            self._note_if_unrecognizable(case, errors, got, alignment)
        return Outcome(case, got.values, plain, 0, alignment.flips, is_within_control=True)

    def _note_if_unrecognizable(
        self, case: TestCase, errors: Errors, got: Outputs, alignment: Alignment
    ) -> None:
        """Flips at free sites can turn the control into noise, which would excuse any file."""
        medians = {result: np.median(found) for result, found in errors.items() if found.size}
        if medians[worst := max(medians, key=medians.__getitem__)] > _UNRECOGNIZABLE:
            self.unrecognizable.append(self._mismatch(case, worst, got, alignment))

    def _mismatch(
        self, case: TestCase, result: Result, got: Outputs, alignment: Alignment
    ) -> MismatchError:
        if alignment.wrong_sites:
            site, wrong, total = alignment.wrong_sites[0]
            values = "signs" if site.is_step else "codes"
            reader = site.value.node.layer
            how = f"{wrong:,} of the {total:,} {values} that {reader!r} reads are wrong"
            return MismatchError(site.layers, how, case)
        own, wanted = got.values[result.name], alignment.outputs.values[result.name]
        error = _largest(self.comparator.errors(case.key, got, alignment.outputs)[result])
        if own.shape != wanted.shape:
            how = f"has the shape {own.shape}, not {wanted.shape}"
        elif error == np.inf:
            how = "is not finite"
        else:
            where = " before its last op squashes it" if result.is_scores else ""
            how = f"is off by {error:.3g} of its channel's largest value{where}"
        layers = self.aligner.reference.last_layers[case.key, result.name]
        return MismatchError(layers, f"output {result.name!r} {how}", case)


def _results(key: str, outputs: Outputs) -> dict[Result, Array]:
    values = {Result(key, name): y for name, y in outputs.values.items()}
    return values | {Result(key, name, is_scores=True): y for name, y in outputs.scores.items()}


def _largest(errors: Array) -> float:
    return float(errors.max(initial=0))


def _worst(errors: Mapping[Result, Array]) -> float:
    return max(map(_largest, errors.values()), default=0.0)
