"""The graph that passes get from TensorFlow."""

import tensorflow as tf

from lce_convert.graph import evaluate
from lce_convert.testing import rewrite, trace


def test_an_identity_is_gone_so_that_no_pattern_need_expect_one():
    result = rewrite(trace(lambda x: tf.multiply(2.0, tf.identity(tf.tanh(x))), [3]))
    assert result.after == "%0 = Tanh(x)\n%1 = Mul(2, %0)\nreturn %1"


def test_a_weight_is_evaluated_through_its_chain_of_ops():
    weight = tf.Variable([[1.0, -2.0], [3.0, 4.0]])
    graph = rewrite(
        trace(lambda x: x @ (tf.transpose(tf.abs(weight)) / tf.reduce_max(weight)), [1, 2])
    ).graph
    (product,) = [node for node in graph.nodes() if node.op == "MatMul"]
    assert evaluate(graph, product.inputs[1]).tolist() == [[0.25, 0.75], [0.5, 1]]
