"""The source as verification runs it."""

from functools import cached_property, partial

import tensorflow as tf

from lce_convert.bridge.freezing import freeze
from lce_convert.common import data, traits
from lce_convert.common.diagnostics import Log
from lce_convert.errors import InterpreterError
from lce_convert.flatbuffer import Model
from lce_convert.graph import Graph, Value, ops
from lce_convert.loading.source import Source
from lce_convert.reference.perturbation import Noise
from lce_convert.reference.protocol import Reference
from lce_convert.reference.sites import Site, find_sites
from lce_convert.tfra.freezing import settle_default_rows
from lce_convert.verification.random_inputs import RandomInputs

SOURCE_ERRORS = (tf.errors.OpError, InterpreterError)
_RANDOM_OPS = ("random", "multinomial", "truncatednormal")


class SourceModel:
    def __init__(self, source: Source, file: Model) -> None:
        self.source, self.graph = source, freeze(source)
        settle_default_rows(self.graph, Log(""))
        self.inputs = RandomInputs(self.graph, source.input_names())
        ops_used = source.op_names(self.graph)
        self.is_random = any(name.lower().startswith(_RANDOM_OPS) for name in ops_used)
        is_folded = not any(op.code in ("WHERE", "FlexWhere") for op in file.operators())
        self.is_padded = is_folded and _keep_trailing_rows(self.graph)
        self.has_state = source.keeps_state(self.graph)
        self.has_jumps = any(n.op in traits.JUMPS for n in self.graph.nodes() if not n.is_constant)
        self._references: dict[tuple[bool, bool, Noise, int], Reference] = {}

    @cached_property
    def sites(self) -> list[Site]:
        return find_sites(self.graph)

    @cached_property
    def is_callable(self) -> bool:
        """Whether the model itself can be called, beside the references that we made of it."""
        return not self.is_padded and self.source.has_a_second_opinion()

    def plain(self, *, xnnpack: bool = True) -> Reference:
        """The reference that makes a call in one go."""
        return self._reference(xnnpack, by_sites=False)

    def by_sites(self, *, xnnpack: bool) -> Reference:
        """The reference that stops at each site."""
        return self._reference(xnnpack, by_sites=True)

    def perturbed(self, noise: Noise, perturbation: int, *, xnnpack: bool) -> Reference:
        """The reference for a perturbation. With a state, each needs one of its own."""
        copy = perturbation if self.has_state else 0
        return self._reference(xnnpack, by_sites=True, noise=noise, copy=copy)

    def recover(self) -> None:
        """Start again after a failure, since a crash takes all references along."""
        if self.source.varies_with_xnnpack or self.has_state:
            for reference in self._references.values():
                reference.reset()

    def encoder(self, key: str) -> data.Encode:
        return partial(self.source.encode, key)

    def _reference(
        self, xnnpack: bool, *, by_sites: bool, noise: Noise = Noise.NONE, copy: int = 0
    ) -> Reference:
        xnnpack = xnnpack and self.source.varies_with_xnnpack
        if (kind := (xnnpack, by_sites, noise, copy)) not in self._references:
            sites = self.sites if by_sites else []
            self._references[kind] = self.source.reference(
                self.graph, sites, xnnpack=xnnpack, noise=noise
            )
        return self._references[kind]


def _keep_trailing_rows(graph: Graph) -> bool:
    """Have sparse lookups return zeros for trailing empty rows, which TensorFlow leaves out."""
    sums = (node for node in graph.nodes() if node.op in ("SegmentSum", *traits.SPARSE_LOOKUPS))
    lookups = [(node, _mask_of_rows(node.inputs[-1])) for node in sums]
    for node, mask in lookups:
        if mask is not None:
            readers = list(node.output.users)
            have, want = (
                ops.gather(graph, ops.build(graph, "Shape", v), 0) for v in (node.output, mask)
            )
            rows = ops.build(graph, "Range", 0, have, 1)
            padded = ops.build(graph, "UnsortedSegmentSum", node.output, rows, want)
            graph.replace(node.output, padded, readers)
    return any(mask is not None for _, mask in lookups)


def _mask_of_rows(rows: Value) -> Value | None:
    rows = ops.behind(rows, "Cast", "StridedSlice", "SparseReorder", "GatherV2")
    return rows.node.inputs[0] if rows.op == "Where" and not rows.is_constant else None
