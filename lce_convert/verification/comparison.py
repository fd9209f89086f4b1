"""Run a file beside its source on every runtime setting, and gather the figures."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lce_convert import flatbuffer
from lce_convert.errors import InterpreterError, VerificationError
from lce_convert.flatbuffer.integers import computes_in_integers, has_integer_kernels
from lce_convert.loading.source import Source
from lce_convert.reference.perturbation import Noise
from lce_convert.report.data import Verification
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import MissingKernelError
from lce_convert.verification import figures
from lce_convert.verification.cases import Outcome, TestCase, UnverifiableError
from lce_convert.verification.comparator import Comparator
from lce_convert.verification.converted_model import ConvertedModel, matching_keys, paired
from lce_convert.verification.input_generator import MOST_SAMPLES, InputGenerator
from lce_convert.verification.output_kinds import Meaning, OutputKind, kind_of
from lce_convert.verification.settings import calls_worth_making, describe, settings_for
from lce_convert.verification.source_model import SourceModel

TOLERANCE = 1e-3  # of a channel's largest value, for a lossless file


class RuntimeFaultError(VerificationError):
    """The file is right on some runtime settings, and wrong on others."""


class Comparison:
    """A file beside its source. The constructor raises `VerificationError` if they differ."""

    def __init__(
        self,
        source: Source,
        content: bytes,
        samples: Any,
        tolerance: float | None,
        *,
        lossy: bool = False,
        only: Switches | None = None,
        is_brief: bool = False,
    ) -> None:
        """A comparison that `is_brief` takes no more of the samples than it would of noise."""
        self.content, self.model, self.lossy = content, flatbuffer.read(content), lossy
        self.tolerance = TOLERANCE if tolerance is None and not lossy else tolerance
        self.source, self.has_samples = SourceModel(source, self.model), samples is not None
        if self.source.is_random:
            raise UnverifiableError("The model draws random numbers, so no two runs agree.")
        self.keys = matching_keys(self.model, list(self.source.inputs.specs))
        self.generator = InputGenerator(self.source, self.model, len(content), lossy=lossy)
        most_samples = self.generator.count if is_brief else MOST_SAMPLES
        self.cases = self.generator.generate(list(self.keys), samples, most_samples)
        self.outcomes: dict[Switches, list[Outcome]] = {}  # of the ordinary test cases
        self.runtime = ""
        self._run_on_each([only] if only else settings_for(self.model))
        self._check_tolerance()

    @cached_property
    def losses(self) -> list[figures.OutputLoss]:
        """The loss of each output, on the first setting."""
        return self._losses(next(iter(self.outcomes.values())))

    @cached_property
    def kinds(self) -> dict[tuple[str, str], OutputKind]:
        """The kind of each output, by the source's key and name."""
        signatures, kinds = self.model.entry_points(), {}
        for key, own in self.keys.items():
            names, signature = self.source.plain().final_activations[key], signatures[own]
            for name, y in paired(signature.outputs, names).items():
                kinds[key, name] = kind_of(signature.subgraph, y)
        return kinds

    @cached_property
    def error(self) -> float:
        if self.lossy:
            return max(loss.error for x in self.outcomes.values() for loss in self._losses(x))
        return max(x.error or 0 for outcomes in self.outcomes.values() for x in outcomes)

    def result(self) -> Verification:
        settings, (first, *_) = self.outcomes.values(), self.outcomes.values()
        is_telling = all(map(self.generator.is_telling, self.keys))
        tolerance = TOLERANCE if self.tolerance is None else self.tolerance
        outputs = (loss.pairs for outcomes in settings for loss in self._losses(outcomes))
        end_to_end = figures.end_to_end(outputs, tolerance)
        embeddings = [x.cosines.mean() for x in self.losses if x.kind.kind is Meaning.EMBEDDINGS]
        return Verification(
            calls=sum(outcome.error is not None for outcome in first),
            inputs="given" if self.has_samples else "seeded",
            runtime=self.runtime,
            lossy=self.lossy,
            error=self.error,
            tolerance=self.tolerance,
            top1_agreement=self._top1_agreement() if is_telling else None,
            sign_flips=max(sum(x.flips for x in outcomes) for outcomes in settings),
            settings=list(map(describe, self.outcomes)),
            is_telling=is_telling,
            hard_calls=sum(case.is_edge_case for case in self.cases),
            end_to_end_error=end_to_end.error,
            end_to_end_agreement=None if self.lossy else end_to_end.agreeing_samples,
            differing_values=None if self.lossy else end_to_end.differing_values,
            against=self.source.source.described,
            unsteady_calls=max(sum(x.is_within_control for x in outcomes) for outcomes in settings),
            on_integer_kernels=self._is_on_integer_kernels,
            cosine=float(min(embeddings)) if embeddings else None,
        )

    @property
    def _is_on_integer_kernels(self) -> bool:
        """Whether the source leaves its rounding to integer kernels, and the file uses some."""
        return self.source.source.rounds_to_int8 and has_integer_kernels(self.model)

    def _run_on_each(self, settings: Sequence[Switches]) -> None:
        """Run every setting. Once one shows the int8 ops right, others may round otherwise."""
        tolerance = None if self.lossy else self.tolerance
        comparator = Comparator(self.source, self.cases, tolerance, self.generator.count)
        noise = Noise.FLOATS_AND_CODES if self._is_on_integer_kernels else Noise.FLOATS
        failures = self._failures(settings, comparator, noise)
        if (
            failures
            and self.outcomes
            and noise is Noise.FLOATS
            and computes_in_integers(self.model)
        ):
            failures = self._failures(list(failures), comparator, Noise.FLOATS_AND_CODES)
        if failures:
            raise _summary(failures, list(self.outcomes))
        comparator.check_reference()

    def _failures(
        self, settings: Sequence[Switches], comparator: Comparator, noise: Noise
    ) -> dict[Switches, VerificationError]:
        failures = {}
        for switches in settings:
            try:
                self._run_on(switches, comparator, noise)
            except MissingKernelError as missing:
                raise UnverifiableError(str(missing)) from missing
            except InterpreterError as error:
                failures[switches] = VerificationError(f"The converted file does not run. {error}")
                self.source.recover()
            except VerificationError as failure:
                failures[switches] = failure
        return failures

    def _run_on(self, switches: Switches, comparator: Comparator, noise: Noise) -> None:
        """The first setting that is right gets every test case, and the others the first few."""
        converted = ConvertedModel(self.model, self.content, switches, list(self.keys))
        is_first = not self.outcomes
        cases = self.cases if is_first else self._affordable(switches)
        outcomes = comparator.compare(converted, cases, noise, thorough=is_first)
        self.outcomes[switches] = [outcome for outcome in outcomes if outcome.case.is_ordinary]
        self.runtime = self.runtime or converted.runner.runtime

    def _affordable(self, switches: Switches) -> list[TestCase]:
        most = max(1, int(min(calls_worth_making(self.model, switches.kernel), len(self.cases))))
        ordinary = [case for case in self.cases if not case.is_edge_case]
        edge_cases = [case for case in self.cases if case.is_edge_case]
        if self.has_samples:
            return ordinary[: min(most, self.generator.count)] + edge_cases[:most]
        return ordinary[:most] + edge_cases[:most]

    def _losses(self, outcomes: list[Outcome]) -> list[figures.OutputLoss]:
        by_key = defaultdict(list)
        for outcome in outcomes:
            by_key[outcome.case.key].append(outcome)
        return [
            figures.OutputLoss(
                kind,
                [(x.got[name], x.want[name]) for x in by_key[key]],
                [x.case.inputs for x in by_key[key]],
            )
            for (key, name), kind in self.kinds.items()
            if by_key[key]
        ]

    def _top1_agreement(self) -> float | None:
        shares = [loss.top1_agreement for loss in self.losses if loss.top1_agreement is not None]
        return float(np.min(shares)) if shares else None

    def _check_tolerance(self) -> None:
        if self.lossy and self.tolerance is not None and self.error > self.tolerance:
            agreement = self._top1_agreement()
            top = "" if agreement is None else f", and top-1 agreement is {agreement:.1%}"
            raise VerificationError(
                f"The error is {self.error:.3g} of a channel's largest value, over the tolerance "
                f"of {self.tolerance:g}{top}. Use a gentler pass, or raise --tolerance."
            )


def _summary(
    failures: dict[Switches, VerificationError], right: Sequence[Switches]
) -> VerificationError:
    first = next(iter(failures.values()))
    if not right:
        return first
    wrong_on, right_on = (", ".join(map(describe, group)) for group in (failures, right))
    return RuntimeFaultError(f"{first} That is so on {wrong_on}, but not on {right_on}.")
