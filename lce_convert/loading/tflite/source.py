"""Load a .tflite."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from lce_convert import flatbuffer
from lce_convert.bridge.graphdef import to_serialized
from lce_convert.bridge.kernels import TensorFlowKernels
from lce_convert.bridge.traced import Arrays, NoState
from lce_convert.common.arrays import Array
from lce_convert.common.text import choose_from
from lce_convert.errors import InterpreterError, ModelError, UsageError
from lce_convert.flatbuffer import Model, lce
from lce_convert.flatbuffer.layers import name_layers
from lce_convert.graph import Graph, Log, Pass
from lce_convert.int8.edges import fuse_conversions
from lce_convert.loading.options import LoadOptions
from lce_convert.loading.source import Source, Substitute
from lce_convert.loading.tflite import rejoining, widening
from lce_convert.loading.tflite.lifting import Cut, lift
from lce_convert.loading.tflite.reference import FileReference
from lce_convert.loading.tflite.resizing import resize
from lce_convert.loading.transposes import CancelTransposes
from lce_convert.passes import FuseBsign
from lce_convert.reference.perturbation import Noise
from lce_convert.reference.protocol import Reference
from lce_convert.reference.sites import Site
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.runtime.trial import refuse_if_unsafe
from lce_convert.targets.expansion import expand_binary_ops
from lce_convert.targets.obstacles import has_a_stray_axis
from lce_convert.targets.target import Target, Workaround


@dataclass(kw_only=True)
class FileSource(Source):
    """A .tflite, which means just what its ops do. Those that cannot be lifted are carried over."""

    content: bytes
    original: Model
    model: Model  # the same in builtin ops, with the signatures and the shapes that were asked for
    cuts: dict[str, Cut]
    is_whole: bool  # whether the content can stand for it: nothing was dropped, resized or mended

    tidying = (CancelTransposes(),)
    described = "the source .tflite"
    varies_with_xnnpack = True  # as its integer ops do

    @property
    def is_packed(self) -> bool:
        return lce.is_used(self.original)

    @cached_property
    def forms(self) -> dict[bytes, widening.Form]:
        return widening.widen(self.original.copy())

    def has_open_sizes(self) -> bool:
        return False  # its author has chosen those, and they stay

    def workarounds(self) -> list[Workaround]:
        return [widening.NarrowAgain(self.forms)]

    def needed_passes(self) -> list[Pass]:
        """The pass for signs, since packed layers are lifted as floats and must not stay so."""
        return [FuseBsign()] if self.is_packed else []

    def input_names(self) -> dict[str, list[str]]:
        return {key: list(signature.inputs) for key, signature in self.model.signatures.items()}

    def encode(self, key: str, name: str, x: Array) -> Array:
        return self.model.signatures[key].encode(name, x)

    def op_names(self, graph: Graph) -> Iterator[str]:
        return (op.code for op in self.model.operators())

    def keeps_state(self, graph: Graph) -> bool:
        return self.model.keeps_state()

    def reference(
        self, graph: Graph, sites: list[Site], *, xnnpack: bool, noise: Noise
    ) -> Reference:
        return FileReference(self.model, self.cuts, sites, xnnpack=xnnpack, noise=noise)

    def has_a_second_opinion(self) -> bool:
        """Whether the file can check the reference, from which only its packed ops differ."""
        return self.is_packed and not self.model.keeps_state()

    def rejoin(self, converted: Model | None, log: Log) -> Model:
        model = rejoining.rejoin(self.model, self.cuts, converted, log)
        if converted and self.is_packed:
            fuse_conversions(model)
        widening.widen(model, but=set(converted.operators()) if converted else set())
        model.source_bytes = {digest: form.nbytes for digest, form in self.forms.items()}
        return model

    def restore(self, model: Model) -> None:
        rejoining.restore_names(self.model, model)
        if not self.original.signatures:
            model.signatures = {}

    def substitute(self, model: Model, content: bytes, target: Target) -> Substitute | None:
        if not self.is_whole:
            return None
        if target.has_binary_ops and rejoining.has_unpacked(self.original, model):
            why = "The file keeps its own ops, since we would have unpacked a layer."
            return Substitute(rejoining.for_finishing(self.original), None, why)
        if len(content) >= len(self.content) and rejoining.has_no_more(self.original, model):
            why = "Nothing made the file smaller, so it is an exact copy."
            return Substitute(self.original, self.content, why)
        return None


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
    widening.widen_beside_signs(model)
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
        call=call,
        content=content,
        original=original,
        model=model,
        cuts=cuts,
        is_whole=is_whole,
    )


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
