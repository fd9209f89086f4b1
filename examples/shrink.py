"""What each way of shrinking the float layers does to size, latency and test accuracy.

The network has binary convolutions, a ternary Dense layer and a float one.
"""

from typing import Any

import quiet  # noqa: F401

# isort: split
import larq
import tensorflow as tf
from digits import accuracy, digits, figures, layers, trained

import lce_convert


def main() -> None:
    tf.keras.utils.set_random_seed(0)
    train_images, images, train_labels, labels = digits()
    ternary = {"kernel_quantizer": "ste_tern", "kernel_constraint": "weight_clip"}
    model = trained(
        train_images,
        train_labels,
        larq.layers.QuantDense(128, use_bias=False, name="ternary", **ternary),
        layers.BatchNormalization(momentum=0.9),
        layers.Dense(256, activation="relu", name="hidden"),
        layers.Dense(10, name="scores"),
    )
    options: dict[str, dict[str, Any]] = {
        "fuse_bsign": {},
        "default": {},
        "default,cluster:clusters=16": {},
        "default,quantize": {},
        "default,quantize --data": {"data": train_images[:200]},
        "default,cluster:clusters=4": {},
    }
    print(f"{'--passes':<28} {'bytes':>9} {'accuracy':>9} {'latency':>10}")
    print(f"{'(Keras)':<28} {'':>9} {accuracy(model(images), labels):>9.1%}")
    for label, keywords in options.items():
        content = lce_convert.convert(model, label.split()[0], **keywords)
        print(f"{label:<28} {figures(content, images, labels)}")


if __name__ == "__main__":
    main()
