"""`lce_convert.Converter`: the stock converter's face, on our pipeline."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import tensorflow as tf

from lce_convert import flatbuffer
from lce_convert.budget import search
from lce_convert.budget.limits import Limits
from lce_convert.common.child import child
from lce_convert.common.data import replayable
from lce_convert.common.diagnostics import WARNINGS
from lce_convert.common.text import byte_count
from lce_convert.errors import ConversionError, ConversionWarning, UsageError, VerificationError
from lce_convert.firmware.plan import Plan
from lce_convert.firmware.sources import sources
from lce_convert.loading import LoadOptions, load
from lce_convert.pipeline import pass_list, plugins, stock_settings
from lce_convert.pipeline.dumps import Dumps
from lce_convert.pipeline.pass_list import PassSpec
from lce_convert.pipeline.stage import Conversion, Phases, run
from lce_convert.pipeline.stages import stages
from lce_convert.report import assembly
from lce_convert.report.data import Verification
from lce_convert.report.report import Report
from lce_convert.runtime.runner import Runner
from lce_convert.runtime.vectors import vector_for
from lce_convert.verification.dependence import check_dependence
from lce_convert.verification.loss import check_limit
from lce_convert.verification.verdict import Check


class Converter(tf.lite.TFLiteConverter):
    """The stock converter, with passes. Its attributes are described in docs/python.md."""

    def __init__(self, model: Any, trackable_obj: Any = None) -> None:
        """`model` is a path, the bytes of a .tflite, a model of Keras or ONNX, or functions."""
        super().__init__([], trackable_obj)
        self.passes: PassSpec | Iterable[PassSpec] | None = None
        self.target = "lce"
        self.format = "tflite"
        self.max_size: int | str | None = None
        self.max_ram: int | str | None = None
        self.representative_dataset: Any = None
        self.labels: Any = None
        self.expect: Any = None
        self.tolerance: float | None = None
        self.max_loss: float | None = None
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
        self._last: tuple[Phases, Conversion] | None = None
        self._report: Callable[[], Report] | None = None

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
        self._last = self._report = None
        self.representative_dataset = replayable(self.representative_dataset)
        check_limit(self.max_loss)
        if verify:
            child(Runner.__module__)  # which starts while we convert
        modules, in_c = plugins.import_all(self.imports), self._in_c()
        limits = Limits(self._bytes("max_size"), self._bytes("max_ram"), in_c)
        if limits.ram and not in_c:
            raise UsageError("max_ram limits generated C. Set the format to 'c', or leave it out.")
        options = stock_settings.options_of(self, pass_list.resolve(self.passes, modules))
        shapes = self.batch_size, self.input_shapes, self.signature_keys
        self.on_step("loading")
        loading = LoadOptions(*shapes, self._tags, modules, self.allow_lambda, in_c)
        source, budget = load(self._model, loading), None
        source.wants_int8 = options.int8.is_asked_for
        if limits.size or limits.ram:
            self.on_step("searching for the passes that fit")
            options, budget = search.fit(options, source, limits, self.representative_dataset)
        listed = stages(options, source)
        dumps = None if self.dump_dir is None else Dumps(self.dump_dir)
        conversion = run(listed, source, self.on_step, dumps)
        check_dependence(conversion)
        plan = Plan.of(flatbuffer.read(conversion.content)) if in_c else None
        logs = list(conversion.logs.values())
        passes_run = [log for step, log in conversion.logs.items() if step.is_pass]
        self._last = listed, conversion
        self._report = cache(  # surveying a large file takes a while, so only when it is asked for
            partial(assembly.assemble, conversion.content, logs, passes_run, budget, plan)
        )
        for diagnostic in assembly.diagnostics_in(logs, budget):
            if diagnostic.code in WARNINGS:
                warnings.warn(diagnostic.text, ConversionWarning, stacklevel=2)
        for layer in self.report.layers if self.strict else ():
            if layer.stayed_float:
                raise ConversionError(
                    f"The low-bit layer {layer.name!r} stayed float: {layer.advice}. "
                    "Fix that, or leave out --strict."
                )
        try:
            if verify:
                self.verify(self.representative_dataset)
        except VerificationError:
            self._last = self._report = None  # or `c_files` would still hand it out
            raise
        return conversion.content

    @property
    def report(self) -> Report:
        """Of the last conversion."""
        self._converted()
        assert self._report
        return self._report()

    def verify(
        self, data: Any = None, tolerance: float | None = None, labels: Any = None
    ) -> Verification | None:
        """Compare the last conversion with its source. None, and a warning, if it cannot run."""
        listed, conversion = self._converted()
        self.on_step("verifying")
        labels, budget = self.labels if labels is None else labels, self.report.budget
        if data is None and (labels is not None or self.expect is not None):
            data = self.representative_dataset
        stride = budget.stride if budget and data is self.representative_dataset else 0
        tolerance, in_c = (
            self.tolerance if tolerance is None else tolerance,
            bool(self.report.firmware),
        )
        check = Check(
            data, tolerance, labels, self.max_loss, in_c, stride, self.on_step, self.expect
        )
        report, own = self.report, check.log.pass_name
        report.diagnostics = [each for each in report.diagnostics if each.pass_name != own]
        report.verification = check.of_conversion(listed, conversion)
        for diagnostic in check.log.diagnostics:
            report.diagnostics.append(diagnostic)
            warnings.warn(diagnostic.text, ConversionWarning, stacklevel=2)
        return self.report.verification

    def c_files(self, name: str) -> dict[str, str]:
        """The last conversion as C: the text of each file, by its name."""
        model = flatbuffer.read(self._converted()[1].content)
        return sources(model, name, vector_for(model))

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

    def _converted(self) -> tuple[Phases, Conversion]:
        if self._last is None:
            raise UsageError("Nothing has been converted yet. Call convert() first.")
        return self._last
