from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from lce_convert.common.arrays import pack_bits, unpack_bits
from lce_convert.graph import (
    Capture,
    Constant,
    Pass,
    Scalar,
    Skip,
    evaluate,
    monotone,
    op,
    ops,
    rule,
)
from lce_convert.testing import rewrite, trace


@dataclass(frozen=True)
class Undouble(Pass):
    name = "undouble"

    @rule(op.Mul(op.Tanh(Capture("x")), Scalar("factor")))
    def undouble(self, graph, x, factor):
        if factor != 2:
            raise Skip(f"the factor is {factor:g}")
        return ops.build(graph, "Sigmoid", x)


def test_a_pattern_matches_either_operand_order_and_through_identity():
    result = rewrite(trace(lambda x: tf.multiply(2.0, tf.identity(tf.tanh(x))), [3]), Undouble())
    assert result.after == "%0 = Sigmoid(x)\nreturn %0"


def test_a_shared_intermediate_stays_for_its_other_reader():
    def model(x):
        y = tf.tanh(x)
        return y * 2, y

    assert (
        rewrite(trace(model, [3]), Undouble()).after
        == "%0 = Sigmoid(x)\nreturn %0\n%1 = Tanh(x)\nreturn %1"
    )


def test_a_declined_rewrite_gives_its_reason_and_changes_nothing():
    result = rewrite(trace(lambda x: tf.tanh(x) * 3, [3]), Undouble())
    assert (result.reasons, result.after) == (["the factor is 3"], result.before)


@pytest.mark.parametrize("kind", [Scalar, Constant])
@pytest.mark.parametrize(("offset", "matches"), [(2, True), (5, False)])
def test_a_constant_that_is_named_twice_must_be_equal(kind, offset, matches):
    class Twice(Pass):
        @rule(op.AddV2(op.Mul(Capture("x"), kind("c")), kind("c")))
        def twice(self, x):
            return x

    result = rewrite(trace(lambda x: x * 2 + offset, [3]), Twice())
    assert (result.after == "return x") == matches


def test_a_weight_is_evaluated_through_its_chain_of_ops():
    weight = tf.Variable([[1.0, -2.0], [3.0, 4.0]])
    graph = rewrite(
        trace(lambda x: x @ (tf.transpose(tf.abs(weight)) / tf.reduce_max(weight)), [1, 2])
    ).graph
    (product,) = [node for node in graph.nodes() if node.op == "MatMul"]
    assert evaluate(graph, product.inputs[1]).tolist() == [[0.25, 0.75], [0.5, 1]]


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
