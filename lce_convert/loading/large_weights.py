"""Load large weights with two copies in memory, where Keras would hold up to four."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from lce_convert.bridge import private_keras
from lce_convert.bridge.kernels import as_tensor
from lce_convert.common.arrays import LARGE_WEIGHT, Array

_PARTS = 32


@contextlib.contextmanager
def assigning_frugally(keras: Any, model: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(private_keras.reading_with(keras, _in_parts, LARGE_WEIGHT))
        if model.built:
            for weight in model.weights:
                if weight.dtype == "float32" and math.prod(weight.shape) >= LARGE_WEIGHT:
                    frugal = functools.partial(_assign, weight.assign, weight.shape)
                    stack.enter_context(mock.patch.object(weight, "assign", frugal))
        yield


def _assign(assign: Callable[[Any], Any], shape: Any, value: Any) -> Any:
    array = np.asarray(value, np.float32) if isinstance(value, np.ndarray) else _in_parts(value)
    assign(tf.raw_ops.Empty(shape=shape, dtype=tf.float32))  # frees the initial value
    return assign(as_tensor(array, "float32"))


def _in_parts(dataset: Any) -> Array:
    """Read a dataset in parts, since a .keras archive would buffer all of a single read."""
    array = np.empty(dataset.shape, np.float32)
    step = max(1, len(array) // _PARTS)
    for start in range(0, len(array), step):
        array[start : start + step] = dataset[start : start + step]
    return array
