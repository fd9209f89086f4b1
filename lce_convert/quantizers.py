"""A quantizer that marks itself for the converter."""

from typing import Any

import tensorflow as tf


class SteSign:
    """+1 from zero upwards, else -1, with the gradient passed straight through within ±1.

    It has the name and the meaning of Larq's class, so a saved model loads wherever Larq does.
    """

    precision = 1  # for Larq's summary
    __name__ = "SteSign"

    def __call__(self, x: Any) -> Any:
        x = tf.convert_to_tensor(x)  # a custom gradient must not read a variable itself
        if tf.executing_eagerly() or not isinstance(x, tf.Tensor):
            return _straight_through_sign(x)
        hint = tf.compat.v1.lite.OpHint("larq.bsign")
        return hint.add_output(_straight_through_sign(hint.add_input(x)))

    def get_config(self) -> dict[str, Any]:
        return {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SteSign":
        return cls()


def _straight_through_sign(x: Any) -> Any:
    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def sign(x: Any) -> Any:
        def gradient(upstream: Any) -> Any:
            return tf.where(tf.abs(x) <= 1, upstream, tf.zeros_like(upstream))

        return tf.sign(tf.sign(x) + 0.5), gradient

    return sign(x)


ste_sign = SteSign()
