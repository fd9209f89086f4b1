"""Measure the range of each float activation, on the real binary kernels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lce_convert.common import data
from lce_convert.common.arrays import Array, all_finite
from lce_convert.errors import UsageError
from lce_convert.flatbuffer import Model, Tensor, lce
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner

_ENOUGH = 8  # values of a channel, for their size to be no chance


@dataclass
class Spread:
    low: float = 0.0
    high: float = 0.0
    typical: float = 0.0  # the largest median magnitude of any call
    rows: int = 0  # how many values each channel has shown
    largest: Array = field(default_factory=lambda: np.zeros(1))  # magnitude of each channel
    nonzero: Array = field(default_factory=lambda: np.zeros(1))

    @property
    def reach(self) -> float:
        return max(-self.low, self.high)

    @property
    def steady_channels(self) -> Array:
        """The reach of each channel but those that are mostly zero, which show little of theirs."""
        return np.asarray(self.largest[self.nonzero >= max(_ENOUGH, self.rows / 2)])


def is_activation(tensor: Tensor) -> bool:
    return tensor.dtype == "float32" and not tensor.is_constant and not tensor.is_variable


def calibrate(model: Model, samples: Any) -> dict[Tensor, Spread]:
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
    kernel = "builtin" if any(map(lce.holds_integers, model.operators())) else None
    runner, spreads = Runner(tapped, Switches(kernel=kernel), isolated=True), dict[Tensor, Spread]()
    for key, tensors in originals.items():
        own, encode = data.of_signature(samples, key), model.signatures[key].encode
        for inputs in data.samples(own, runner.specs(key), encode):
            results = runner.run(key, inputs)
            for name, tensor in tensors.items():
                _widen(spreads.setdefault(tensor, Spread()), results[name], tensor)
    if not spreads:
        raise UsageError("There are no samples to calibrate with. Give at least one.")
    return {tensor: spread for tensor, spread in spreads.items() if np.isfinite(spread.high)}


def _widen(spread: Spread, values: Array, tensor: Tensor) -> None:
    if not all_finite(values):
        spread.high = np.inf  # such a tensor stays float
    elif values.size:
        spread.low = min(spread.low, float(values.min()))
        spread.high = max(spread.high, float(values.max()))
        spread.typical = max(spread.typical, float(np.median(np.abs(values.flat[:4096]))))
        if tensor.dims[-1:] == values.shape[-1:] != ():
            rows = np.abs(values).reshape(-1, values.shape[-1])
            spread.rows += len(rows)
            spread.largest = np.maximum(spread.largest, rows.max(axis=0))
            spread.nonzero = spread.nonzero + np.count_nonzero(rows, axis=0)
