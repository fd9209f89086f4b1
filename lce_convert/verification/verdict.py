"""All that is checked of a conversion, and the warnings that follow from it."""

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
from lce_convert.loading import LoadOptions, load
from lce_convert.loading.source import Source
from lce_convert.pipeline.stage import Conversion, Phases, run
from lce_convert.pipeline.stages import without
from lce_convert.report.data import Verification
from lce_convert.runtime import on_c
from lce_convert.runtime.backend import Switches
from lce_convert.verification import accuracy, expectation, loss
from lce_convert.verification.blame import blame
from lce_convert.verification.comparison import Comparison, RuntimeFaultError, compare
from lce_convert.verification.episodes import UnverifiableError
from lce_convert.verification.integer_c import check_pieces

_CALLS_OF_PIECES = 8
_MOST_SHRUNK = 64e6  # bytes of weights, past which a lossless copy would double the memory


@dataclass
class Check:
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

    def of_file(self, source: Source, content: bytes, *, lossy: bool) -> Verification:
        return self._concluded(compare(source, content, self.samples, self.tolerance, lossy=lossy))

    def of_conversion(self, stages: Phases, made: Conversion) -> Verification | None:
        """None if the comparison cannot be made."""
        try:
            if self.in_c and not on_c.compiler():
                raise UnverifiableError("There is no C compiler. Install gcc or clang.")
            comparison = self._compare(stages, made, self.tolerance, in_c=self.in_c)
            if self.in_c and comparison.lossy:
                self._compare_c_with_its_file(comparison)
        except UnverifiableError as error:
            what = "C" if self.in_c else "file"
            self.log.note(Code.NOT_VERIFIED, f"The {what} is not verified. {error}")
            return None
        if comparison.lossy:
            self._compare_without_loss(stages, made)
        return self._concluded(comparison)

    def _concluded(self, comparison: Comparison) -> Verification:
        result = self._with_accuracy(comparison.result(), comparison)
        if self.expect is not None:
            given = data.loaded(self.expect), self.samples, comparison, self._switches, self.log
            result = replace(result, expected=expectation.compare_with(*given))
        loss.judge(comparison, result, self.max_loss, self.log)
        if result.sign_flips and (share := 1 - (result.end_to_end_agreement or 0)) > 0.5:
            cause = (
                f"The outputs differ from the source's for {share:.0%} of the samples. Rounding "
                f"flipped {counted(result.sign_flips, 'sign')} that the source itself is unsure "
                "of, and later layers spread that."
            )
            self.log.note(Code.FLIPS_SPREAD, cause, "Give --data and --labels to see the accuracy.")
        if not result.is_telling:
            cause = (
                f"The outputs hardly varied on the {result.inputs} inputs, so nothing was shown."
            )
            self.log.note(Code.NOTHING_SHOWN, cause, "Pass --data with real samples of each class.")
        return result

    def _with_accuracy(self, result: Verification, comparison: Comparison) -> Verification:
        """Labels that were only found beside the samples may be meant for something else."""
        source, content = comparison.original.source, comparison.content
        inputs = {name for names in source.input_names().values() for name in names}
        labels = data.labels_in(self.samples, inputs) if self.labels is None else self.labels
        if labels is None:
            return result
        self.on_step("measuring accuracy")
        if isinstance(labels, dict):
            labels = data.only_labels(labels)
        try:
            found = accuracy.measure(
                source, content, self.samples, labels, self._switches, self.stride
            )
        except accuracy.LabelError as error:
            if self.labels is not None:
                raise
            self.log.warn(f"The labels in the archive were not used. {error}")
            return result
        return replace(result, accuracy=found)

    def _compare(
        self, stages: Phases, made: Conversion, tolerance: float | None, *, in_c: bool
    ) -> Comparison:
        def check(each: Conversion, *, in_c: bool = in_c) -> Comparison:
            given = each.source, each.content, self.samples, tolerance
            if not in_c:
                return compare(*given, lossy=each.is_lossy)
            rounds = computes_in_integers(flatbuffer.read(each.content))  # otherwise than LiteRT
            return compare(*given, lossy=each.is_lossy or rounds, only=on_c.IN_C)

        try:
            return check(made)
        except (UnverifiableError, RuntimeFaultError):
            raise
        except VerificationError as error:
            self.on_step("finding the pass to blame")
            if in_c and _holds(lambda: check(made, in_c=False)):
                cause = "The .tflite is right, so the C that lce-convert made of it is at fault."
            else:
                episode = getattr(error, "episode", None)
                cause = blame(stages, made, lambda each: check(each, in_c=False), episode)
            raise VerificationError(f"{error} {cause}") from error

    def _compare_c_with_its_file(self, in_c: Comparison) -> None:
        """So that a fault in the C cannot pass for a loss of the passes."""
        if computes_in_integers(in_c.model):
            (signature,) = in_c.model.entry_points().values()
            calls = (episode.calls[0] for episode in in_c.agenda.episodes[:_CALLS_OF_PIECES])
            check_pieces(in_c.model, [signature.fed(inputs.values()) for inputs in calls])
            return
        with contextlib.suppress(ModelError):  # a file that returns bits is no source
            file = load(in_c.content, LoadOptions())
            compare(file, in_c.content, self.samples, None, only=on_c.IN_C)

    def _compare_without_loss(self, stages: Phases, made: Conversion) -> None:
        """So that a fault cannot pass for a loss."""
        if sum(x.bytes_before for log in made.logs.values() for x in log.losses) > _MOST_SHRUNK:
            return
        lossless = without(stages, [step for step in made.logs if step.lossy])
        self.on_step("verifying without the lossy steps")
        # It may need those steps, to fit in 2 GiB for instance.
        with contextlib.suppress(ConversionError, UnverifiableError):
            if not (exact := run(lossless, made.source)).is_lossy:
                self._compare(lossless, exact, None, in_c=False)


def _holds(check: Callable[[], object]) -> bool:
    try:
        check()
    except VerificationError:
        return False
    return True
