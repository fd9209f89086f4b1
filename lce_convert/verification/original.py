"""The source as verification sees it, whether TensorFlow runs it or LiteRT."""

import tensorflow as tf

from lce_convert.bridge.freezing import freeze, is_repeatable
from lce_convert.bridge.source import Source
from lce_convert.common import data
from lce_convert.common.diagnostics import Log
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import Model
from lce_convert.loading.tflite.source import FileSource, is_packed
from lce_convert.tfra.freezing import settle_default_rows
from lce_convert.verification.file_reference import FileReference
from lce_convert.verification.inputs import InputMaker, keep_trailing_rows
from lce_convert.verification.reference import Reference
from lce_convert.verification.sites import find_sites

SOURCE_ERRORS = (tf.errors.OpError, InterpreterError)
_DRAWS = ("random", "multinomial", "truncatednormal")


class Original:
    def __init__(self, source: Source, file: Model) -> None:
        self.source, self.graph = source, freeze(source)
        settle_default_rows(self.graph, Log(""))
        self.maker = InputMaker(self.graph)
        kinds = [node.op for node in self.graph.nodes()]
        is_folded = not any(op.code in ("WHERE", "FlexWhere") for op in file.operators())
        is_padded = is_folded and keep_trailing_rows(self.graph)
        self.is_callable = not is_padded and is_repeatable(source)
        if isinstance(source, FileSource):
            kinds += [op.code for op in source.model.operators()]
            tensors = (t for subgraph in source.model.subgraphs for t in subgraph.tensors())
            has_state = any(t.is_variable or t.dtype == "resource" for t in tensors)
            self.is_callable = is_packed(source) and not has_state  # or the reference is the file
            self.maker.specs = {
                key: {name: self.maker.specs[key][name] for name in signature.inputs}
                for key, signature in source.model.signatures.items()
            }
        self.draws = any(kind.lower().startswith(_DRAWS) for kind in kinds)

    def reference(
        self, *, by_sites: bool = False, xnnpack: bool = True
    ) -> Reference | FileReference:
        """Only one can be made."""
        sites = find_sites(self.graph) if by_sites else []
        if isinstance(self.source, FileSource):
            return FileReference(self.source, sites, xnnpack=xnnpack)
        return Reference(self.graph, sites)

    def encoder(self, key: str) -> data.Encode:
        """A file's integer input takes real numbers too."""
        if not isinstance(self.source, FileSource):
            return lambda name, x: x
        return self.source.model.signatures[key].encode
