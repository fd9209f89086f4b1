"""The call that generated C stores for its self-test."""

import numpy as np

from lce_convert.common.arrays import Array
from lce_convert.firmware.interface import Vector
from lce_convert.flatbuffer import Model, Tensor
from lce_convert.flatbuffer.integers import computes_in_integers
from lce_convert.runtime import on_c
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner

_TOLERANCE = 1e-3  # of the largest output
_ROUGH = 0.1  # the same for integer layers on LiteRT, which rounds them otherwise
_TRIES, _NUDGE = 8, 1e-5


def vector_for(model: Model) -> Vector:
    """A test vector. It is random, so that no sample of the user's ends up in the source.

    Another compiler may round floats otherwise, so it prefers one on which that flips no sign.
    """
    ((key, signature),) = model.entry_points().items()
    rng = np.random.default_rng(0)
    runner = Runner(model, on_c.IN_C if on_c.compiler() else Switches(xnnpack=False), isolated=True)
    is_rough = not on_c.compiler() and computes_in_integers(model)
    has_floats = any(t.dtype == "float32" for t in signature.subgraph.tensors())

    def outputs_for(inputs: list[Array]) -> list[Array]:
        if model.keeps_state():
            runner.reset()
        return runner.call(key, inputs)

    def tolerance_for(y: Array, tensor: Tensor) -> float:
        largest = float(np.abs(y[np.isfinite(y)].astype(float)).max(initial=0))
        if is_rough:
            tolerance = _ROUGH * largest
        elif y.dtype.kind == "f":
            tolerance = _TOLERANCE * largest
        else:
            tolerance = 0.0
        if has_floats and tensor.quantization:  # A float may round to the next code.
            return max(tolerance, 1.0)
        return tolerance

    for _ in range(_TRIES):
        inputs = [_random(x, rng) for x in signature.inputs.values()]
        outputs = outputs_for(inputs)
        tolerances = list(map(tolerance_for, outputs, signature.outputs.values()))
        nudged = outputs_for([x + np.float32(_NUDGE) if x.dtype == "f" else x for x in inputs])
        triples = zip(nudged, outputs, tolerances, strict=True)
        if all(np.allclose(a, b, 0, tolerance, equal_nan=True) for a, b, tolerance in triples):
            break
    return Vector(inputs, outputs, tolerances)


def _random(x: Tensor, rng: np.random.Generator) -> Array:
    """A random input. Whole numbers without a scale may be ids, and so are small."""
    if x.dtype.startswith("float"):
        return (rng.integers(1, 1024, x.shape) / 1024).astype(x.dtype)
    low, high = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x.quantization else (0, 1)
    return np.asarray(rng.integers(low, high, x.shape, endpoint=True), x.dtype)
