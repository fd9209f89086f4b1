"""Load a .tflite."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from lce_convert import flatbuffer
from lce_convert.bridge.graphdef import to_serialized
from lce_convert.bridge.kernels import TensorFlowKernels
from lce_convert.bridge.source import Arrays, NoState, Source
from lce_convert.common import traits
from lce_convert.common.text import choose_from
from lce_convert.errors import InterpreterError, ModelError, UsageError
from lce_convert.flatbuffer import Model, lce
from lce_convert.flatbuffer.layers import name_layers
from lce_convert.graph import Graph
from lce_convert.loading.options import LoadOptions
from lce_convert.loading.tflite.lifting import Cut, lift
from lce_convert.loading.tflite.resizing import resize
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.runtime.trial import refuse_if_unsafe
from lce_convert.targets.expansion import expand_binary_ops
from lce_convert.targets.obstacles import has_a_stray_axis


@dataclass(kw_only=True)
class FileSource(Source):
    content: bytes
    original: Model
    model: Model  # the same in builtin ops, with the signatures and the shapes that were asked for
    cuts: dict[str, Cut]
    is_whole: bool  # whether the content can stand for it: nothing was dropped, resized or mended


def load(content: bytes, options: LoadOptions) -> FileSource:
    original, model = flatbuffer.read(content), flatbuffer.read(content)
    refuse_if_unsafe(original, content, Switches())
    name_layers(model)
    model.signatures = model.entry_points()
    is_whole = not _drop_signatures(model, options) | _mend_axes(model)
    try:
        expand_binary_ops(model)
    except InterpreterError as error:
        raise ModelError(
            "The file takes or returns packed bits, so it cannot be converted again. "
            "Convert the model that it was made from."
        ) from error
    _widen_halves(model)
    is_whole &= not resize(model, options)
    graph = Graph(TensorFlowKernels())
    cuts = {key: lift(graph, key, signature) for key, signature in model.signatures.items()}
    whole = partial(Runner, original, content=content) if is_whole else partial(Runner, model)
    runner = cache(partial(whole, isolated=True))

    def call(key: str, inputs: Arrays) -> Arrays:
        results = runner().run(key, inputs)
        return {name: y.real(results[name]) for name, y in model.signatures[key].outputs.items()}

    serialized, _ = to_serialized(graph, whole=False)
    return FileSource(
        serialized,
        NoState(),
        call,
        content=content,
        original=original,
        model=model,
        cuts=cuts,
        is_whole=is_whole,
    )


def is_packed(source: Source) -> bool:
    return isinstance(source, FileSource) and lce.is_used(source.original)


def _drop_signatures(model: Model, options: LoadOptions) -> bool:
    for key in set(options.signatures) - model.signatures.keys():
        raise UsageError(f"There is no signature {key!r}. {choose_from(key, model.signatures)}")
    unwanted = model.signatures.keys() - set(options.signatures) if options.signatures else ()
    for key in unwanted:
        subgraph = model.signatures.pop(key).subgraph  # it keeps its place, which ops refer to
        subgraph.inputs, subgraph.outputs, subgraph.operators = [], [], []
    model.move_to_front(next(iter(model.signatures.values())).subgraph)
    return bool(unwanted)


def _mend_axes(model: Model) -> bool:
    """An old converter gave a bias the quantized axis of its kernel, which LiteRT refuses."""
    stray = [t for subgraph in model.subgraphs for t in subgraph.tensors() if has_a_stray_axis(t)]
    for tensor in stray:
        tensor.quantization = tensor.quantization and replace(tensor.quantization, axis=0)
    return bool(stray)


def _widen_halves(model: Model) -> None:
    """A file in float16 hides even a sign's constants behind DEQUANTIZE."""
    for subgraph in (
        g for g in model.subgraphs if any(op.code in traits.JUMPS for op in g.operators)
    ):
        for op in [op for op in subgraph.operators if op.code == "DEQUANTIZE"]:
            halves = op.input(0)
            if (
                halves.dtype == "float16"
                and halves.is_constant
                and not halves.extras.get("sparsity")
            ):
                op.output.set_array(halves.array.astype(np.float32))
                subgraph.operators.remove(op)
