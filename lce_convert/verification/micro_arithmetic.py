"""The int8 ops that TFLite Micro computes otherwise than LiteRT's reference kernels do.

Its Dense layer rounds twice, and its LSTM is made of such layers and of int16 activations.
"""

from functools import lru_cache

import numpy as np

from lce_convert.common import traits
from lce_convert.common.arrays import Array
from lce_convert.firmware.fixed_point import Multiplier, code_range, scale_of, shift_right, zero_of
from lce_convert.flatbuffer import Model, Operator, Quantization, Subgraph, Tensor
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner

HIDDEN, CELL = 18, 19  # the places of an LSTM's state among its inputs
_KERNELS, _BIASES = 1, 12
_SUM_SCALE, _GATE_SCALE = 2.0**-12, 2.0**-15
_INT16 = (-(1 << 15), (1 << 15) - 1)
# For these, LiteRT's reference kernels are TFLite Micro's own.
_SHARED = traits.named("""
    ABS ADD ARG_MAX AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION CONV_2D DEPTHWISE_CONV_2D DIV
    HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOG_SOFTMAX LOGISTIC MAX_POOL_2D MEAN MUL PAD PRELU
    QUANTIZE REDUCE_MAX RELU RESHAPE SOFTMAX SQUARED_DIFFERENCE SUB SUM TANH TRANSPOSE_CONV""")


def is_exact(op: Operator) -> bool:
    """Whether we know TFLite Micro's result to the last bit."""
    is_int8 = op.input(0).dtype == "int8" and op.output.dtype != "float32"
    return is_covered(op) or (op.code in _SHARED and is_int8)


def is_covered(op: Operator) -> bool:
    """Whether it is an int8 Dense layer or LSTM, with constant int8 weights."""
    count = {"FULLY_CONNECTED": 1, "UNIDIRECTIONAL_SEQUENCE_LSTM": 8}.get(op.code)
    if not count or {op.input(0).dtype, op.output.dtype} != {"int8"}:
        return False
    kernels = [op.input(_KERNELS + index) for index in range(count)]
    return all(w.is_matrix and w.dtype == "int8" for w in kernels)


def dense(op: Operator, x: Array) -> Array:
    y = op.output
    bias = op.inputs[2] if op.inputs[2:] else None
    steps = _product(op.input(0), x, op.input(1), bias, float(scale_of(y)))
    limits = code_range(y, op.options.fusedActivationFunction)
    return np.clip(steps + zero_of(y), *limits).reshape(y.shape)


def lstm(op: Operator, x: Array, hidden: Array, cell: Array) -> tuple[Array, Array, Array]:
    """The result of an int8 LSTM, and the two parts of its state afterwards."""
    shown = op.input(HIDDEN)
    cell_scale = float(scale_of(op.input(CELL)))
    clip = op.options.cellClip / cell_scale if op.options.cellClip > 0 else np.inf
    limits = (-int(clip), int(clip)) if clip < _INT16[1] else _INT16
    results = []
    by_time = x if op.options.timeMajor else x.swapaxes(0, 1)
    for step in by_time:
        entry, forget, update, output = (_gate(op, gate, step, hidden) for gate in range(4))
        kept = _rescaled(forget * cell.reshape(forget.shape), _GATE_SCALE)
        added = _rescaled(entry * update, _GATE_SCALE**2 / cell_scale)
        cell = np.clip(np.clip(kept, *_INT16) + np.clip(added, *_INT16), *limits)
        product = _activation("TANH", cell_scale, cell) * output
        steps = _rescaled(product, _GATE_SCALE**2 / float(scale_of(shown)))
        hidden = np.clip(steps + zero_of(shown), -128, 127)
        results.append(hidden)
    return np.stack(results, axis=0 if op.options.timeMajor else 1), hidden, cell


def _gate(op: Operator, gate: int, x: Array, hidden: Array) -> Array:
    kernel, recurrent = op.input(_KERNELS + gate), op.input(_KERNELS + 4 + gate)
    parts = (
        _product(op.input(0), x, kernel, op.input(_BIASES + gate), _SUM_SCALE),
        _product(op.input(HIDDEN), hidden, recurrent, None, _SUM_SCALE),
    )
    total = np.clip(np.sum(np.clip(parts, *_INT16), axis=0), *_INT16)
    return _activation("TANH" if gate == 2 else "LOGISTIC", _SUM_SCALE, total)


def _product(x: Tensor, codes: Array, w: Tensor, bias: Tensor | None, result: float) -> Array:
    """A layer's sums in steps of the result's scale. A single scale is multiplied in float32."""
    assert w.quantization
    rows = codes.reshape(-1, w.shape[1]).astype(np.int64) - zero_of(x)
    sums = rows @ (w.array.astype(np.int64) - zero_of(w)).T + (bias.array if bias else 0)
    if len(w.quantization.scale) == 1:
        return _rescaled(sums, float(scale_of(x) * scale_of(w)) / result)
    factors = (float(scale_of(x)) * scale / result for scale in w.quantization.scale)
    return np.stack(list(map(_rescaled, sums.T, factors)), axis=1)


def _rescaled(x: Array, factor: float) -> Array:
    value, shift = Multiplier.of(factor)
    high = ((x << max(-shift, 0)) * value + (1 << 30)) >> 31
    return np.asarray(shift_right(high, max(shift, 0)))  # type: ignore[arg-type]


def _activation(code: str, scale: float, x: Array) -> Array:
    return np.asarray(_table(code, scale)[x - _INT16[0]])


@lru_cache(maxsize=8)
def _table(code: str, scale: float) -> Array:
    """The result for each int16, from the reference kernel that TFLite Micro shares with LiteRT."""
    codes = np.arange(_INT16[0], _INT16[1] + 1).astype(np.int16)
    x, y = (
        Tensor("int16", codes.shape, quantization=Quantization((own,), (0,)))
        for own in (scale, _GATE_SCALE)
    )
    model = Model([Subgraph("", [x], [y], [Operator(code, [x], [y])])], {})
    runner = Runner(model, Switches(xnnpack=False, reference_kernels=True), isolated=True)
    return runner.call(next(iter(runner.signatures)), [codes])[0].astype(np.int64)
