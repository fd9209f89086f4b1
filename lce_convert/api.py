"""The functions that `lce_convert` offers. They import TensorFlow only when they need it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lce_convert import loading
from lce_convert.errors import ModelError, UsageError
from lce_convert.flatbuffer import Model
from lce_convert.flatbuffer.reader import FileOrContent, content_of
from lce_convert.loading import LoadOptions
from lce_convert.loading.options import DYNAMIC
from lce_convert.options import FLAGS, KEYWORDS, VERIFYING, Options, Topic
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
    verify: bool = True,
    **options: Any,
) -> bytes:
    """Convert a path, a model of Keras or ONNX, functions or a .tflite.

    Each of the options does what the command's flag of that name does. docs/python.md lists them.
    """
    given = Options.of({"passes": passes, **options})
    if not verify and (idle := given.for_verification()):
        raise UsageError(f"{idle[0]} is for verification. Leave out either it or verify=False.")
    return configured(model, given).convert(verify=verify)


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
    return convert(
        model,
        inference_input_type=inference_input_type,
        inference_output_type=inference_output_type,
        target=target,
        experimental_default_int8_range=experimental_default_int8_range,
        verify=verify,
    )


def convert_saved_model(saved_model_dir: str | os.PathLike[str], **options: Any) -> bytes:
    """Convert a SavedModel as LCE does, with the keywords of `convert_keras_model`."""
    return convert_keras_model(saved_model_dir, **options)


def verify(
    model: Any, tflite: FileOrContent, *, lossy: bool = False, **options: Any
) -> Verification:
    """Check any .tflite against a source model, and raise `VerificationError` if they differ.

    It takes those options of `convert` that load a model or check a result.
    """
    from lce_convert import flatbuffer
    from lce_convert.runtime.backend import Switches
    from lce_convert.runtime.trial import refuse_if_unsafe
    from lce_convert.verification.verdict import Verifier

    given, content = Options.of(options), content_of(tflite)
    for keyword in options:
        name = KEYWORDS[keyword]
        if FLAGS[name].topic is not Topic.LOADING and name not in (*VERIFYING, KEYWORDS["data"]):
            raise TypeError(f"verify takes no option {keyword!r}. Give it to convert.")
    refuse_if_unsafe(file := flatbuffer.read(content), content, Switches())
    source = _load_like(file, model, given.load_options())
    verifier = Verifier(
        given.representative_dataset,
        given.tolerance,
        given.labels,
        given.max_loss,
        expect=given.expect,
    )
    return verifier.verify_file(source, content, lossy=lossy)


def inspect(tflite: FileOrContent) -> Report:
    """Report where the bytes of any .tflite go."""
    return survey(content_of(tflite))


def configured(model: Any, options: Options) -> Converter:
    """A converter with these options. A bad file is refused before TensorFlow loads."""
    if isinstance(model, str | os.PathLike):
        model = loading.identify(model, allow_lambda=options.allow_lambda)

    from lce_convert.converter import Converter

    converter = Converter(model)
    options.copy_to(converter)
    return converter


def _load_like(file: Model, model: Any, options: LoadOptions) -> Source:
    """The source, with the sizes open or fixed as the file has them."""
    inputs = [x for signature in file.entry_points().values() for x in signature.inputs.values()]
    if not any(x.resizable for x in inputs):
        like = [np.broadcast_to(np.float32(0), x.shape) for x in inputs]
        options = replace(options, fixed_for="comparing with this file", samples=like)
    if options.batch_size is None and any(0 in x.resizable for x in inputs):
        with contextlib.suppress(UsageError, ModelError):
            return loading.load(model, replace(options, batch_size=DYNAMIC))
    return loading.load(model, options)
