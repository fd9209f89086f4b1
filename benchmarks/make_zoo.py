"""Save Larq Zoo's architectures, with random weights. Runs in an environment of its own."""

import sys
from pathlib import Path
from typing import Any

import larq_zoo
import numpy as np
import tensorflow as tf
from catalog import ZOO
from models import as_if_trained, summary_bytes


def plain_op(op: Any, *arguments: Any, name: str = "", **options: Any) -> Any:
    """The zoo wraps MeliusNet's ops in closures, which no .h5 can hold."""
    return lambda x: op(x, *arguments, **options)


def main(folder: Path) -> None:
    larq_zoo.core.utils.TFOpLayer = plain_op
    folder.mkdir(parents=True, exist_ok=True)
    for name in ZOO:
        tf.keras.backend.clear_session()
        family = larq_zoo.sota if hasattr(larq_zoo.sota, name) else larq_zoo.literature
        tf.keras.utils.set_random_seed(0)
        model = as_if_trained(getattr(family, name)(weights=None), np.random.default_rng(0))
        model.save(folder / f"{name}.h5")
        (folder / f"{name}.summary").write_text(str(summary_bytes(model)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
