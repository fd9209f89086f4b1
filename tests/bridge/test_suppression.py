"""A detector's tail in TensorFlow gives the same boxes in the file, from none to many."""

import numpy as np
import pytest
import tensorflow as tf

import lce_convert


def padded(boxes, scores):
    return tf.raw_ops.NonMaxSuppressionV4(
        boxes=boxes,
        scores=scores,
        max_output_size=9,
        iou_threshold=0.5,
        score_threshold=0.2,
        pad_to_max_output_size=True,
    )


def best(boxes, scores):
    found = tf.boolean_mask(scores, scores > 0.2)
    return tf.math.top_k(found, tf.minimum(5, tf.size(found)))


TAILS = {
    "plain": lambda boxes, scores: [tf.image.non_max_suppression(boxes, scores, 9, 0.5, 0.2)],
    "no threshold": lambda boxes, scores: [tf.image.non_max_suppression(boxes, scores, 99)],
    "with scores": lambda *both: tf.image.non_max_suppression_with_scores(*both, 9, 0.5, 0.2),
    "soft": lambda *both: tf.image.non_max_suppression_with_scores(*both, 9, 0.5, 0.2, 0.3),
    "padded": padded,
    "columns": lambda boxes, scores: tf.unstack(tf.boolean_mask(boxes, scores > 0.2), axis=1),
    "best": best,
}


@pytest.mark.parametrize("name", TAILS)
def test_tails(name, rng):
    specs = tf.TensorSpec((30, 4), name="boxes"), tf.TensorSpec((30,), name="scores")
    tail = tf.function(lambda *both: list(TAILS[name](*both))).get_concrete_function(*specs)
    interpreter = lce_convert.Interpreter(lce_convert.convert(tail))
    boxes = np.maximum(rng.standard_normal((30, 4), "f"), 0)  # Many have no area.
    for shift in (-9, -1, 0, 9):
        scores = rng.standard_normal(30, "f") + np.float32(shift)
        got = interpreter.run({"boxes": boxes, "scores": scores}).values()
        for own, wanted in zip(got, tail(tf.constant(boxes), tf.constant(scores)), strict=True):
            assert own.shape == wanted.shape
            np.testing.assert_allclose(own, wanted, rtol=1e-4)
