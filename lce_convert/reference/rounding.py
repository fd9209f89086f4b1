"""How far rounding may have moved each element of a value, in one call of the source.

The ops since the last sites are run again, and each passes on the slack of its operands and adds
its own. Independent roundings add up as squares do.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.common.floats import TINY, UNIT, grid_of
from lce_convert.graph import Graph, Node, Value, evaluate, ops, walk
from lce_convert.graph.evaluation import ELEMENTWISE, run_node

ONE_OP = np.float32(8 * UNIT)  # of its result; a correct program may spell it as several
UNSEEN = np.float32(1e-5)  # of the typical result of a loop or an op that we cannot look into
_PASS_THROUGH_ONE = ("Elu", "Selu", "Softplus", "Log", "LogSoftmax")  # as in exp(x) - 1
_DIRECTIONS = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), 1009)


class Estimate(NamedTuple):
    value: Array
    slack: Array


def is_given(value: Value) -> bool:
    """Whether the reference must hand it over, since it cannot be computed here."""
    node = value.node
    is_opaque = node.is_stateful or node.op in traits.CALLS or any(map(_is_handle, node.inputs))
    return not value.is_constant and (is_opaque or not node.inputs)


def given_behind(value: Value, known: set[Value]) -> Iterator[Value]:
    """Those that its slack depends on, short of the `known` values, to which all are added."""

    def operands(v: Value) -> list[Value]:
        return [] if v in known or v.is_constant or is_given(v) else v.node.inputs

    fresh = [v for v in walk([value], operands) if v not in known]
    known.update(fresh)
    return (v for v in fresh if is_given(v) and not _is_handle(v))


class Rounding:
    def __init__(
        self,
        graph: Graph,
        seen: Mapping[Value, Array],
        settled: Collection[Value],
        weights: dict[Value, Array],
        *,
        only_real: bool = False,
    ) -> None:
        """`settled` are the inputs and the sites, which are exact. `weights` is a cache.

        With `only_real`, an op that is provably exact on these operands adds nothing.
        """
        self.graph, self.seen, self.settled, self.weights = graph, seen, settled, weights
        self.only_real, self.done = only_real, dict[Value, Estimate]()

    def slack(self, value: Value) -> Array:
        failures: tuple[type[Exception], ...] = (KeyError, *self.graph.kernels.errors)
        try:
            with np.errstate(all="ignore"):
                return np.nan_to_num(self._estimate(value).slack, nan=np.inf)
        except failures:  # an op has no kernel on its own
            return self._unseen(self.seen.get(value, np.zeros(1)))

    def _estimate(self, root: Value) -> Estimate:
        pending = [root]
        while pending:
            value = pending.pop()
            if value in self.done:
                continue
            if value.is_constant or value in self.settled or is_given(value):
                self.done[value] = self._start(value)
            elif missing := [x for x in value.node.inputs if x not in self.done]:
                pending += [value, *missing]
            else:
                self.done[value] = self._follow(value, [self.done[x] for x in value.node.inputs])
        return self.done[root]

    def _start(self, value: Value) -> Estimate:
        if value.is_constant and value not in self.weights:
            self.weights[value] = evaluate(self.graph, value)
        y = self.weights[value] if value.is_constant else self.seen[value]
        is_exact = value.is_constant or value in self.settled or value.dtype != "float32"
        return Estimate(y, np.zeros((), np.float32) if is_exact else self._unseen(y))

    def _unseen(self, y: Array) -> Array:
        """What is inside may be as large as the model's inputs."""
        inputs = (x for v, x in self.seen.items() if v.op == "Placeholder" and v in self.settled)
        reach = max((np.abs(x).max(initial=0) for x in inputs if x.dtype.kind == "f"), default=0)
        typical = np.sqrt(np.square(np.nan_to_num(y), dtype=np.float64).mean())
        return np.asarray(UNSEEN * typical + ONE_OP * reach, np.float32)

    def _follow(self, value: Value, operands: list[Estimate]) -> Estimate:
        xs = [operand.value for operand in operands]
        y = self._run(value, xs)
        if value.dtype != "float32":
            return Estimate(y, np.zeros((), np.float32))
        if value.op in traits.WEIGHTED and len(xs) > 1:
            return Estimate(y, self._of_products(value, operands, y))
        if value.op in traits.AVERAGES:
            (x, slack), count = operands[0], _terms_of_a_sum(value.node, xs[0], y)
            own = UNIT * np.clip(16 * math.sqrt(count), 8, max(8, count)) * np.abs(x)
            return Estimate(y, self._run(value, [(slack + own).astype(x.dtype), *xs[1:]]))
        slack = self._own(value, xs, y)
        for index, (x, earlier) in enumerate(operands):
            if earlier.any():
                step = (earlier * np.resize(_DIRECTIONS, x.shape)).astype(x.dtype)
                ends = (self._run(value, _with(xs, index, x + s)) for s in (step, -step))
                slack = np.hypot(slack, np.maximum(*(np.abs(end - y) for end in ends)))
        return Estimate(y, slack)

    def _own(self, value: Value, xs: list[Array], y: Array) -> Array:
        if value.op in traits.BATCH_NORMS:  # its terms may cancel
            x, gamma, beta, mean, variance = map(np.abs, xs)
            return ONE_OP * self._run(value, [x, gamma, beta, -mean, variance])
        if value.op in _PASS_THROUGH_ONE:
            return np.asarray(ONE_OP * (np.abs(y) + 1))
        slack = np.asarray(ONE_OP * np.abs(y) + TINY)
        return (
            np.where(_is_exact(value.node, xs, y), np.float32(0), slack)
            if self.only_real
            else slack
        )

    def _of_products(self, value: Value, operands: list[Estimate], y: Array) -> Array:
        """Each partial sum is rounded, in whatever order the terms come."""
        xs, factors = [x.value for x in operands], ops.operand_and_kernel(value)
        places = [value.node.inputs.index(factors[0]), 1]
        (x, x_slack), (w, w_slack) = (operands[place] for place in places)
        count = max(x.shape[-1], w.size // max(1, y.shape[-1]) if factors[1].is_constant else 0)
        is_exact = self.only_real and _sums_exactly(x, w, count)
        share = np.float32(0 if is_exact else ONE_OP * math.sqrt(count))
        slack = share / 2 * np.abs(y)
        for pair in ((np.hypot(x_slack, share * x), w), (x, np.broadcast_to(w_slack, w.shape))):
            largest = [np.abs(part).max(initial=0) for part in pair]  # squares would overflow
            if all(largest):
                squares = list(xs)
                for place, part, scale in zip(places, pair, largest, strict=True):
                    squares[place] = np.square(part / scale)
                spread = np.sqrt(np.abs(self._run(value, squares))) * largest[0] * largest[1]
                slack = np.hypot(slack, spread)
        return np.asarray(slack)

    def _run(self, value: Value, xs: list[Array]) -> Array:
        node = value.node
        if node.attrs.get("data_format") != "NCHW" or "strides" not in node.attrs:
            return run_node(self.graph, node, xs)[value.index]
        order = [0, 2, 3, 1]  # most of the processor's kernels take their channels last only
        moved = node.attrs.keys() & {"strides", "dilations", "ksize"}
        attrs = {**node.attrs, "data_format": "NHWC"}
        attrs |= {name: [node.attrs[name][axis] for axis in order] for name in moved}
        twin = Node(node.op, node.inputs, attrs, node.name, node.layer, node.outputs)
        y = run_node(self.graph, twin, [xs[0].transpose(order), *xs[1:]])[value.index]
        return y.transpose(np.argsort(order))


def _is_handle(value: Value) -> bool:
    return value.dtype in ("resource", "variant")


def _with(items: list[Array], index: int, item: Array) -> list[Array]:
    return [*items[:index], np.asarray(item), *items[index + 1 :]]


def _terms_of_a_sum(node: Node, x: Array, y: Array) -> int:
    return int(math.prod(node.attrs.get("ksize", [x.size // max(1, y.size)])))


def _is_exact(node: Node, xs: list[Array], y: Array) -> Array:
    """Arithmetic is done again in float64. Any other op is exact where it only moves a number."""
    kernel = ELEMENTWISE.get(node.op)
    if node.op == "BiasAdd" and node.attrs.get("data_format") != "NCHW":
        kernel = np.add
    if kernel is None:
        return np.isin(y, np.concatenate([[0], *(x.ravel() for x in xs if x.dtype.kind == "f")]))
    is_exact = kernel(*(x.astype(np.float64) for x in xs)) == y
    if node.op == "RealDiv":  # TensorFlow itself may multiply by the reciprocal
        return np.asarray(is_exact & ((np.abs(np.frexp(xs[1])[0]) == 0.5) | (y == 0)))
    return np.asarray(is_exact)


def _sums_exactly(x: Array, w: Array, count: int) -> bool:
    largest = float(np.abs(x).max(initial=0)) * float(np.abs(w).max(initial=0)) * count
    return bool(largest * UNIT <= grid_of(x).min(initial=np.inf) * grid_of(w).min(initial=np.inf))
