"""The source as verification sees it, whether TensorFlow runs it or LiteRT."""

from collections.abc import Mapping
from functools import cached_property

import tensorflow as tf

from lce_convert.bridge.freezing import freeze, is_repeatable, keeps_state
from lce_convert.bridge.source import Arrays, Source
from lce_convert.common import data
from lce_convert.common.arrays import Array
from lce_convert.common.diagnostics import Log
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import Model
from lce_convert.graph import Value
from lce_convert.loading.tflite.source import FileSource, is_packed
from lce_convert.tfra.freezing import settle_default_rows
from lce_convert.verification.file_reference import FileReference, tensors_at_the_cut
from lce_convert.verification.inputs import InputMaker, keep_trailing_rows
from lce_convert.verification.reference import Reference
from lce_convert.verification.rounding import Rounding
from lce_convert.verification.sites import find_sites

SOURCE_ERRORS = (tf.errors.OpError, InterpreterError)
_DRAWS = ("random", "multinomial", "truncatednormal")


class Original:
    def __init__(self, source: Source, file: Model, *, by_sites: bool = False) -> None:
        self.source, self.graph = source, freeze(source)
        settle_default_rows(self.graph, Log(""))
        self.maker = InputMaker(self.graph)
        kinds = [node.op for node in self.graph.nodes()]
        is_folded = not any(op.code in ("WHERE", "FlexWhere") for op in file.operators())
        self.is_padded = is_folded and keep_trailing_rows(self.graph)
        self.has_state = keeps_state(self.graph)
        if isinstance(source, FileSource):
            kinds += [op.code for op in source.model.operators()]
            self.has_state = source.model.keeps_state()
            self.maker.specs = {
                key: {name: self.maker.specs[key][name] for name in signature.inputs}
                for key, signature in source.model.signatures.items()
            }
        self.draws = any(kind.lower().startswith(_DRAWS) for kind in kinds)
        self.sites = find_sites(self.graph) if by_sites else []
        inputs = (
            self.maker.nodes[key][n] for key, specs in self.maker.specs.items() for n in specs
        )
        self._settled = {*(node.output for node in inputs), *(site.value for site in self.sites)}
        self._weights: dict[Value, Array] = {}
        self._references: dict[bool, Reference | FileReference] = {}

    @cached_property
    def is_callable(self) -> bool:
        """Whether `source.call` is a second opinion on our reference."""
        if isinstance(self.source, FileSource):
            return is_packed(self.source) and not self.has_state  # or the reference is the file
        return not self.is_padded and is_repeatable(self.source)

    def reference(self, *, xnnpack: bool = True) -> Reference | FileReference:
        """A file's integer ops round differently with XNNPACK, so like is compared with like."""
        is_file = isinstance(self.source, FileSource)
        if (xnnpack := xnnpack and is_file) not in self._references:
            self._references[xnnpack] = (
                FileReference(self.source, self.graph, self.sites, xnnpack=xnnpack)
                if isinstance(self.source, FileSource)
                else Reference(self.graph, self.sites)
            )
        return self._references[xnnpack]

    def ends_of_the_graph(self, key: str, inputs: Arrays) -> tuple[Arrays, Arrays]:
        """What the graph reads and should give in this call. A file's graph is only part of it."""
        if not isinstance(self.source, FileSource):
            return inputs, self.reference().run(key, inputs)
        return tensors_at_the_cut(self.source, key, inputs)

    def rounding(self, seen: Mapping[Value, Array], *, only_real: bool = False) -> Rounding:
        return Rounding(self.graph, seen, self._settled, self._weights, only_real=only_real)

    def encoder(self, key: str) -> data.Encode:
        """A file's integer input takes real numbers too."""
        if not isinstance(self.source, FileSource):
            return lambda name, x: x
        return self.source.model.signatures[key].encode
