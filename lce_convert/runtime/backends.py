"""The three runtimes behind one method."""

import importlib.machinery
import importlib.util
import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from lce_convert import flatbuffer
from lce_convert.arrays import Array
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer.model import Model, Signature

_LCE_EXTENSION = "larq_compute_engine.tflite.python.interpreter_wrapper_lite"


@cache
def lce_extension() -> Any:
    """LCE's interpreter, or None. Its package would import TensorFlow; the extension does not."""
    package = importlib.util.find_spec("larq_compute_engine")
    if package is None or not package.submodule_search_locations:
        return None
    if _LCE_EXTENSION not in sys.modules:
        folders = [
            os.path.join(root, "tflite", "python") for root in package.submodule_search_locations
        ]
        spec = importlib.machinery.PathFinder.find_spec(_LCE_EXTENSION, folders)
        if spec is None or spec.loader is None:
            return None
        sys.modules[_LCE_EXTENSION] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[_LCE_EXTENSION]


def has_litert() -> bool:
    return importlib.util.find_spec("ai_edge_litert") is not None


class LceBackend:
    """It has neither signatures nor resizing, so it gets a file for each signature and shape."""

    def __init__(self, model: Model, threads: int, kernel: str, xnnpack: bool) -> None:
        self.model = model
        self.switches = (threads, kernel == "reference", kernel == "indirect", xnnpack)
        self.loaded = lru_cache(maxsize=8)(self._load)

    def run(self, key: str, signature: Signature, inputs: Sequence[Array]) -> list[Array]:
        interpreter = self.loaded(signature.subgraph, tuple(x.shape for x in inputs))
        # LCE compares dtypes by identity, and NumPy has two for int64.
        results = interpreter.predict([x.view(np.dtype(x.dtype.name)) for x in inputs])
        by_tensor = dict(zip(signature.subgraph.outputs, results, strict=True))
        return [by_tensor[tensor] for tensor in signature.outputs.values()]

    def _load(self, subgraph: flatbuffer.Subgraph, shapes: tuple[tuple[int, ...], ...]) -> Any:
        model = self.model.copy()
        twin = model.subgraphs[self.model.subgraphs.index(subgraph)]
        model.move_to_front(twin)
        for tensor, shape in zip(twin.inputs, shapes, strict=True):
            tensor.shape = shape
        return lce_extension().LiteInterpreter(flatbuffer.write(model), *self.switches)


class LiteBackend:
    """LiteRT, or the same interpreter inside TensorFlow, which may have Select TF ops."""

    def __init__(
        self,
        content: bytes,
        threads: int,
        xnnpack: bool,
        delegates: Sequence[Any],
        *,
        in_tensorflow: bool,
    ) -> None:
        if in_tensorflow:
            import tensorflow as tf

            make, api = tf.lite.Interpreter, tf.lite.experimental
        else:
            from ai_edge_litert import interpreter as litert

            make, api = litert.Interpreter, litert
        resolvers = api.OpResolverType
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # tf.lite.Interpreter announces its own removal
            self.interpreter = make(
                model_content=content,
                num_threads=threads,
                experimental_delegates=[_delegate(api, delegate) for delegate in delegates],
                experimental_op_resolver_type=resolvers.AUTO
                if xnnpack
                else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            )
        self.runners = {
            key: self.interpreter.get_signature_runner(key)
            for key in self.interpreter.get_signature_list()
        }

    def run(self, key: str, signature: Signature, inputs: Sequence[Array]) -> list[Array]:
        if key in self.runners:
            results = self.runners[key](**dict(zip(signature.inputs, inputs, strict=True)))
            return [results[name] for name in signature.outputs]
        interpreter = self.interpreter
        for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.resize_tensor_input(details["index"], x.shape)
        interpreter.allocate_tensors()
        for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], x)
        interpreter.invoke()
        return [
            interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()
        ]


def _delegate(api: Any, delegate: Any) -> Any:
    if not isinstance(delegate, str | os.PathLike):
        return delegate
    try:
        return api.load_delegate(os.fspath(delegate))
    except (OSError, ValueError, AttributeError) as error:
        raise InterpreterError(
            f"Cannot load the delegate {os.fspath(delegate)!r}: {error}. Check the path."
        ) from error
