"""Choose between fixed ranges, ranges that each call finds, and float, for each layer."""

from collections.abc import Callable

import numpy as np

from lce_convert.common import traits
from lce_convert.common.grids import FEW_STEPS
from lce_convert.common.walks import walk
from lce_convert.flatbuffer import Model, Operator, Subgraph, Tensor, integers, storage
from lce_convert.flatbuffer.context import Context
from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.flatbuffer.model import Arithmetic
from lce_convert.flatbuffer.weights import Weight, find_weights
from lce_convert.int8 import forms
from lce_convert.int8.settings import Int8

_FEWEST_WEIGHTS, _SHALLOWEST = 1 << 14, 64  # below which rounding the input costs what it saves
_MOST_NOISE = 0.1  # of the spread of a layer's result
_NORMS = ("RSQRT", "SQRT")


def static_candidates(
    model: Model, settings: Int8, context: Context, *, is_free: bool
) -> set[Operator]:
    """The ops that may compute on fixed ranges. If it `is_free`, those that gain by that."""
    chosen = set[Operator]()
    for subgraph in (signature.subgraph for signature in model.signatures.values()):
        own = (op for op in subgraph.operators if not settings.wanted or settings.wanted(op.layer))
        chosen.update(op for op in own if forms.has_int8_form(op) and _is_undecided(op))
        if is_free:
            chosen -= _better_in_float(subgraph)
            chosen -= isolated(subgraph, chosen)
    if context.target.has_hybrid_layers and not settings.int8_only:
        for weight in filter(_is_smaller_as_hybrid, find_weights(model)):
            chosen -= {op for op, _ in weight.uses}
    return chosen


def isolated(subgraph: Subgraph, chosen: set[Operator]) -> set[Operator]:
    """The chosen ops in runs that have at most one layer, if others stay float.

    Such a run converts its floats twice, so a hybrid layer is as fast and loses less.
    """
    writers, readers = subgraph.writers(), subgraph.readers()
    floats = (op for op in subgraph.operators if any(map(forms.is_activation, op.outputs)))
    if sum(op.code in forms.LAYERS for op in subgraph.operators) < 2 or chosen.issuperset(floats):
        return set()

    def neighbours(op: Operator) -> list[Operator]:
        # Layers that only read the same floats are not joined by that.
        before = (writers.get(x) for x in op.operands if forms.is_activation(x))
        after = (reader for y in op.outputs for reader in readers[y])
        return [other for other in (*before, *after) if other and other in chosen]

    found, left = set[Operator](), chosen.intersection(subgraph.operators)
    while left:
        run = set(walk([left.pop()], neighbours))
        left -= run
        if not _has_layers_in_a_row(run, writers):
            found |= run
    return found


def choose_hybrid_layers(
    model: Model, static: set[Operator], wanted: Callable[[str], bool], context: Context
) -> None:
    """Mark the other layers as hybrid, where that is faster and loses little."""
    raw = {x for subgraph in model.subgraphs for x in _raw_inputs(subgraph)}
    for weight in find_weights(model):
        layers = [op for op, w in weight.uses if op not in static and w in op.inputs[1:2]]
        layers = [op for op in layers if wanted(op.layer) and integers.can_multiply_integers(op)]
        if not layers or not (_has_few_levels(weight) or _gains_as_hybrid(weight, raw, context)):
            continue
        for op in layers:
            op.arithmetic = Arithmetic.HYBRID
            context.changed("hybrid layer")


def _is_undecided(op: Operator) -> bool:
    return op.arithmetic is Arithmetic.AS_ROUNDED


def _has_layers_in_a_row(run: set[Operator], writers: dict[Tensor, Operator]) -> bool:
    def earlier(op: Operator) -> list[Operator]:
        return [writers[x] for x in op.operands if writers.get(x) in run]

    layers = {op for op in run if op.code in forms.LAYERS}
    return not layers.isdisjoint(walk((x for op in layers for x in earlier(op)), earlier))


def _better_in_float(subgraph: Subgraph) -> set[Operator]:
    """The ops that are slow or lose much in int8, and all the parts of each norm."""
    writers, readers = subgraph.writers(), subgraph.readers()

    def neighbours(op: Operator) -> list[Operator]:
        before = (writers.get(x) for x in op.operands if forms.is_activation(x))
        after = (reader for y in op.outputs for reader in readers[y])
        return [other for other in (*before, *after) if other and other.code not in traits.WEIGHTED]

    norms = walk((op for op in subgraph.operators if op.code in _NORMS), neighbours)
    return {*norms, *(op for op in subgraph.operators if op.code in forms.BETTER_IN_FLOAT)}


def _raw_inputs(subgraph: Subgraph) -> list[Tensor]:
    """The model's own inputs, however they are moved. Their features may differ widely in size."""
    readers, moves = subgraph.readers(), forms.COPY_CODES

    def later(x: Tensor) -> list[Tensor]:
        return [y for op in readers[x] if op.code in moves for y in op.outputs]

    return list(walk((x for x in subgraph.inputs if x.dtype == "float32"), later))


def _has_few_levels(weight: Weight) -> bool:
    rows = weight.by_channel()
    return storage.int8_saving(weight) > 0 and bool(
        find_encodings(rows, Scheme.SYMMETRIC, FEW_STEPS)
    )


def _is_smaller_as_hybrid(weight: Weight) -> bool:
    """Whether it is a Dense kernel of few levels, which a hybrid layer holds in 2 or 4 bits."""
    uses = weight.uses
    is_dense = all(
        op.code == "FULLY_CONNECTED" and integers.can_multiply_integers(op) for op, _ in uses
    )
    return is_dense and _has_few_levels(weight)


def _gains_as_hybrid(weight: Weight, raw: set[Tensor], context: Context) -> bool:
    rows = weight.by_channel()
    if rows.size < _FEWEST_WEIGHTS or rows.shape[1] < _SHALLOWEST:
        return False
    if (inputs := context.statistics(weight)) is None:
        return raw.isdisjoint(op.input(0) for op, _ in weight.uses)
    variance = inputs.variance_of(rows)
    return bool(inputs.rounding_noise * np.square(rows).sum() <= _MOST_NOISE**2 * variance)
