"""The source as verification sees it."""

from collections.abc import Collection, Mapping
from functools import cached_property, partial

import tensorflow as tf

from lce_convert.bridge.freezing import freeze
from lce_convert.common import data
from lce_convert.common.arrays import Array
from lce_convert.common.diagnostics import Log
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import Model
from lce_convert.graph import Value
from lce_convert.loading.source import Source
from lce_convert.reference.protocol import Reference
from lce_convert.reference.rounding import Rounding
from lce_convert.reference.sites import find_sites
from lce_convert.tfra.freezing import settle_default_rows
from lce_convert.verification.inputs import InputMaker, keep_trailing_rows

SOURCE_ERRORS = (tf.errors.OpError, InterpreterError)
_DRAWS = ("random", "multinomial", "truncatednormal")


class Original:
    def __init__(self, source: Source, file: Model, *, by_sites: bool = False) -> None:
        self.source, self.graph = source, freeze(source)
        settle_default_rows(self.graph, Log(""))
        self.maker = InputMaker(self.graph, source.input_names())
        is_folded = not any(op.code in ("WHERE", "FlexWhere") for op in file.operators())
        self.draws = any(name.lower().startswith(_DRAWS) for name in source.op_names(self.graph))
        self.is_padded = is_folded and keep_trailing_rows(self.graph)
        self.has_state = source.keeps_state(self.graph)
        self.sites = find_sites(self.graph) if by_sites else []
        inputs = (node for named in self.maker.nodes.values() for node in named.values())
        self._settled = {*(node.output for node in inputs), *(site.value for site in self.sites)}
        self._weights: dict[Value, Array] = {}
        self._references: dict[bool, Reference] = {}

    @cached_property
    def is_callable(self) -> bool:
        return not self.is_padded and self.source.has_a_second_opinion()

    def reference(self, *, xnnpack: bool = True) -> Reference:
        """Where XNNPACK matters to the source, like is compared with like."""
        source, xnnpack = self.source, xnnpack and self.source.varies_with_xnnpack
        if xnnpack not in self._references:
            self._references[xnnpack] = source.reference(self.graph, self.sites, xnnpack=xnnpack)
        return self._references[xnnpack]

    def rounding(
        self, seen: Mapping[Value, Array], *, exact: Collection[Value] = (), only_real: bool = False
    ) -> Rounding:
        settled = self._settled.union(exact) if exact else self._settled
        return Rounding(self.graph, seen, settled, self._weights, only_real=only_real)

    def encoder(self, key: str) -> data.Encode:
        return partial(self.source.encode, key)
