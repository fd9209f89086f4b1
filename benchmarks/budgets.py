"""Accuracy against size on Fashion-MNIST, for --max-size and for single passes."""

import gzip
from pathlib import Path
from typing import Any

import models
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

import lce_convert

DATA = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
BUDGETS = (140_000, 100_000, 75_000, 60_000, 48_000, 40_000, 32_000)
CHOSEN_BY = 2000  # training images, which are left out of training
SINGLE_PASSES = (
    *("quantize:weights_only", "quantize", "cluster:clusters=256"),
    *(f"cluster:clusters={n}{how}" for n in (16, 4, 2) for how in ("", ":per_channel")),
)


def part(name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    def read(kind: str, header: int) -> NDArray[Any]:
        content = gzip.decompress((DATA / f"{name}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 28, 28, 1) / np.float32(127.5) - 1
    return images.astype(np.float32), read("labels-idx1", 8)


def measure() -> dict[str, Any]:
    tf.keras.utils.set_random_seed(0)
    (x, y), (x_test, y_test), model = part("train"), part("t10k"), models.fashion()
    rate = tf.keras.optimizers.schedules.CosineDecay(0.004, decay_steps=3 * len(x) // 128)
    model.compile(tf.keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(x[CHOSEN_BY:], y[CHOSEN_BY:], batch_size=128, epochs=3, verbose=0)

    def judged(passes: str, **options: Any) -> dict[str, float]:
        content = lce_convert.convert(model, passes, data=x[:CHOSEN_BY], max_loss=100, **options)
        scores = np.asarray(lce_convert.Interpreter(content).predict(x_test))
        return {"bytes": len(content), "accuracy": float(np.mean(scores.argmax(1) == y_test))}

    return {
        "lossless": judged("default"),
        "single": {passes: judged(f"default,{passes}") for passes in SINGLE_PASSES},
        "search": {limit: judged("default", max_size=limit) for limit in BUDGETS},
    }
