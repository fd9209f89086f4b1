"""`lce_convert.Converter`: the stock converter's face, on our pipeline."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import tensorflow as tf

from lce_convert import flatbuffer
from lce_convert.budget import search
from lce_convert.budget.limits import Limits
from lce_convert.common.child import child
from lce_convert.common.data import replayable
from lce_convert.common.diagnostics import NEED_FIXED_SIZES, WARNINGS, Code, Diagnostic
from lce_convert.common.option_values import AUTO
from lce_convert.common.text import byte_count
from lce_convert.errors import (
    ConversionError,
    ConversionWarning,
    PassError,
    UsageError,
    VerificationError,
)
from lce_convert.firmware.plan import Plan
from lce_convert.firmware.sources import sources
from lce_convert.loading import load
from lce_convert.loading.source import Source
from lce_convert.options import Options
from lce_convert.pipeline import pass_list, stock_settings
from lce_convert.pipeline.dumps import Dumps
from lce_convert.pipeline.stage import Conversion, Phases, run
from lce_convert.pipeline.stages import stages, without
from lce_convert.report import assembly
from lce_convert.report.data import Budget, Verification
from lce_convert.report.report import Report
from lce_convert.runtime.runner import Runner
from lce_convert.runtime.vectors import vector_for
from lce_convert.verification.dependence import check_dependence
from lce_convert.verification.loss import check_limit
from lce_convert.verification.verdict import StageFaultError, Verifier

_NO_FALLBACK = "LCE_CONVERT_NO_FALLBACK"  # set by our tests, where a wrong stage must not hide


class Converter(tf.lite.TFLiteConverter, Options):
    """The stock converter, with passes. Its attributes are described in docs/python.md."""

    def __init__(self, model: Any, trackable_obj: Any = None) -> None:
        """Take a path, the bytes of a .tflite, a model of Keras or ONNX, or functions."""
        tf.lite.TFLiteConverter.__init__(self, [], trackable_obj)
        Options.__init__(self, inference_input_type=tf.float32, inference_output_type=tf.float32)
        self.on_step: Callable[[str], None] = lambda step: None
        self._model = model
        self._tags: Sequence[str] = ("serve",)
        self._last: _Result | None = None

    @classmethod
    def from_keras_model(cls, model: Any) -> "Converter":
        return cls(model)

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: str | os.PathLike[str],
        signature_keys: Sequence[str] | None = None,
        tags: Iterable[str] | None = None,
    ) -> "Converter":
        converter = cls(saved_model_dir)
        converter.signature_keys = signature_keys or ()
        converter._tags = tuple(tags or converter._tags)
        return converter

    @classmethod
    def from_concrete_functions(
        cls, funcs: Sequence[Any], trackable_obj: Any = None
    ) -> "Converter":
        return cls(list(funcs), trackable_obj)

    def convert(self, *, verify: bool = True) -> bytes:
        if not self.experimental_new_converter:
            message = "TensorFlow has dropped toco, so MLIR converts this model."
            warnings.warn(message, ConversionWarning, stacklevel=2)
        self._last = None
        if verify:
            child(Runner.__module__)  # which starts while we convert
        result = self._with_the_sizes_that_it_needs()
        if verify:
            result = self._verified(result)
        self._last = result  # only now, or `c_files` would hand out what was refused
        _warn(result.warnings)
        return result.conversion.content

    @property
    def report(self) -> Report:
        """The report of the last conversion."""
        return self._converted().report

    def verify(
        self, data: Any = None, tolerance: float | None = None, labels: Any = None
    ) -> Verification | None:
        """Compare the last conversion with its source. None, and a warning, if it cannot run."""
        result = self._converted()
        _warn(self._verify(result, data, tolerance, labels))
        return result.report.verification

    def c_files(self, name: str) -> dict[str, str]:
        """The last conversion as C: the text of each file, by its name."""
        model = flatbuffer.read(self._converted().conversion.content)
        return sources(model, name, vector_for(model))

    def _with_the_sizes_that_it_needs(self) -> "_Result":
        """Convert with the model's open sizes, unless that fails or leaves a layer unpacked."""
        listed, source, budget = self._prepare()
        if not source.has_open_sizes():
            return self._run(listed, source, budget)
        try:
            result = self._unchecked(listed, source, budget)
        except PassError:
            raise
        except ConversionError as error:
            return self._run(*self._prepare(f"converting it ({str(error).split('. ')[0]})"))
        if any(each.code in NEED_FIXED_SIZES for each in result.warnings):
            return self._run(*self._prepare("packing its low-bit layers"))
        return self._checked(result)

    def _prepare(self, fixed_for: str = "") -> tuple[Phases, Source, Budget | None]:
        """Load the model, and settle the stages that it goes through."""
        self.representative_dataset = replayable(self.representative_dataset)
        check_limit(self.max_loss)
        loading, limits = self.load_options(self._tags), self._limits()
        loading = replace(loading, fixed_for=loading.fixed_for or fixed_for)
        recipe = stock_settings.recipe_of(self, pass_list.resolve(self.passes, loading.modules))
        self.on_step("loading")
        source, budget = load(self._model, loading), None
        source.wants_int8 = recipe.integers.is_asked_for
        if limits.size or limits.ram or limits.is_automatic:
            self.on_step("searching for the passes that fit")
            recipe, budget = search.fit(recipe, source, limits, self.labels)
        return stages(recipe, source), source, budget

    def _run(self, listed: Phases, source: Source, budget: Budget | None) -> "_Result":
        return self._checked(self._unchecked(listed, source, budget))

    def _unchecked(self, listed: Phases, source: Source, budget: Budget | None) -> "_Result":
        dumps = None if self.dump_dir is None else Dumps(self.dump_dir)
        conversion = run(listed, source, self.on_step, dumps)
        check_dependence(conversion)
        plan = Plan.of(flatbuffer.read(conversion.content)) if self._in_c() else None
        return _Result(listed, conversion, budget, plan)

    def _checked(self, result: "_Result") -> "_Result":
        if self.strict:
            _refuse_float_layers(result.report)
        return result

    def _verified(self, result: "_Result") -> "_Result":
        """The result, or the one without an optimization that made it wrong."""
        try:
            self._verify(result, self.representative_dataset)
        except StageFaultError as fault:
            if self.strict or os.environ.get(_NO_FALLBACK) or not fault.culprit.is_optimization:
                raise
            return self._without_the_culprit(result, fault)
        return result

    def _without_the_culprit(self, wrong: "_Result", fault: StageFaultError) -> "_Result":
        listed = without(wrong.stages, [fault.culprit])
        try:
            result = self._run(listed, wrong.conversion.source, wrong.budget)
            self._verify(result, self.representative_dataset)
        except (ConversionError, VerificationError):
            raise fault from None
        if not result.report.verification or not self._limits().allow(result.conversion.content):
            raise fault
        cause = f"{fault.culprit.name!r} was left out, so the file may be larger or slower."
        why = f"With it, verification failed. {fault}"
        result.report.diagnostics.append(Diagnostic(Code.STAGE_LEFT_OUT, "convert", "", cause, why))
        return result

    def _verify(
        self, result: "_Result", data: Any, tolerance: float | None = None, labels: Any = None
    ) -> list[Diagnostic]:
        """Put the verification into the result's report, and return its warnings."""
        self.on_step("verifying")
        labels, budget = self.labels if labels is None else labels, result.budget
        if data is None and (labels is not None or self.expect is not None):
            data = self.representative_dataset
        verifier = Verifier(
            samples=data,
            tolerance=self.tolerance if tolerance is None else tolerance,
            labels=labels,
            max_loss=self.max_loss,
            in_c=result.plan is not None,
            stride=budget.stride if budget and data is self.representative_dataset else 0,
            on_step=self.on_step,
            expect=self.expect,
        )
        report, log = result.report, verifier.log
        report.diagnostics = [x for x in report.diagnostics if x.pass_name != log.pass_name]
        report.verification = verifier.verify_conversion(result.stages, result.conversion)
        report.diagnostics += log.diagnostics
        return log.diagnostics

    def _limits(self) -> Limits:
        is_automatic = isinstance(self.max_size, str) and self.max_size.strip().lower() == AUTO
        size = None if is_automatic else self._bytes("max_size")
        limits = Limits(size, self._bytes("max_ram"), self._in_c(), self.max_loss, is_automatic)
        if limits.ram and not limits.in_c:
            raise UsageError("max_ram limits generated C. Set the format to 'c', or leave it out.")
        return limits

    def _bytes(self, attribute: str) -> int | None:
        given = getattr(self, attribute)
        try:
            return None if given is None else byte_count(given)
        except ValueError:
            raise UsageError(
                f"{attribute} is {given!r}. Give a number of bytes, or a size such as '32KB'."
            ) from None

    def _in_c(self) -> bool:
        if self.format not in ("tflite", "c"):
            raise UsageError(f"The format is {self.format!r}. Choose from: tflite, c.")
        return self.format == "c"

    def _converted(self) -> "_Result":
        if self._last is None:
            raise UsageError("Nothing has been converted yet. Call convert() first.")
        return self._last


@dataclass
class _Result:
    """A finished conversion, with what its report is made of."""

    stages: Phases
    conversion: Conversion
    budget: Budget | None
    plan: Plan | None  # of the C

    @cached_property
    def report(self) -> Report:
        """The report, which is made only when it is asked for, since a large file takes a while."""
        logs = self.conversion.logs
        passes = [log for step, log in logs.items() if step.is_pass]
        content = self.conversion.content
        return assembly.assemble(content, list(logs.values()), passes, self.budget, self.plan)

    @property
    def warnings(self) -> list[Diagnostic]:
        if "report" in vars(self):
            return self.report.diagnostics
        return assembly.diagnostics_in(list(self.conversion.logs.values()), self.budget)


def _refuse_float_layers(report: Report) -> None:
    for layer in report.layers:
        if layer.stayed_float:
            raise ConversionError(
                f"The low-bit layer {layer.name!r} stayed float: {layer.advice}. "
                "Fix that, or leave out --strict."
            )


def _warn(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        if diagnostic.code in WARNINGS:
            warnings.warn(diagnostic.text, ConversionWarning, stacklevel=3)
