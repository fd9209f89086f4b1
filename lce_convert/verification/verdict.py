"""All that is checked of a conversion, and the warnings that follow from it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lce_convert import flatbuffer
from lce_convert.bridge.source import Source
from lce_convert.common import data
from lce_convert.common.diagnostics import Code, Log
from lce_convert.errors import ConversionError, ModelError, UsageError, VerificationError
from lce_convert.flatbuffer.integers import computes_in_integers
from lce_convert.loading import LoadOptions, load
from lce_convert.loading.tflite.lifting import CUT
from lce_convert.pipeline.stage import Conversion, Stage, run
from lce_convert.pipeline.stages import without
from lce_convert.report.data import Accuracy, Verification
from lce_convert.report.rendering import figure
from lce_convert.runtime import on_c
from lce_convert.runtime.backend import Switches
from lce_convert.verification import accuracy
from lce_convert.verification.blame import blame
from lce_convert.verification.comparison import RuntimeFaultError, compare, replayable
from lce_convert.verification.trial import UnverifiableError

LARGE_ERROR = 0.1  # of the largest output, or of the source's mean error
LARGE_DROP = 0.01  # in accuracy


@dataclass
class Check:
    samples: Any
    tolerance: float | None
    labels: Any = None
    in_c: bool = False
    stride: int = 0  # of the calls by which a search for a size chose
    on_step: Callable[[str], None] = lambda step: None
    log: Log = field(default_factory=lambda: Log("verify"))

    def __post_init__(self) -> None:
        if self.labels is not None and self.samples is None:
            raise UsageError("Labels need their samples. Give those with --data.")
        is_labelled = self.labels is not None and isinstance(self.samples, Iterator)
        given = list(self.samples).__iter__ if is_labelled else replayable(self.samples)
        self.samples, self.labels = data.loaded(given), data.loaded(self.labels)

    def of_conversion(self, stages: Sequence[Stage], made: Conversion) -> Verification | None:
        """None if the comparison cannot be made."""
        try:
            if self.in_c and not on_c.compiler():
                raise UnverifiableError("There is no C compiler. Install gcc or clang.")
            result = self._compare(stages, made, self.tolerance)
            if self.in_c and result.lossy:
                self._compare_c_with_its_file(made, result)
        except UnverifiableError as error:
            what = "C" if self.in_c else "file"
            self.log.note(Code.NOT_VERIFIED, f"The {what} is not verified. {error}")
            return None
        result = self.with_accuracy(result, made.source, made.content)
        if result.tolerance is None and result.error > LARGE_ERROR:
            self._compare_without_loss(stages, made)
            if not result.accuracy:
                cause = f"Lossy steps moved an output by {result.error:.0%} of its largest value."
                self.log.note(Code.LARGE_LOSS, cause, "Give --labels to see the accuracy.")
        if result.accuracy and _is_much_worse(result.accuracy):
            before, after = (figure(result.accuracy, x) for x in _both(result.accuracy))
            cause = f"The {result.accuracy.metric} went from {before} to {after}."
            self.log.note(Code.ACCURACY_FELL, cause, "Use gentler passes, or a larger --max-size.")
        if not result.is_telling:
            cause = (
                f"The outputs hardly varied on the {result.inputs} inputs, so nothing was shown."
            )
            self.log.note(Code.NOTHING_SHOWN, cause, "Pass --data with real samples of each class.")
        return result

    def with_accuracy(self, result: Verification, source: Source, content: bytes) -> Verification:
        """Labels that were only found beside the samples may be meant for something else."""
        inputs = {
            n for names in source.serialized.inputs.values() for n in names if not n.startswith(CUT)
        }
        labels = data.labels_in(self.samples, inputs) if self.labels is None else self.labels
        if labels is None:
            return result
        self.on_step("measuring accuracy")
        if isinstance(labels, dict):
            labels = data.only_labels(labels)
        switches = on_c.IN_C if self.in_c else Switches()
        try:
            found = accuracy.measure(source, content, self.samples, labels, switches, self.stride)
        except accuracy.LabelError as error:
            if self.labels is not None:
                raise
            self.log.warn(f"The labels in the archive were not used. {error}")
            return result
        return replace(result, accuracy=found)

    def _compare(
        self, stages: Sequence[Stage], made: Conversion, tolerance: float | None
    ) -> Verification:
        def check(each: Conversion) -> Verification:
            given = each.source, each.content, self.samples, tolerance
            if not self.in_c:
                return compare(*given, lossy=each.is_lossy)
            rounds = computes_in_integers(flatbuffer.read(each.content))  # otherwise than LiteRT
            return compare(*given, lossy=each.is_lossy or rounds, only=on_c.IN_C)

        try:
            return check(made)
        except (UnverifiableError, RuntimeFaultError):
            raise
        except VerificationError as error:
            self.on_step("finding the pass to blame")
            raise VerificationError(f"{error} {blame(stages, made, check)}") from error

    def _compare_c_with_its_file(self, made: Conversion, in_c: Verification) -> None:
        """So that a fault in the C cannot pass for a loss of the passes."""
        if not computes_in_integers(flatbuffer.read(made.content)):
            with contextlib.suppress(ModelError):  # a file that returns bits is no source
                file = load(made.content, LoadOptions())
                compare(file, made.content, self.samples, None, only=on_c.IN_C)
            return
        error = compare(made.source, made.content, self.samples, None, lossy=True).error
        if in_c.error > 2 * error + LARGE_ERROR:
            self.log.warn(
                f"The C rounds its int8 layers otherwise than LiteRT, and its error is "
                f"{in_c.error:.0%} where the file's is {error:.0%}. "
                "Give --labels to see the accuracy."
            )

    def _compare_without_loss(self, stages: Sequence[Stage], made: Conversion) -> None:
        """So that a fault cannot pass for a loss."""
        lossless = without(stages, [step for step in made.logs if step.lossy])
        # It may need those steps, to fit in 2 GiB for instance.
        with contextlib.suppress(ConversionError, UnverifiableError):
            if not (exact := run(lossless, made.source)).is_lossy:
                self._compare(lossless, exact, None)


def _both(found: Accuracy) -> tuple[float, float]:
    return found.source, found.file


def _is_much_worse(found: Accuracy) -> bool:
    if found.metric == "accuracy":
        return found.file < found.source - LARGE_DROP
    return found.file > (1 + LARGE_ERROR) * found.source + 1e-3
