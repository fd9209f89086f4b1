"""The functions that XNORNet and DoReFaNet name in their .h5 files, for `--import`."""

import larq
import tensorflow as tf


def xnor_weight_scale(w: tf.Tensor) -> tf.Tensor:
    clipped = tf.clip_by_value(w, -1, 1)
    return larq.math.sign(clipped) * tf.reduce_mean(tf.abs(clipped), axis=(0, 1, 2))


def magnitude_aware_sign_unclipped(w: tf.Tensor) -> tf.Tensor:
    return larq.math.sign(w) * tf.reduce_mean(tf.abs(w))


def clip_by_value_activation(x: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(x, 0, 1)
