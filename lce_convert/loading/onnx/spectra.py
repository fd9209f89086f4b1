"""STFT, by LiteRT's fast transform where that takes the length, and otherwise by a matrix."""

import math

import numpy as np

from lce_convert.graph import Value
from lce_convert.loading.onnx import sizes
from lce_convert.loading.onnx.builder import Builder, RefusedNodeError, fixed, translates
from lce_convert.loading.onnx.slices import sliced

_SHORTEST_FFT = 128  # below which the matrix is small, and faster


@translates("STFT")
def _transform_frames(
    b: Builder,
    signal: Value,
    hop: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    if signal.dims[2:] not in ((), (1,)):
        raise RefusedNodeError("of a complex signal")
    size = fixed(window.dims)[0] if window else (b.ints(length, "a length") or [0])[0]
    frames = _frames(b, signal, size, int(b.known(hop, "a step").item()))
    frames, outer = b.op("Mul", frames, window) if window else frames, b.shape(frames)[:2]
    bins = size // 2 + 1 if onesided else size
    if onesided and size >= _SHORTEST_FFT and size.bit_count() == 1:
        rows = b.reshape(frames, (None, 1, size))
        spectrum = b.op("RFFT2D", rows, [1, size], shape=[b.shape(rows)[0], 1, bins])
        parts = (b.op(part, spectrum, shape=b.shape(spectrum)) for part in ("Real", "Imag"))
        pairs = b.concat([b.reshape(part, (None, 1)) for part in parts], 1)
    else:
        angles = -2 * np.pi / size * (np.outer(range(size), range(bins)) % size)
        waves = np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(size, -1)
        pairs = b.translated("MatMul", frames, b.constant(waves, "float32"))
    return b.reshape(pairs, (*outer, bins, 2))


def _frames(b: Builder, signal: Value, size: int, hop: int) -> Value:
    """Overlapping frames. They are gathered in the longest pieces that all of them share."""
    batch, samples = b.shape(signal)[:2]
    count, piece = b.sizes.length(sizes.quotient(samples - size, hop) + 1, 1), math.gcd(size, hop)
    used = sliced(b, signal, {1: slice(0, (count - 1) * hop + size)})
    pieces = b.reshape(used, (batch, None, piece))
    starts = b.op("Mul", b.reshape(b.places(count), (None, 1)), hop // piece)
    frames = b.op("GatherV2", pieces, b.op("AddV2", starts, b.places(size // piece)), 1)
    return b.reshape(frames, (batch, count, size))
