"""The functions that `lce_convert` offers. They import TensorFlow only when they need it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lce_convert import loading
from lce_convert.errors import ModelError, UsageError
from lce_convert.flatbuffer import Model
from lce_convert.flatbuffer.reader import FileOrContent, content_of
from lce_convert.loading import LoadOptions
from lce_convert.loading.options import DYNAMIC
from lce_convert.pipeline import plugins
from lce_convert.pipeline.pass_list import PassSpec
from lce_convert.report.data import Verification
from lce_convert.report.report import Report
from lce_convert.report.survey import survey

if TYPE_CHECKING:
    from lce_convert.converter import Converter
    from lce_convert.loading.source import Source


def convert(
    model: Any,
    passes: PassSpec | Iterable[PassSpec] | None = None,
    *,
    target: str | None = None,
    format: str = "tflite",
    batch_size: int | str | None = None,
    input_shapes: Mapping[str, Any] | None = None,
    signature: str | Sequence[str] | None = None,
    imports: plugins.Importable | Iterable[plugins.Importable] = (),
    allow_lambda: bool = False,
    select_tf_ops: bool = False,
    allow_custom_ops: bool = False,
    data: Any = None,
    labels: Any = None,
    expect: Any = None,
    max_size: int | str | None = None,
    max_ram: int | str | None = None,
    inference_input_type: Any = "float32",
    inference_output_type: Any = "float32",
    experimental_default_int8_range: tuple[float, float] | None = None,
    verify: bool = True,
    tolerance: float | None = None,
    max_loss: float | None = None,
    strict: bool = False,
    dump_dir: str | os.PathLike[str] | None = None,
) -> bytes:
    """Convert a path, a model of Keras or ONNX, functions or a .tflite. Each keyword is a flag."""
    checks = {"tolerance": tolerance, "labels": labels, "expect": expect, "max_loss": max_loss}
    for name in (name for name, given in checks.items() if given is not None and not verify):
        raise UsageError(f"{name} is for verification. Leave out either it or verify=False.")
    return configured(**locals()).convert(verify=verify)


def convert_keras_model(
    model: Any,
    *,
    inference_input_type: Any = "float32",
    inference_output_type: Any = "float32",
    target: str = "arm",
    experimental_default_int8_range: tuple[float, float] | None = None,
    verify: bool = True,
) -> bytes:
    """Convert a model with the arguments of `larq_compute_engine.convert_keras_model`."""
    return convert(**locals())


def convert_saved_model(saved_model_dir: str | os.PathLike[str], **options: Any) -> bytes:
    """Convert a SavedModel as LCE does, with the keywords of `convert_keras_model`."""
    return convert_keras_model(saved_model_dir, **options)


def verify(
    model: Any,
    tflite: FileOrContent,
    *,
    data: Any = None,
    labels: Any = None,
    expect: Any = None,
    tolerance: float | None = None,
    lossy: bool = False,
    max_loss: float | None = None,
    batch_size: int | str | None = None,
    input_shapes: Mapping[str, Any] | None = None,
    signature: str | Sequence[str] | None = None,
    imports: plugins.Importable | Iterable[plugins.Importable] = (),
    allow_lambda: bool = False,
) -> Verification:
    """Check any .tflite against a source model, and raise `VerificationError` if they differ."""
    from lce_convert import flatbuffer
    from lce_convert.runtime.backend import Switches
    from lce_convert.runtime.trial import refuse_if_unsafe
    from lce_convert.verification.verdict import Verifier

    content = content_of(tflite)
    refuse_if_unsafe(file := flatbuffer.read(content), content, Switches())
    shapes, modules = input_shapes or {}, plugins.import_all(imports)
    options = LoadOptions(
        batch_size, shapes, _as_list(signature), ("serve",), modules, allow_lambda
    )
    source = _load_like(file, model, options)
    verifier = Verifier(data, tolerance, labels, max_loss, expect=expect)
    return verifier.verify_file(source, content, lossy=lossy)


def inspect(tflite: FileOrContent) -> Report:
    """Report where the bytes of any .tflite go."""
    return survey(content_of(tflite))


def configured(model: Any, **keywords: Any) -> Converter:
    """A converter with the keywords of `convert`, most of which become its attributes."""
    if isinstance(model, str | os.PathLike):  # a bad file is refused before TensorFlow loads
        model = loading.identify(model, allow_lambda=keywords["allow_lambda"])

    import tensorflow as tf

    from lce_convert.converter import Converter

    converter = Converter(model)
    for name in keywords.keys() & vars(converter).keys():
        setattr(converter, name, keywords[name])
    converter.signature_keys = _as_list(keywords["signature"])
    converter.input_shapes = dict(keywords["input_shapes"] or {})
    converter.representative_dataset = keywords["data"]
    if keywords["select_tf_ops"]:
        converter.target_spec.supported_ops |= {tf.lite.OpsSet.SELECT_TF_OPS}
    return converter


def _load_like(file: Model, model: Any, options: LoadOptions) -> Source:
    """The source, with an open batch if the file has one and the source can have it too."""
    inputs = (x for signature in file.entry_points().values() for x in signature.inputs.values())
    if options.batch_size is None and any(0 in x.resizable for x in inputs):
        with contextlib.suppress(UsageError, ModelError):
            return loading.load(model, replace(options, batch_size=DYNAMIC))
    return loading.load(model, options)


def _as_list(keys: str | Sequence[str] | None) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys or ())
