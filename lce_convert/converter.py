"""`lce_convert.Converter`: the way a model travels, from top to bottom."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from lce_convert import finishing, flatbuffer, pass_list, pass_runner, plugins, stock_settings
from lce_convert.bridge import grappler, mlir
from lce_convert.bridge.dynamic_embeddings import freeze_lookups
from lce_convert.bridge.freezing import freeze
from lce_convert.bridge.source import Source
from lce_convert.dumps import Dumps
from lce_convert.errors import (
    ConversionError,
    ConversionWarning,
    Error,
    UsageError,
    VerificationError,
)
from lce_convert.flatbuffer import repeatability
from lce_convert.graph import Log
from lce_convert.int8 import Int8, quantize_activations
from lce_convert.loading import LoadOptions, load
from lce_convert.lowering import lower
from lce_convert.pass_list import PassSpec, Step, name_of
from lce_convert.passes import Quantize
from lce_convert.report.assembly import assemble, warnings_in
from lce_convert.report.data import Report, Verification
from lce_convert.targets import target_named
from lce_convert.verification.comparison import UnverifiableError, compare

LOSSY_WARNING_ABOVE = 0.1
_SELECT_TF_OPS = tf.lite.OpsSet.SELECT_TF_OPS


@dataclass
class _Result:
    content: bytes
    logs: list[Log]
    is_lossy: bool


class Converter(tf.lite.TFLiteConverter):
    """The stock converter, with passes. Its attributes are described in docs/python.md."""

    def __init__(self, model: Any, trackable_obj: Any = None) -> None:
        """`model` is a path, a Keras model or concrete functions."""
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
        self._last: tuple[Source, list[Step], _Result] | None = None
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
            warnings.warn(
                "TensorFlow has dropped toco, so MLIR converts this model.",
                ConversionWarning,
                stacklevel=2,
            )
        self._last = self._report = None
        target_named(self.target)
        modules = plugins.import_all(self.imports)
        steps = pass_list.resolve(self.passes, modules)
        if stock_settings.read(self).quantize and not any(
            isinstance(step, Quantize) for step in steps
        ):
            steps.append(Quantize())
        self.on_step("loading")
        options = LoadOptions(
            self.batch_size,
            self.input_shapes,
            self.signature_keys,
            self._tags,
            modules,
            self.allow_lambda,
        )
        source = load(self._model, options)
        result = self._build(source, steps, Dumps(self.dump_dir))
        self._last = source, steps, result
        for message in warnings_in(result.logs):
            warnings.warn(message, ConversionWarning, stacklevel=2)
        if self.strict:
            self._refuse_float_binary_layers()
        return result.content

    @property
    def report(self) -> Report:
        """Of the last conversion."""
        if self._report is None:
            _, _, result = self._converted()
            self._report = assemble(result.content, result.logs)
        return self._report

    def verify(self, data: Any = None, tolerance: float | None = None) -> Verification | None:
        """Compare the last conversion with its source. None, and a warning, if it cannot run."""
        source, steps, result = self._converted()
        self.on_step("verifying")
        try:
            verification = compare(
                source, result.content, samples=data, tolerance=tolerance, lossy=result.is_lossy
            )
        except UnverifiableError as error:
            self._warn(f"The file is not verified. {error}")
            return None
        except VerificationError as error:
            raise VerificationError(
                f"{error} {self._blame(source, steps, data, tolerance)}"
            ) from error
        if verification.tolerance is None and verification.error > LOSSY_WARNING_ABOVE:
            self._verify_without_lossy_steps(source, steps, data)
            self._warn(
                f"Lossy steps moved an output by {verification.error:.0%} of its largest value. "
                "Check the accuracy, and set --tolerance."
            )
        self.report.verification = verification
        return verification

    def _verify_without_lossy_steps(self, source: Source, steps: list[Step], data: Any) -> None:
        """So that a fault cannot pass for a loss."""
        exact = Converter(self._model)
        exact.target, exact.allow_custom_ops = self.target, self.allow_custom_ops
        exact.target_spec.supported_ops |= {_SELECT_TF_OPS} & {*self.target_spec.supported_ops}
        lossless = [step for step in steps if not getattr(step, "lossy", False)]
        try:
            result = exact._build(source, lossless, Dumps(None))
        except ConversionError:
            return  # it needs those steps, to fit in 2 GiB for instance
        if not result.is_lossy:
            exact._last = source, lossless, result
            exact.verify(data)

    def _build(self, source: Source, steps: Sequence[Step], dumps: Dumps) -> _Result:
        target, stock = target_named(self.target), stock_settings.read(self)
        logs = [
            Log(name_of(step), was_requested=not pass_list.is_from_default(step)) for step in steps
        ]
        freezing, lowering, int8_log = Log("freeze"), Log(f"target {target.name}"), Log("int8")
        freezing.warnings += source.doubts

        self.on_step("freezing")
        graph = freeze(source)
        freeze_lookups(graph, freezing)
        graph = grappler.optimize(graph)
        dumps.graph("frozen", graph)
        for step, log in zip(steps, logs, strict=True):
            self.on_step(log.pass_name)
            graph = pass_runner.rewrite(step, graph, log)
            dumps.graph(log.pass_name, graph)
        self.on_step("lowering")
        lower(graph, target, lowering)
        dumps.graph("lowered", graph)

        self.on_step("converting")
        int8 = self._int8(stock, steps, any(map(mlir.is_fake_quant, graph.nodes())))
        model = mlir.convert(
            graph,
            stock.mlir_flags(fake_quantized=int8.is_fake_quantized),
        )
        finishing.check_custom_ops(
            model, allowed=self.allow_custom_ops, select_tf_ops=stock.select_tf_ops
        )
        if int8.is_wanted:
            self.on_step("calibrating")
            model = quantize_activations(model, int8, int8_log)
        finishing.settle_binary_layers(model, target, lowering)
        for step, log in zip(steps, logs, strict=True):
            pass_runner.finish(step, model, log)
            log.was_requested &= not (isinstance(step, Quantize) and int8_log.changes)

        finishing.check_versions(model, target)
        repeatability.reset_lstm_states(model)
        repeatability.pin_binary_inputs(model)
        finishing.name_tensors(model)
        dumps.model("finished", model)
        lossy_steps = any(
            getattr(step, "lossy", False) and log.changes
            for step, log in zip(steps, logs, strict=True)
        )
        is_lossy = lossy_steps or int8.is_wanted or stock.float16
        return _Result(flatbuffer.write(model), [freezing, *logs, lowering, int8_log], is_lossy)

    def _int8(
        self, stock: stock_settings.StockSettings, steps: Sequence[Step], is_fake_quantized: bool
    ) -> Int8:
        samples = (
            self.representative_dataset
            if any(isinstance(step, Quantize) for step in steps)
            else None
        )
        return Int8(
            samples,
            self.experimental_default_int8_range,
            is_fake_quantized,
            stock.input_type,
            stock.output_type,
            stock.int8_only,
        )

    def _blame(self, source: Source, steps: list[Step], data: Any, tolerance: float | None) -> str:
        """Convert again with ever more passes, to find the first that changes the outputs."""
        self.on_step("finding the pass to blame")
        first_wrong, was_right = len(steps), False
        for count in range(len(steps)):
            try:
                result = self._build(source, steps[:count], Dumps(None))
                compare(
                    source, result.content, samples=data, tolerance=tolerance, lossy=result.is_lossy
                )
                first_wrong, was_right = len(steps), True
            except UnverifiableError:
                continue
            except VerificationError:
                first_wrong = min(first_wrong, count)
                if was_right:
                    break
            except Error:
                continue  # it does not convert without the later passes
        return _culprit(steps[:first_wrong])

    def _refuse_float_binary_layers(self) -> None:
        for layer in self.report.layers:
            if layer.stayed_float:
                raise ConversionError(
                    f"The binary layer {layer.name!r} stayed float: {layer.advice}. "
                    "Fix that, or leave out --strict."
                )

    def _warn(self, message: str) -> None:
        self.report.warnings.append(message)
        warnings.warn(message, ConversionWarning, stacklevel=3)

    def _converted(self) -> tuple[Source, list[Step], _Result]:
        if self._last is None:
            raise UsageError("Nothing has been converted yet. Call convert() first.")
        return self._last


def _culprit(steps: Sequence[Step]) -> str:
    if not steps:
        return (
            "It differs with no passes too, so the cause is TensorFlow's converter or the runtime."
        )
    return f"The first pass that changed the outputs is {name_of(steps[-1])!r}."
