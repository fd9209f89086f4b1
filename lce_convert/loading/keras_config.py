"""Check a saved Keras configuration for code, and mend what stock Keras cannot reload."""

import builtins
import re
from collections.abc import Callable, Iterator
from typing import Any

from lce_convert.errors import ModelError

Config = dict[str, Any]
Lookup = Callable[[str], Any]

_TRUSTED = re.compile(
    r"(tf_keras|keras|larq|lce_convert\.quantizers|tensorflow_model_optimization)(\.|$)"
)
_NOT_FOR_MODELS = re.compile(
    r"\b(utils|saving|config|datasets|applications|export|callbacks|\w+_utils)\b"
)
_RUN_OTHER_FILES = ("TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
_TENSOR_FUNCTION = re.compile(
    r"(compat\.v[12]\.)?((math|nn|linalg|image|signal|sparse|strings|ragged|bitwise|quantization|random"
    r"|dtypes|debugging|__operators__|experimental\.numpy)\.)?\w+"
)
_NOT_ON_TENSORS = re.compile(
    r"file|load|save|py_func|numpy_function|[pP]rint|dump|import|^(compat.*)?[A-Z]"
)


def screen(config: Config, *, allow_lambda: bool) -> None:
    """Refuse a model that would run code without being asked to, or read another file."""
    for item in objects(config):
        item.pop("compile_config", None)  # losses and metrics are never loaded
        kind = item["class_name"]
        settings = _settings(item)
        name = settings.get("name", kind)
        has_bytecode = "lambda" in map(settings.get, ("function_type", "output_shape_type"))
        has_bytecode = has_bytecode or any(
            _is_kind(value, "__lambda__") for value in settings.values()
        )
        if (has_bytecode or kind == "__lambda__") and not allow_lambda:
            raise ModelError(
                f"Layer {name!r} holds Python bytecode, which would run on loading. "
                "If you trust the file, pass --allow-lambda."
            )
        function = str(settings.get("function", ""))
        is_op = kind in ("TFOpLambda", "SlicingOpLambda")
        if is_op and (not _TENSOR_FUNCTION.fullmatch(function) or _NOT_ON_TENSORS.search(function)):
            if not allow_lambda:
                raise ModelError(
                    f"Layer {name!r} would call tf.{function!r} on loading. "
                    "If you trust the file, pass --allow-lambda."
                )
        if kind in _RUN_OTHER_FILES or any(
            isinstance(settings.get(k), str) for k in ("vocabulary", "idf_weights")
        ):
            raise ModelError(
                f"Layer {name!r} would read another file. "
                "Export the model as a SavedModel, which holds all that it needs, and convert that."
            )


def mend(config: Config, lookup: Lookup, is_stock: Callable[[str], bool]) -> list[str]:
    """Edit a configuration so that stock Keras loads it.

    `lookup` finds what the user or Larq supplies by name; `is_stock` says if Keras has it.
    Returns the unknown model classes that are now plain ones.
    """
    replaced = []
    # A clustering wrapper sizes its centroids by its layer's first weights.
    skips_draws = not any(item["class_name"].startswith("Cluster") for item in objects(config))
    for item in list(objects(config)):
        kind = item["class_name"]
        settings = _settings(item)
        _forbid_imports(item)
        if "layers" in settings and not is_stock(kind) and lookup(kind) is None:
            replaced.append(kind)
            _make_plain_model(item)
        if kind == "Lambda" and settings.get("function_type") == "function":
            settings.pop("module", None)  # Keras would take the function from any loaded module
        for key, value in settings.items():
            if key.endswith(("regularizer", "constraint")) and isinstance(value, dict | str):
                settings[key] = None
            elif key.endswith("initializer") and isinstance(value, dict | str):
                # The file has the weights. But a layer of the user's may keep a fixed draw.
                used = value.get("class_name", "") if isinstance(value, dict) else value
                if (skips_draws and is_stock(kind)) or not (
                    is_stock(used) or lookup(used) or isinstance(value, str)
                ):
                    settings[key] = "zeros"
            elif key.endswith("quantizer") and _is_kind(value, "function"):
                settings[key] = _function(str(value["config"]), lookup)
            elif key.endswith("activation") and _is_kind(value, "function"):
                settings[key] = str(value["config"])  # the reader of a .h5 takes only a name
    return replaced


def names_used(config: Config) -> set[str]:
    """The names of the classes, activations and quantizers in a model's configuration."""
    names = set()
    for item in objects(config):
        functions = [
            v for k, v in _settings(item).items() if k.endswith(("activation", "quantizer"))
        ]
        candidates = (item["class_name"], item.get("config"), *functions)
        names |= {name for name in candidates if isinstance(name, str)}
    return names


def objects(config: Any) -> Iterator[Config]:
    """Everything in the configuration that names a class."""
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            if isinstance(item.get("class_name"), str):
                yield item
            pending.extend(reversed(item.values()))  # after the caller has edited it
        elif isinstance(item, list):
            pending.extend(reversed(item))


def unknown(name: str) -> ModelError:
    return ModelError(
        f"The model uses {name!r}, which is not known here. "
        "Pass --import with the file that defines it."
    )


def _make_plain_model(item: Config) -> None:
    """Replace an unknown class of model by the class of Keras that has the same structure."""
    if "input_layers" in _settings(item):
        kind, module = "Functional", "keras.src.engine.functional"
    else:
        kind, module = "Sequential", "keras"
    item["class_name"] = kind
    if "module" in item:
        item.update(module=module, registered_name=None)


def _forbid_imports(item: Config) -> None:
    """Remove an item's module, unless that is trusted."""
    # Keras imports any module that a file names. Without one it takes only registered objects.
    module = item.get("module")
    if not isinstance(module, str):
        return
    is_function = module == "builtins" and item["class_name"] == "function"
    if is_function and not hasattr(builtins, str(item.get("config"))):
        return  # how Keras writes its own activations
    if not _TRUSTED.match(module) or _NOT_FOR_MODELS.search(module):
        item["module"] = None


def _function(name: str, lookup: Lookup) -> Any:
    found = lookup(name) or lookup(name.rpartition(">")[2])
    if found is None:
        raise unknown(name)
    return found() if isinstance(found, type) else found


def _settings(item: Config) -> Config:
    settings = item.get("config")
    return settings if isinstance(settings, dict) else {}


def _is_kind(value: Any, kind: str) -> bool:
    return isinstance(value, dict) and value.get("class_name") == kind
