"""Larq Compute Engine's interpreter."""

import importlib.machinery
import importlib.util
import os
import platform
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar

import numpy as np

from lce_convert import flatbuffer
from lce_convert.common.arrays import Array, words
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import Model, Operator, lce
from lce_convert.runtime.backend import Switches
from lce_convert.targets.delegate import is_barred_from_lce
from lce_convert.targets.lce import moving_tensors, versions

_EXTENSION = "larq_compute_engine.tflite.python.interpreter_wrapper_lite"
_TYPES = ("float32", "uint8", "int8", "int16", "int32", "int64", "bool")


@cache
def lce_extension() -> Any:
    """LCE's interpreter, or None. Its package would import TensorFlow; the extension does not."""
    package = importlib.util.find_spec("larq_compute_engine")
    if package is None or not package.submodule_search_locations:
        return None
    if not np.__version__.startswith("1."):  # it misreads the arrays of any later NumPy
        return None
    if _EXTENSION not in sys.modules:
        folders = [
            os.path.join(root, "tflite", "python") for root in package.submodule_search_locations
        ]
        spec = importlib.machinery.PathFinder.find_spec(_EXTENSION, folders)
        if spec is None or spec.loader is None:
            return None
        sys.modules[_EXTENSION] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[_EXTENSION]


class OnLce:
    """LCE as a back end. It cannot resize, so it gets a file for each signature and shape."""

    KERNELS: ClassVar[Sequence[str]] = ("default", "indirect", "reference")

    @staticmethod
    def runtime_for(model: Model) -> str:
        return "lce"

    @staticmethod
    def kernels(model: Model, switches: Switches) -> Sequence[str]:
        if switches.delegates or not _can_run(model) or lce_extension() is None:
            return []
        # On ARM only the default kernel has assembly for every output type.
        is_x86 = platform.machine().lower() in ("x86_64", "amd64")
        is_right = {
            "default": not any(_is_grouped(op) for op in model.operators() if op.code == lce.CONV),
            "indirect": moving_tensors.suits_indirect_kernel(model),
        }
        by_speed = ("indirect", "default") if is_x86 else ("default", "indirect")
        return [kernel for kernel in by_speed if is_right[kernel]] or ["reference"]

    @staticmethod
    def suits_reference(model: Model) -> bool:
        """Whether LCE's reference kernel takes the model. It cannot pad odd channels with zeros."""
        padded = (op for op in model.operators() if lce.pads_with_zeros(op))
        return not any(lce.options(op)["channels_in"] % 2 for op in padded)

    def __init__(self, model: Model, content: bytes | None, switches: Switches) -> None:
        if switches.kernel == "indirect" and not moving_tensors.suits_indirect_kernel(model):
            raise InterpreterError(
                "LCE's indirect kernel gives wrong results where a binary layer is in a loop or "
                "beside a tensor of varying size. Leave use_indirect_bgemm unset."
            )
        self.model = model
        self.switches = switches
        self.signatures = model.entry_points()
        self.loaded = lru_cache(maxsize=8)(self._load)

    def run(self, key: str, inputs: Sequence[Array]) -> list[Array]:
        signature = self.signatures[key]
        interpreter = self.loaded(signature.subgraph, tuple(x.shape for x in inputs))
        # LCE compares dtypes by identity, and NumPy has two for int64.
        results = interpreter.predict([x.view(np.dtype(x.dtype.name)) for x in inputs])
        by_tensor = dict(zip(signature.subgraph.outputs, results, strict=True))
        return [by_tensor[tensor] for tensor in signature.outputs.values()]

    def _load(self, subgraph: flatbuffer.Subgraph, shapes: tuple[tuple[int, ...], ...]) -> Any:
        model = self.model.copy()
        switches = self.switches
        twin = model.subgraphs[self.model.subgraphs.index(subgraph)]
        model.move_to_front(twin)
        for tensor, shape in zip(twin.inputs, shapes, strict=True):
            tensor.shape = shape
        flags = switches.kernel == "reference", switches.kernel == "indirect", switches.xnnpack
        return lce_extension().LiteInterpreter(flatbuffer.write(model), switches.threads, *flags)


def _can_run(model: Model) -> bool:
    signatures = model.entry_points().values()
    inputs_and_outputs = [t for s in signatures for t in (*s.inputs.values(), *s.outputs.values())]
    is_resizable = any(tensor.resizable for tensor in inputs_and_outputs)
    # Each signature and each batch size has an interpreter of its own, and so its own state.
    keeps_state = any(
        op.code == "ASSIGN_VARIABLE" for s in signatures for op in s.subgraph.operators
    )
    return (
        lce.is_used(model)
        and not is_barred_from_lce(model)
        and not (lce.select_tf_ops(model) or versions.too_new_for_lce(model))
        and all(tensor.dtype in _TYPES for tensor in inputs_and_outputs)
        and not (keeps_state and (is_resizable or len(signatures) > 1))
        and not (is_resizable and any(op.code == lce.DEQUANTIZE for op in model.operators()))
    )


def _is_grouped(conv: Operator) -> bool:
    return conv.input(1).shape[-1] != words(lce.options(conv)["channels_in"])
