"""LiteRT, or the same interpreter inside TensorFlow, which may have Select TF ops."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from lce_convert import flatbuffer
from lce_convert.common.arrays import Array
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import Model, lce
from lce_convert.flatbuffer.decoders import palette_layers
from lce_convert.flatbuffer.integers import needs_a_recent_runtime
from lce_convert.flatbuffer.schema import HAS_LITERT, RUNS_INT2
from lce_convert.runtime.backend import Switches
from lce_convert.targets.expansion import expand_binary_ops


class OnLitert:
    """LiteRT with builtin ops alone. Binary ones are expanded in memory."""

    KERNELS: ClassVar[Sequence[str]] = ("builtin",)

    @staticmethod
    def runtime_for(model: Model) -> str:
        return "tensorflow" if lce.select_tf_ops(model) or not HAS_LITERT else "litert"

    @staticmethod
    def kernels(model: Model, switches: Switches) -> Sequence[str | None]:
        return ["builtin" if lce.is_used(model) or palette_layers(model) else None]

    def __init__(self, model: Model, content: bytes | None, switches: Switches) -> None:
        if not RUNS_INT2 and needs_a_recent_runtime(model):
            raise InterpreterError(
                "The file's weights of 2 bits or in blocks need LiteRT 2.1.2 or later. "
                "Run pip install --upgrade ai-edge-litert."
            )
        if switches.kernel == "builtin" and lce.is_used(model):
            model = model.copy()
            content = None
            expand_binary_ops(model)
        in_tensorflow = self.runtime_for(model) == "tensorflow"
        self.interpreter = _load(content or flatbuffer.write(model), switches, in_tensorflow)
        self.signatures = model.entry_points()
        # A signature runner resizes and allocates in each call, so the usual file does without.
        main = model.subgraphs[0]
        first, *others = self.signatures.values()
        self.runners = {}
        if others or first.subgraph is not main:
            self.runners = {k: self.interpreter.get_signature_runner(k) for k in self.signatures}
        self.inputs = [details["index"] for details in self.interpreter.get_input_details()]
        outputs = (details["index"] for details in self.interpreter.get_output_details())
        index = dict(zip(main.outputs, outputs, strict=True))
        self.outputs = [index.get(tensor) for tensor in first.outputs.values()]
        self.shapes: list[tuple[int, ...]] | None = None

    def run(self, key: str, inputs: Sequence[Array]) -> list[Array]:
        if self.runners:
            signature = self.signatures[key]
            results = self.runners[key](**dict(zip(signature.inputs, inputs, strict=True)))
            return [results[name] for name in signature.outputs]
        interpreter = self.interpreter
        shapes = [x.shape for x in inputs]
        if shapes != self.shapes:
            self.shapes = None  # If resizing fails, the next call must try it again.
            for index, shape in zip(self.inputs, shapes, strict=True):
                interpreter.resize_tensor_input(index, shape)
            interpreter.allocate_tensors()
            self.shapes = shapes
        for position, index in enumerate(self.inputs):
            interpreter.set_tensor(index, inputs[position])
        interpreter.invoke()
        try:
            return list(map(interpreter.get_tensor, self.outputs))
        except ValueError:  # LiteRT hands out no empty result that never had memory.
            details = {each["index"]: each for each in interpreter.get_output_details()}
            return [self._result(details[index]) for index in self.outputs]

    def _result(self, details: dict[str, Any]) -> Array:
        if 0 in details["shape"]:
            return np.empty(details["shape"], details["dtype"])
        return np.asarray(self.interpreter.get_tensor(details["index"]))


def _load(content: bytes, switches: Switches, in_tensorflow: bool) -> Any:
    if in_tensorflow:
        import tensorflow as tf

        warnings.filterwarnings("ignore", "(?s).*tf.lite.Interpreter is deprecated")
        make, api = tf.lite.Interpreter, tf.lite.experimental
    else:
        from ai_edge_litert import interpreter as litert

        make, api = litert.Interpreter, litert
    resolver = "AUTO" if switches.xnnpack else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    if switches.reference_kernels:
        resolver = "BUILTIN_REF"
    return make(
        model_content=content,
        num_threads=switches.threads,
        experimental_delegates=[_delegate(api, delegate) for delegate in switches.delegates],
        experimental_op_resolver_type=api.OpResolverType[resolver],
    )


def _delegate(api: Any, delegate: Any) -> Any:
    if not isinstance(delegate, str | os.PathLike):
        return delegate
    try:
        return api.load_delegate(os.fspath(delegate))
    except (OSError, ValueError, AttributeError) as error:
        raise InterpreterError(
            f"Cannot load the delegate {os.fspath(delegate)!r}: {error}. Check the path."
        ) from error
