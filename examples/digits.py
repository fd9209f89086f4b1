"""Train a binary network on scikit-learn's handwritten digits, and convert it with the command.

python examples/digits.py FOLDER
"""

import subprocess
import sys
import timeit
from pathlib import Path

import quiet  # noqa: F401

# isort: split
import larq
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import lce_convert

Images = NDArray[np.float32]
Labels = NDArray[np.int64]
layers = tf.keras.layers
BINARY = {
    "input_quantizer": "ste_sign",
    "kernel_quantizer": "ste_sign",
    "kernel_constraint": "weight_clip",
    "use_bias": False,
}


def digits() -> tuple[Images, Images, Labels, Labels]:
    """Training images, test images, training labels and test labels."""
    data = load_digits()
    images = (data.images[..., None] / 8 - 1).astype(np.float32)
    return tuple(train_test_split(images, data.target, test_size=0.3, random_state=0))


def trained(images: Images, labels: Labels, *head: tf.keras.layers.Layer) -> tf.keras.Model:
    """A float stem and two binary convolutions, followed by `head`."""
    model = tf.keras.Sequential(
        [
            layers.Input((8, 8, 1), name="image"),
            layers.Conv2D(32, 3, padding="same", use_bias=False, name="stem"),
            layers.BatchNormalization(momentum=0.9),
            larq.layers.QuantConv2D(64, 3, padding="same", pad_values=1.0, name="conv1", **BINARY),
            layers.MaxPool2D(),
            layers.BatchNormalization(momentum=0.9),
            larq.layers.QuantConv2D(128, 3, name="conv2", **BINARY),
            layers.BatchNormalization(momentum=0.9, name="norm2"),
            layers.Flatten(),
            *head,
        ]
    )
    rate = tf.keras.optimizers.schedules.CosineDecay(0.005, decay_steps=400)
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(tf.keras.optimizers.Adam(rate), loss)
    model.fit(images, labels, batch_size=64, epochs=20, verbose=0)
    return model


def accuracy(scores: object, labels: Labels) -> float:
    return float(np.mean(np.asarray(scores).argmax(axis=1) == labels))


def figures(content: bytes, images: Images, labels: Labels) -> str:
    """The size of a file, its accuracy, and the time of one call."""
    interpreter, image = lce_convert.Interpreter(content), images[:1]
    seconds = np.median(timeit.repeat(lambda: interpreter.predict(image), number=1, repeat=300))
    right = accuracy(interpreter.predict(images), labels)
    return f"{len(content):>9,} {right:>9.1%} {1e6 * seconds:>7.0f} us"


def main(folder: Path) -> None:
    print("Training a binary network on handwritten digits...", flush=True)
    tf.keras.utils.set_random_seed(0)
    train_images, images, train_labels, labels = digits()
    model = trained(
        train_images,
        train_labels,
        larq.layers.QuantDense(256, name="hidden", **BINARY),
        layers.BatchNormalization(momentum=0.9),
        larq.layers.QuantDense(10, name="scores", **BINARY),
        layers.BatchNormalization(momentum=0.9),
    )
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.h5", include_optimizer=False)
    np.savez(folder / "test.npz", x_test=images, y_test=labels)

    arguments = ["model.h5", "--data", "test.npz"]
    print("$ lce-convert", *arguments, flush=True)
    command = [sys.executable, "-m", "lce_convert", *arguments]
    subprocess.run(command, cwd=folder, stderr=sys.stderr, check=True)

    files = {
        "TensorFlow's": tf.lite.TFLiteConverter.from_keras_model(model).convert(),
        "lce-convert": (folder / "model.tflite").read_bytes(),
    }
    print(f"\n{'converter':<14} {'bytes':>9} {'accuracy':>9} {'latency':>10}")
    for name, content in files.items():
        print(f"{name:<14} {figures(content, images, labels)}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
