"""`lce_convert.Converter`: the stock converter's face, on our pipeline."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from lce_convert.common.diagnostics import WARNINGS, Code, Diagnostic
from lce_convert.errors import ConversionError, ConversionWarning, UsageError, VerificationError
from lce_convert.loading import LoadOptions, load
from lce_convert.pipeline import pass_list, plugins, stock_settings
from lce_convert.pipeline.dumps import Dumps
from lce_convert.pipeline.pass_list import PassSpec
from lce_convert.pipeline.stage import Conversion, Stage, run
from lce_convert.pipeline.stages import stages, without
from lce_convert.report import assembly
from lce_convert.report.data import Verification
from lce_convert.report.rendering import in_words
from lce_convert.report.report import Report
from lce_convert.verification.blame import blame
from lce_convert.verification.comparison import RuntimeFaultError, compare, replayable
from lce_convert.verification.dependence import check_dependence
from lce_convert.verification.trial import UnverifiableError

LOSSY_WARNING_ABOVE = 0.1


class Converter(tf.lite.TFLiteConverter):
    """The stock converter, with passes. Its attributes are described in docs/python.md."""

    def __init__(self, model: Any, trackable_obj: Any = None) -> None:
        """`model` is a path, the bytes of a .tflite, a Keras model or concrete functions."""
        super().__init__([], trackable_obj)
        self.passes: PassSpec | Iterable[PassSpec] | None = None
        self.target = "lce"
        self.batch_size: int | str | None = None
        self.input_shapes: Mapping[str, Any] = {}
        self.signature_keys: Sequence[str] = ()
        self.imports: plugins.Importable | Iterable[plugins.Importable] = ()
        self.allow_lambda = False
        self.experimental_default_int8_range: tuple[float, float] | None = None
        self.strict = False
        self.dump_dir: str | os.PathLike[str] | None = None
        self.on_step: Callable[[str], None] = lambda step: None
        self._model = model
        self._tags: Sequence[str] = ("serve",)
        self._last: tuple[list[Stage], Conversion] | None = None
        self._report: Report | None = None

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

    def convert(self) -> bytes:
        if not self.experimental_new_converter:
            message = "TensorFlow has dropped toco, so MLIR converts this model."
            warnings.warn(message, ConversionWarning, stacklevel=2)
        self._last = self._report = None
        modules = plugins.import_all(self.imports)
        options = stock_settings.options_of(self, pass_list.resolve(self.passes, modules))
        shapes = self.batch_size, self.input_shapes, self.signature_keys
        self.on_step("loading")
        source = load(self._model, LoadOptions(*shapes, self._tags, modules, self.allow_lambda))
        listed = stages(options, source)
        dumps = None if self.dump_dir is None else Dumps(self.dump_dir)
        conversion = run(listed, source, self.on_step, dumps)
        check_dependence(conversion)
        self._last = listed, conversion
        for diagnostic in assembly.diagnostics_in(list(conversion.logs.values())):
            if diagnostic.code in WARNINGS:
                warnings.warn(in_words(diagnostic), ConversionWarning, stacklevel=2)
        for layer in self.report.layers if self.strict else ():
            if layer.stayed_float:
                raise ConversionError(
                    f"The binary layer {layer.name!r} stayed float: {layer.advice}. "
                    "Fix that, or leave out --strict."
                )
        return conversion.content

    @property
    def report(self) -> Report:
        """Of the last conversion."""
        if self._report is None:
            _, conversion = self._converted()
            passes = [log for step, log in conversion.logs.items() if step.is_pass]
            self._report = assembly.assemble(
                conversion.content, [*conversion.logs.values()], passes
            )
        return self._report

    def verify(self, data: Any = None, tolerance: float | None = None) -> Verification | None:
        """Compare the last conversion with its source. None, and a warning, if it cannot run."""
        listed, conversion = self._converted()
        self.on_step("verifying")
        data = replayable(data)
        try:
            result = self._compare(listed, conversion, data, tolerance)
            if result.tolerance is None and result.error > LOSSY_WARNING_ABOVE:
                self._verify_without_loss(listed, conversion, data)
                cause = f"Lossy steps moved an output by {result.error:.0%} of its largest value."
                self._warn(Code.LARGE_LOSS, cause, "Check the accuracy, and set --tolerance.")
        except UnverifiableError as error:
            self._warn(Code.NOT_VERIFIED, f"The file is not verified. {error}")
            return None
        if not result.is_telling:
            cause = (
                f"The outputs hardly varied on the {result.inputs} inputs, so nothing was shown."
            )
            self._warn(Code.NOTHING_SHOWN, cause, "Pass --data with real samples of each class.")
        self.report.verification = result
        return result

    def _compare(
        self, listed: list[Stage], conversion: Conversion, data: Any, tolerance: float | None
    ) -> Verification:
        def check(each: Conversion) -> Verification:
            return compare(each.source, each.content, data, tolerance, lossy=each.is_lossy)

        try:
            return check(conversion)
        except (UnverifiableError, RuntimeFaultError):
            raise
        except VerificationError as error:
            self.on_step("finding the pass to blame")
            raise VerificationError(f"{error} {blame(listed, conversion, check)}") from error

    def _verify_without_loss(self, listed: list[Stage], conversion: Conversion, data: Any) -> None:
        """So that a fault cannot pass for a loss."""
        lossless = without(listed, [step for step in conversion.logs if step.lossy])
        # It may need those steps, to fit in 2 GiB for instance.
        with contextlib.suppress(ConversionError, UnverifiableError):
            if not (exact := run(lossless, conversion.source)).is_lossy:
                self._compare(lossless, exact, data, None)

    def _warn(self, code: Code, cause: str, cure: str = "") -> None:
        assembly.add(self.report, Diagnostic(code, "verify", "", cause, cure))
        warnings.warn(self.report.warnings[-1], ConversionWarning, stacklevel=3)

    def _converted(self) -> tuple[list[Stage], Conversion]:
        if self._last is None:
            raise UsageError("Nothing has been converted yet. Call convert() first.")
        return self._last
