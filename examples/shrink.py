"""What each way of shrinking the float layers does to size, latency and test accuracy.

The network has binary convolutions, a ternary Dense layer and a float one.
"""

import os
import statistics
import timeit
from typing import Any

os.environ["TF_USE_LEGACY_KERAS"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import larq
import tensorflow as tf
from digits import Images, accuracy, digits, layers, trained

import lce_convert


def microseconds(interpreter: lce_convert.Interpreter, image: Images) -> float:
    calls = timeit.repeat(lambda: interpreter.run(image), number=1, repeat=300)
    return 1e6 * statistics.median(calls)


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
        "default": {},
        "default,palettize": {},
        "default,cluster:clusters=16": {},
        "default,quantize": {},
        "default,quantize --data": {"data": train_images[:200]},
        "default,cluster:clusters=4": {},
    }
    print(f"{'--passes':<36} {'bytes':>8} {'latency':>10} {'accuracy':>9}")
    print(f"{'(Keras)':<36} {'':>8} {'':>10} {accuracy(model(images), labels):>9.2%}")
    for label, keywords in options.items():
        content = lce_convert.convert(model, label.split()[0], **keywords)
        interpreter = lce_convert.Interpreter(content)
        right = accuracy(interpreter.predict(images), labels)
        latency = microseconds(interpreter, images[:1])
        print(f"{label:<36} {len(content):>8,} {latency:>7.0f} us {right:>9.2%}")


if __name__ == "__main__":
    main()
