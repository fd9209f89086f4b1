"""Measure the range of each float activation, on the real binary kernels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from lce_convert.common.arrays import Array, all_finite
from lce_convert.common.data import Specs
from lce_convert.errors import UsageError
from lce_convert.flatbuffer import Model, Tensor
from lce_convert.runtime.runner import Runner


@dataclass
class Spread:
    low: float = 0.0
    high: float = 0.0
    typical: float = 0.0  # the largest median magnitude of any call


def is_activation(tensor: Tensor) -> bool:
    return tensor.dtype == "float32" and not tensor.is_constant and not tensor.is_variable


def calibrate(
    model: Model, samples: Callable[[str, Specs], Iterable[dict[str, Array]]]
) -> dict[Tensor, Spread]:
    tapped, originals = model.copy(), {}
    for key, signature in tapped.signatures.items():
        pairs = zip(
            signature.subgraph.tensors(), model.signatures[key].subgraph.tensors(), strict=True
        )
        floats = {t: original for t, original in pairs if is_activation(t) and t.size}
        written = {*signature.subgraph.inputs, *signature.subgraph.writers()}
        originals[key] = {
            name: floats[t] for name, t in signature.expose(written & floats.keys()).items()
        }
    runner, spreads = Runner(tapped), dict[Tensor, Spread]()
    for key, tensors in originals.items():
        for inputs in samples(key, runner.specs(key)):
            results = runner.run(key, inputs)
            for name, tensor in tensors.items():
                _widen(spreads.setdefault(tensor, Spread()), results[name])
    if not spreads:
        raise UsageError("There are no samples to calibrate with. Give at least one.")
    return {tensor: spread for tensor, spread in spreads.items() if np.isfinite(spread.high)}


def _widen(spread: Spread, values: Array) -> None:
    if not all_finite(values):
        spread.high = np.inf  # such a tensor stays float
    elif values.size:
        spread.low = min(spread.low, float(values.min()))
        spread.high = max(spread.high, float(values.max()))
        spread.typical = max(spread.typical, float(np.median(np.abs(values.flat[:4096]))))
