from dataclasses import dataclass

import numpy as np
import pytest
from graphs import graph_of, run
from hypothesis import given
from hypothesis import strategies as st

from lce_convert.common.arrays import pack_bits, unpack_bits
from lce_convert.graph import (
    Capture,
    Constant,
    Pass,
    Scalar,
    Skip,
    monotone,
    op,
    ops,
    rule,
)

pytestmark = pytest.mark.oldest


@dataclass(frozen=True)
class Undouble(Pass):
    name = "undouble"

    @rule(op.Mul(op.Tanh(Capture("x")), Scalar("factor")))
    def undouble(self, graph, x, factor):
        if factor != 2:
            raise Skip(f"the factor is {factor:g}")
        return ops.build(graph, "Sigmoid", x)


def test_a_pattern_matches_either_operand_order():
    graph = graph_of(lambda x: x.build("Mul", 2.0, x.Tanh()), [3])
    assert run(graph, Undouble())[0] == "%0 = Sigmoid(x); return %0"


def test_a_shared_intermediate_stays_for_its_other_reader():
    graph = graph_of(lambda x: ((y := x.Tanh()) * 2, y), [3])
    assert run(graph, Undouble())[0] == "%0 = Sigmoid(x); return %0; %1 = Tanh(x); return %1"


def test_a_declined_rewrite_gives_its_reason_and_changes_nothing():
    before, _ = run(graph := graph_of(lambda x: x.Tanh() * 3, [3]))
    after, (noted,) = run(graph, Undouble())
    assert (noted.cause, after) == ("the factor is 3", before)


@pytest.mark.parametrize("kind", [Scalar, Constant])
@pytest.mark.parametrize(("offset", "matches"), [(2, True), (5, False)])
def test_a_constant_that_is_named_twice_must_be_equal(kind, offset, matches):
    class Twice(Pass):
        @rule(op.AddV2(op.Mul(Capture("x"), kind("c")), kind("c")))
        def twice(self, x):
            return x

    assert (run(graph_of(lambda x: x * 2 + offset, [3]), Twice())[0] == "return x") == matches


@given(*[st.floats(-100, 100, width=32).filter(lambda v: abs(v) > 1e-3)] * 3)
def test_a_crossing_is_exact_to_the_last_bit(scale, offset, level):
    function = monotone.Monotone(None, lambda x: x * np.float32(scale) + np.float32(offset), ())
    threshold, falling = monotone.crossing(function, np.asarray(level, np.float32))
    assert falling == (scale < 0)
    assert (function.at(threshold) >= level) != falling
    assert (function.at(monotone.previous(threshold)) >= level) == falling


@given(st.integers(1, 100), st.booleans())
def test_unpacking_undoes_packing(channels, transposed):
    bits = np.random.default_rng(channels).random((channels, 5)) < 0.5
    bits = bits.T if transposed else bits.T.copy()
    assert np.array_equal(unpack_bits(pack_bits(bits), channels), bits)


@pytest.mark.parametrize(("channel", "words"), [(0, [1, 0]), (31, [-(2**31), 0]), (32, [0, 1])])
def test_bits_lie_where_lce_reads_them(channel, words):
    assert pack_bits(np.arange(33) == channel).tolist() == words
