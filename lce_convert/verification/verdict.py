"""All that is checked of a conversion, and the errors and warnings that follow from it."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from lce_convert import flatbuffer
from lce_convert.common import data
from lce_convert.common.diagnostics import Code, Log
from lce_convert.common.text import counted
from lce_convert.errors import ConversionError, ModelError, UsageError, VerificationError
from lce_convert.flatbuffer.integers import computes_in_integers
from lce_convert.int8.emission import EmitIntegerOps
from lce_convert.loading import LoadOptions, load
from lce_convert.loading.source import Source
from lce_convert.pipeline.stage import Conversion, Phases, flat, run
from lce_convert.pipeline.stages import without
from lce_convert.report.data import Verification
from lce_convert.report.rendering import OTHER_ROUNDING
from lce_convert.runtime import on_c
from lce_convert.runtime.backend import Switches
from lce_convert.verification import accuracy, blame, expectation, integer_c, loss
from lce_convert.verification.cases import UnverifiableError
from lce_convert.verification.comparison import Comparison, RuntimeFaultError

_CALLS_OF_PIECES = 8
_MOST_SHRUNK = 64e6  # bytes of weights, past which a lossless copy would double the memory


class StageFaultError(VerificationError):
    """The file is wrong, and is right without this stage or step."""

    def __init__(self, message: str, culprit: blame.Culprit) -> None:
        super().__init__(message)
        self.culprit = culprit


@dataclass
class Verifier:
    samples: Any
    tolerance: float | None
    labels: Any = None
    max_loss: float | None = None
    in_c: bool = False
    stride: int = 0  # of the calls by which a search for a size chose
    on_step: Callable[[str], None] = lambda step: None
    expect: Any = None
    log: Log = field(default_factory=lambda: Log("verify"))

    def __post_init__(self) -> None:
        if self.labels is not None and self.samples is None:
            raise UsageError("Labels need their samples. Give those with --data.")
        if self.expect is not None and self.samples is None:
            raise UsageError("Expected outputs need their samples. Give those with --data.")
        loss.check_limit(self.max_loss)
        self.samples, self.labels = data.replayable(self.samples), data.loaded(self.labels)

    @property
    def _switches(self) -> Switches:
        return on_c.IN_C if self.in_c else Switches()

    def verify_file(self, source: Source, content: bytes, *, lossy: bool) -> Verification:
        comparison = Comparison(source, content, self.samples, self.tolerance, lossy=lossy)
        return self._concluded(comparison, comparison.result())

    def verify_conversion(self, stages: Phases, made: Conversion) -> Verification | None:
        """Verify a conversion. It warns and returns None if the comparison cannot be made."""
        try:
            if self.in_c:
                comparison, result = self._compare_c(stages, made)
            else:
                comparison = self._compare(stages, made, self.tolerance)
                result = comparison.result()
        except UnverifiableError as error:
            what = "C" if self.in_c else "file"
            self.log.note(Code.NOT_VERIFIED, f"The {what} is not verified. {error}")
            return None
        unrounded = made.source.without_dynamic_rounding()
        if comparison.lossy or unrounded:
            self._compare_without_loss(stages, made, unrounded)
        return self._concluded(comparison, result)

    def _compare(
        self,
        stages: Phases,
        made: Conversion,
        tolerance: float | None,
        *,
        is_brief: bool = False,
    ) -> Comparison:
        """Compare a .tflite with its source. An error says what made it wrong."""

        def check(each: Conversion) -> Comparison:
            given = each.source, each.content, self.samples, tolerance
            return Comparison(*given, lossy=each.is_lossy, is_brief=is_brief)

        try:
            return check(made)
        except UnverifiableError:
            raise
        except VerificationError as error:
            self.on_step("finding the pass to blame")
            is_runtimes = isinstance(error, RuntimeFaultError)
            if culprit := blame.find_culprit(stages, made, check, only_optimizations=is_runtimes):
                raise StageFaultError(f"{error} {blame.accusation(culprit)}", culprit) from error
            cause = "So the cause is that runtime. Try another --target."
            if not is_runtimes:
                cause = blame.cause_outside_the_stages(stages, made, getattr(error, "case", None))
            raise VerificationError(f"{error} {cause}") from error

    def _compare_c(self, stages: Phases, made: Conversion) -> tuple[Comparison, Verification]:
        if not on_c.compiler():
            raise UnverifiableError("There is no C compiler. Install gcc or clang.")
        if computes_in_integers(flatbuffer.read(made.content)):
            return self._compare_integer_c(stages, made)
        try:
            given = made.source, made.content, self.samples, self.tolerance
            comparison = Comparison(*given, lossy=made.is_lossy, only=on_c.IN_C)
        except UnverifiableError:
            raise
        except VerificationError as error:
            self._compare(stages, made, self.tolerance)
            cause = "The .tflite is right, so the C that lce-convert made of it is at fault."
            raise VerificationError(f"{error} {cause}") from error
        if comparison.lossy:  # so that a fault in the C cannot pass for a loss of the passes
            with contextlib.suppress(ModelError):  # a file that returns bits is no source
                file = load(made.content, LoadOptions())
                Comparison(file, made.content, self.samples, None, only=on_c.IN_C, is_brief=True)
        return comparison, comparison.result()

    def _compare_integer_c(
        self, stages: Phases, made: Conversion
    ) -> tuple[Comparison, Verification]:
        """Hold the .tflite against the source, and the C against TFLite Micro's reading of it."""
        comparison = self._compare(stages, made, self.tolerance)
        (signature,) = comparison.model.entry_points().values()
        cases = comparison.cases[:_CALLS_OF_PIECES]
        integer_c.check_pieces(comparison.model, [signature.fed(x.inputs.values()) for x in cases])
        result = comparison.result()
        return comparison, replace(
            result, runtime="c", settings=[*result.settings, integer_c.WHERE]
        )

    def _compare_without_loss(
        self, stages: Phases, made: Conversion, unrounded: Source | None
    ) -> None:
        """Verify the conversion without its lossy steps, so that no fault passes for a loss."""
        if sum(x.bytes_before for log in made.logs.values() for x in log.losses) > _MOST_SHRUNK:
            return
        rounding = [stage for stage in flat(stages) if stage.name == EmitIntegerOps.name]
        lossy = [step for step in made.logs if step.lossy]
        lossless = without(stages, [*lossy, *rounding] if unrounded else lossy)
        self.on_step("verifying without the lossy steps")
        # It may need those steps, to fit in 2 GiB for instance.
        with contextlib.suppress(ConversionError, UnverifiableError):
            if not (exact := run(lossless, unrounded or made.source)).is_lossy:
                self._compare(lossless, exact, None, is_brief=True)

    def _concluded(self, comparison: Comparison, result: Verification) -> Verification:
        result = self._with_accuracy(result, comparison)
        if self.expect is not None:
            given = data.loaded(self.expect), self.samples, comparison, self._switches, self.log
            result = replace(result, expected=expectation.compare_with(*given))
        loss.judge(comparison, result, self.max_loss, self.log)
        if result.mostly_differs:
            self._warn_that_outputs_differ(result)
        if not result.is_telling:
            self._warn_that_nothing_was_shown(result)
        return result

    def _warn_that_outputs_differ(self, result: Verification) -> None:
        share = 1 - (result.end_to_end_agreement or 0)
        why = "The source differs as far from itself when its last bits change."
        if result.on_integer_kernels:
            why = f"{OTHER_ROUNDING}, and later layers spread that."
        elif result.sign_flips:
            why = (
                f"Rounding flipped {counted(result.sign_flips, 'sign')} that the source itself is "
                "unsure of, and later layers spread that."
            )
        cause = f"The outputs differ from the source's for {share:.0%} of the samples. {why}"
        self.log.note(Code.FLIPS_SPREAD, cause, loss.how_to_see_the_accuracy(result))

    def _warn_that_nothing_was_shown(self, result: Verification) -> None:
        cause = f"The outputs hardly varied on the {result.inputs} inputs, so nothing was shown."
        cure = "Pass --data with real samples of each class."
        if result.inputs == "given":
            cure = "Check that the samples are scaled as in training, and hold each class."
        self.log.note(Code.NOTHING_SHOWN, cause, cure)

    def _with_accuracy(self, result: Verification, comparison: Comparison) -> Verification:
        """Labels that were only found beside the samples may be meant for something else."""
        inputs = {name for specs in comparison.source.inputs.specs.values() for name in specs}
        labels = data.labels_in(self.samples, inputs) if self.labels is None else self.labels
        if labels is None:
            return result
        self.on_step("measuring accuracy")
        if isinstance(labels, dict):
            labels = data.only_labels(labels)
        try:
            found = accuracy.measure(comparison, self.samples, labels, self._switches, self.stride)
        except accuracy.LabelError as error:
            if self.labels is not None:
                raise
            self.log.warn(f"The labels in the archive were not used. {error}")
            return result
        return replace(result, accuracy=found)
