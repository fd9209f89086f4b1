"""Load a .h5 or .keras file with the Keras that saved it."""

import contextlib
import copy
import importlib
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import tensorflow as tf

from lce_convert.bridge import private_keras
from lce_convert.common.files import alias
from lce_convert.common.text import gist
from lce_convert.errors import LARQ_CLASH, Error, ModelError
from lce_convert.loading import keras_config, tracing
from lce_convert.loading.files import ModelFile
from lce_convert.loading.large_weights import assigning_frugally
from lce_convert.loading.options import LoadOptions
from lce_convert.loading.source import Doubt, Source

_UNKNOWN = re.compile(
    r"(?:Unknown [\w ]+: |Unknown activation function .*'config': |Could not locate \w+ "
    r"|Cannot deserialize object of type `|Could not interpret [\w ]+: )'?([\w.>]+)"
)
_SWITCH = "TF_USE_LEGACY_KERAS"
_TFMOT_WRAPPERS = ("ClusterWeights", "PruneLowMagnitude", "QuantizeWrapper", "QuantizeLayer")


def load(file: ModelFile, options: LoadOptions) -> Source:
    doubts: list[Doubt] = []
    with opened(file, options, doubts) as model:
        return replace(tracing.trace(model, options), doubts=doubts)


@contextlib.contextmanager
def opened(file: ModelFile, options: LoadOptions, doubts: list[Doubt]) -> Iterator[Any]:
    """The Keras model, within the scopes that calling it needs. Guesses are added to `doubts`."""
    kinds = {item["class_name"] for item in keras_config.objects(file.config)}
    with contextlib.ExitStack() as stack:
        keras = (
            stack.enter_context(_keras_2()) if file.keras == 2 else importlib.import_module("keras")
        )
        stock = _larq_objects(kinds) if file.keras == 2 else {}
        if any(kind.startswith(_TFMOT_WRAPPERS) for kind in kinds):
            _enter_tfmot_scopes(stack)
        custom = {**stock, **_supplied(keras, stock, file, options, doubts)}
        try:
            model = _build(keras, file, custom, stock, options, doubts)
            with _named_for_keras(file) as path, assigning_frugally(keras, model):
                model.load_weights(path)
            private_keras.restore_sparsity_masks(model)
            yield model
        except Exception as error:
            # A layer whose bytecode did not survive fails only once it is called.
            if isinstance(error, Error) and not ("Lambda" in kinds and error.__cause__):
                raise
            raise _explain(error, file, kinds) from error


def _supplied(
    keras: Any, stock: dict[str, Any], file: ModelFile, options: LoadOptions, doubts: list[Doubt]
) -> dict[str, Any]:
    """The objects that the user's modules supply, by name."""
    # A file does not say whose `relu` it means, so a name that both sides have is a guess.
    supplied = {n: v for module in options.modules for n, v in vars(module).items() if callable(v)}
    registered = keras.utils.get_custom_objects()
    for name in sorted(supplied.keys() & keras_config.names_used(file.config)):
        own = getattr(keras.layers, name, None) or getattr(keras.activations, name, None)
        if not (own or name in stock or _is_from_a_library(registered.get(name))):
            continue
        if _is_from_a_library(supplied[name]):
            del supplied[name]
        else:
            guess = f"The imported {name!r} was used in place of the one in Keras or Larq."
            doubts.append(
                (guess, "If the model was built with theirs, the file is wrong: rename yours.")
            )
    return supplied


def _is_from_a_library(item: Any) -> bool:
    package = str(getattr(item, "__module__", "")).partition(".")[0]
    return package in ("keras", "tf_keras", "tensorflow", "larq")


def _build(
    keras: Any,
    file: ModelFile,
    custom: dict[str, Any],
    stock: dict[str, Any],
    options: LoadOptions,
    doubts: list[Doubt],
) -> Any:
    def lookup(name: str) -> Any:
        return custom.get(name) or keras.utils.get_custom_objects().get(name)

    def is_stock(name: str) -> bool:
        spaces = (keras.layers, keras.initializers, keras.models)
        return (
            name == "Functional" or name in stock or any(hasattr(space, name) for space in spaces)
        )

    config = copy.deepcopy(file.config)
    for kind in keras_config.mend(config, lookup, is_stock):
        guess = f"The model's class {kind!r} is not known, so it was loaded as a plain Keras model."
        cure = "If that class overrides call(), pass --import with the file that defines it."
        doubts.append((guess, cure))
    with (
        keras.utils.custom_object_scope(custom),
        private_keras.unsafe_lambdas(keras, options.allow_lambda),
    ):
        if file.suffix == ".h5":
            return private_keras.model_from_h5_config(keras, config, custom)
        return keras.utils.deserialize_keras_object(
            config, custom, safe_mode=not options.allow_lambda
        )


@contextlib.contextmanager
def _keras_2() -> Iterator[Any]:
    """A scope in which `tf.keras`, on which Larq builds, is Keras 2."""
    import tf_keras

    with contextlib.ExitStack() as stack:
        if tf.keras.Model is not tf_keras.Model:
            stack.enter_context(mock.patch.object(tf, "keras", tf_keras))
            stack.callback(_restore_the_switch, os.environ.get(_SWITCH))
        # Larq would warn this thread of each constraint that we leave out.
        logger = logging.getLogger("larq.layers_base")
        thread = threading.get_ident()

        def quiet(record: logging.LogRecord) -> bool:
            return record.thread != thread

        logger.addFilter(quiet)
        stack.callback(logger.removeFilter, quiet)
        yield tf_keras


def _restore_the_switch(value: str | None) -> None:
    """Undo what importing Larq does to the choice of Keras, and write no other variable.

    TensorFlow's kernels read the environment, and crash if another thread rebuilds it meanwhile.
    """
    if value is None:
        os.environ.pop(_SWITCH, None)
    elif os.environ.get(_SWITCH) != value:
        os.environ[_SWITCH] = value


def _larq_objects(kinds: set[str]) -> dict[str, Any]:
    if "larq" not in sys.modules:  # an import that failed under Keras 3 leaves parts behind
        for stale in [name for name in sys.modules if name.startswith("larq.")]:
            del sys.modules[stale]
    # Larq also imports through `tensorflow.keras.optimizers`, which stays what it was at the start.
    name = "tensorflow.keras.optimizers.legacy"
    earlier = sys.modules.get(name)
    sys.modules[name] = tf.keras.optimizers.legacy
    try:
        import larq
    except ModuleNotFoundError:
        from lce_convert.loading import larq_stand_ins

        return larq_stand_ins.OBJECTS
    finally:
        del sys.modules[name]
        if earlier:
            sys.modules[name] = earlier

    if not issubclass(importlib.import_module("larq.layers").QuantDense, tf.keras.layers.Layer):
        if any(kind.startswith("Quant") for kind in kinds):
            raise ModelError(LARQ_CLASH)
        return {}
    modules = (larq.layers, larq.quantizers, larq.activations)
    return {
        name: item
        for module in modules
        for name, item in vars(module).items()
        if getattr(item, "__module__", None) == module.__name__
        and name not in tf.keras.utils.get_custom_objects()
    } | {name: getattr(larq.layers, name) for name in kinds if hasattr(larq.layers, name)}


def _enter_tfmot_scopes(stack: contextlib.ExitStack) -> None:
    try:
        import tensorflow_model_optimization as tfmot
    except ImportError as error:
        raise ModelError(
            "The model has clustering, pruning or quantization wrappers. "
            "Run `pip install tensorflow-model-optimization`, or strip them before saving."
        ) from error
    stack.enter_context(tfmot.clustering.keras.cluster_scope())
    stack.enter_context(tf.keras.utils.custom_object_scope(private_keras.cluster_wrappers()))
    stack.enter_context(tfmot.sparsity.keras.prune_scope())
    stack.enter_context(tfmot.quantization.keras.quantize_scope())


@contextlib.contextmanager
def _named_for_keras(file: ModelFile) -> Iterator[str]:
    """A path to the file with the suffix that fits its content, since Keras goes by the suffix."""
    if file.path.suffix == file.suffix and not file.path.name.endswith(".weights.h5"):
        yield str(file.path)
        return
    with alias(file.path, "model" + file.suffix) as path:
        yield str(path)


def _explain(error: Exception, file: ModelFile, kinds: set[str]) -> ModelError:
    cause: BaseException = error
    while True:
        if missing := _UNKNOWN.search(str(cause)):
            return keras_config.unknown(missing[1].rstrip("."))
        if (earlier := cause.__cause__ or cause.__context__) is None:
            break
        cause = earlier
    cure = "Export it as a SavedModel where it was trained, and convert that."
    blame = (
        "a Lambda layer did not survive saving" if "Lambda" in kinds else "Keras cannot rebuild it"
    )
    return ModelError(f"Cannot load {str(file.path)!r}: {blame} ({gist(cause, 160)}). {cure}")
