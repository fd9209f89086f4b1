"""From a file or a Python object to a traced `Source`. Importing this needs no TensorFlow."""

import os
import threading
from typing import TYPE_CHECKING, Any

from lce_convert.common.text import choose_from
from lce_convert.errors import ModelError, UsageError
from lce_convert.flatbuffer.reader import content_of
from lce_convert.loading.files import ModelFile, OnnxFile, SavedModelFolder, TfliteFile, identify
from lce_convert.loading.options import LoadOptions

if TYPE_CHECKING:
    from lce_convert.loading.source import Source

__all__ = ["LoadOptions", "identify", "load"]

# Keras keeps its scopes in the process, and a model is put in float32 while it is traced.
_ONE_AT_A_TIME = threading.RLock()


def load(model: Any, options: LoadOptions) -> "Source":
    with _ONE_AT_A_TIME:
        return _load(model, options)


def _load(model: Any, options: LoadOptions) -> "Source":
    if isinstance(model, str | os.PathLike):
        model = identify(model, allow_lambda=options.allow_lambda)
    if (options.input_values or options.channels_last) and not _is_onnx(model):
        flag = "--channels-last" if options.channels_last else "--input-value"
        raise UsageError(f"{flag} is for ONNX models. Leave it out.")
    if isinstance(model, TfliteFile | bytes | bytearray | memoryview):
        from lce_convert.loading.tflite import source as tflite

        given = model.path if isinstance(model, TfliteFile) else model
        return tflite.load(content_of(given), options)
    if isinstance(model, SavedModelFolder):
        from lce_convert.loading import saved_model

        return saved_model.load(model.path, options)

    source = _load_other(model, options)
    for key in set(options.signatures) - source.serialized.inputs.keys():
        raise UsageError(
            f"There is no signature {key!r}. {choose_from(key, source.serialized.inputs)}"
        )
    return source


def _is_onnx(model: Any) -> bool:
    return isinstance(model, OnnxFile) or type(model).__name__ == "ModelProto"


def _load_other(model: Any, options: LoadOptions) -> "Source":
    if _is_onnx(model):
        from lce_convert.loading.onnx import network, source

        try:
            read = model.network if isinstance(model, OnnxFile) else network.network_of(model)
        except ModelError as error:
            raise ModelError(f"The ONNX model {error}") from error.__cause__
        return source.load(read, options)

    from lce_convert.loading import keras_files, tracing

    if isinstance(model, ModelFile):
        return keras_files.load(model, options)
    return tracing.trace(model, options)
