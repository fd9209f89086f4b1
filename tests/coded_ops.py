"""Files with integer layers or palettes, and what they compute, in NumPy."""

from dataclasses import replace

import numpy as np
from binary_ops import Builder

from lce_convert import flatbuffer
from lce_convert.common.fields import pack_rows
from lce_convert.flatbuffer import Operator, Tensor, lce, table
from lce_convert.flatbuffer.encoding import Encoding

CLAMPS = [(-np.inf, np.inf), (0, np.inf), (-1, 1), (0, 6)]
SIZES = (1, 3, 16, 17, 64, 70, 130, 300)


def encoded(x, rounding):
    shift, multiplier, divisor, offset, low, high, rounds_down = rounding.array
    with np.errstate(all="ignore"):
        place = np.clip(
            np.nan_to_num((x + shift) * multiplier / divisor + offset, nan=low), low, high
        )
    return np.uint8((np.floor if rounds_down else np.rint)(place) - low)


def integer_sums(codes, weights, given):
    """Of images, with the weights as OHWI."""
    _, strides, rates, before, after = (
        [given[f"{name}_{side}"] for side in lce.SIDES] for name in lce.WINDOW
    )
    x = np.pad(
        np.int64(codes) - given["input_zero"], [(0, 0), *zip(before, after, strict=True), (0, 0)]
    )
    extents = [(n - 1) * rate + 1 for n, rate in zip(weights.shape[1:3], rates, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, extents, (1, 2))
    patches = windows[:, :: strides[0], :: strides[1], :, :: rates[0], :: rates[1]]
    return np.einsum("nyxihw,ohwi->nyxo", patches, np.int64(weights), optimize=True)


class Coded(Builder):
    """It works out each tensor as it goes."""

    def __init__(self, seed):
        super().__init__(seed)
        self.values = {}

    def case(self, *outputs):
        model = self.model(*outputs)
        return model, self.inputs, [self.values[y] for y in self.graph.outputs]

    def given(self, array):
        self.values[x := self.fed(array)] = array
        return x

    def result(self, array):
        self.values[y := Tensor(array.dtype.name, array.shape)] = array
        return y

    def encode(self, x):
        low, steps = self.pick(0, 0, -8, -128), self.pick(1, 3, 15, 127, 255)
        numbers = (
            self.pick(0, 0.25),
            self.pick(1, 8, 0.3),
            self.pick(1, 1, 0.5, 0.2),
            self.pick(0, 0.5),
        )
        rounding = lce.Rounding(*numbers, low, low + steps, self.pick(0, 1))
        y = self.result(encoded(self.values[x], rounding))
        return self.op(lce.ENCODE, [x, Tensor.of(rounding.array)], y), steps

    def multiply(self, x, steps, is_extreme=False):
        bits, units, is_image = self.pick(*range(1, 9)), self.pick(*SIZES), len(x.shape) == 4
        given = {"filter_bits": bits, "input_steps": steps, "bias_first": self.pick(0, 1)}
        given |= {
            "input_zero": self.pick(0, steps // 2, steps),
            "fused_activation_function": self.pick(0, 0, 1, 2, 3),
        }
        for side, size in zip(lce.SIDES, x.shape[1:3] if is_image else (1, 1), strict=True):
            taps, rate = (self.pick(1, 2, 3), self.pick(1, 1, 2)) if is_image else (1, 1)
            before = self.pick(0, 0, 1, 3) * is_image
            after = max(self.pick(0, 1) * is_image, (taps - 1) * rate + 1 - size - before)
            sizes = taps, self.pick(1, 1, 2, 3) if is_image else 1, rate, before, after
            given |= {f"{name}_{side}": n for name, n in zip(lce.WINDOW, sizes, strict=True)}
        reach, shape = (
            1 << bits - 1,
            (units, given["filter_height"], given["filter_width"], x.shape[-1]),
        )
        weights = self.rng.integers(-reach, 1 - reach if is_extreme else reach, shape, np.int8)
        scale, bias, zero = np.float32(self.rng.normal(size=(3, units)) * [[0.1 / reach], [1], [1]])
        zero = self.pick(None, zero)
        images = self.values[x] if is_image else self.values[x].reshape(-1, 1, 1, x.shape[-1])
        y = np.float32(integer_sums(images, weights, given))
        if zero is not None:
            y = y - zero * np.float32(integer_sums(images, np.ones_like(weights[:1]), given))
        y = (y + bias) * scale if given["bias_first"] else y * scale + bias
        y = np.clip(y, *CLAMPS[given["fused_activation_function"]]).astype("f")
        arrays = pack_rows(weights.reshape(units, -1), bits), scale, bias, zero
        constants = [None if array is None else Tensor.of(array) for array in arrays]
        result = self.result(y if is_image else y.reshape(*x.shape[:-1], units))
        return self.op(lce.INTEGER_CONV, [x, *constants], result, **given)

    def encoding(self, shape, dtype="float32", is_for_dense=False):
        """Whole numbers, so that sums in any order are equal."""
        bits, axis = (
            self.pick(*range(1, 5 if is_for_dense else 9)),
            0 if is_for_dense else self.pick(0, len(shape) - 1),
        )
        count = self.pick(1 << bits, (1 << bits - 1) + 1)
        is_shared = is_for_dense or self.pick(True, True, False)
        values = self.rng.integers(-9, 9, (1 if is_shared else shape[axis], count)).astype(dtype)
        values[:, 0], along = 0, [size if i == axis else 1 for i, size in enumerate(shape)]
        scale, zero = (
            self.pick(None, np.float32(self.rng.integers(-3, 4, along)))
            if dtype == "float32"
            else None
            for _ in range(2)
        )
        codes = self.rng.integers(count, size=shape, dtype=np.uint8)
        is_pruned = not is_for_dense and self.pick(True, False)
        codes *= self.rng.random(shape) < (self.pick(0.001, 0.3) if is_pruned else 1)
        found = Encoding.of_indices(codes, values, scale, axis, zero)
        if dtype == "float32" and not is_for_dense and self.pick(True, False, False):
            found = self.in_blocks(codes, values[:1])
        if is_pruned and dtype == "float32" and self.pick(True, False):
            found = Encoding(shape, found.real(), bits=32, axis=axis).without_zeros() or found
        return (is_pruned and found.gaps is None and found.without_zeros()) or found

    def in_blocks(self, codes, values):
        block = codes.shape[-1]
        scale, zero = self.rng.integers(-3, 4, (2, codes.size // block, 1), np.int8)
        found = Encoding.of_indices(codes, values, np.float32(scale), zero=self.pick(None, zero))
        return replace(found, block=block)

    def weight(self, encoding):
        tensor = Tensor.of(encoding.real())
        tensor.encoding, self.values[tensor] = encoding, tensor.array
        return tensor

    def dense(self, x, units=None):
        units = units or self.pick(16, 63, 80, 250)
        activation, keeps = self.pick(0, 0, 1, 2, 3), self.pick(True, False)
        w = self.weight(self.encoding((units, x.shape[-1]), is_for_dense=True))
        bias = self.pick(None, np.float32(self.rng.integers(-9, 9, units)))
        y = self.values[x] @ self.values[w].T + (0 if bias is None else bias)
        y = np.clip(y if keeps else y.reshape(-1, units), *CLAMPS[activation]).astype("f")
        options = table(
            "FullyConnectedOptions", fusedActivationFunction=activation, keepNumDims=keeps
        )
        inputs, result = [x, w, None if bias is None else Tensor.of(bias)], self.result(y)
        self.graph.operators.append(Operator("FULLY_CONNECTED", inputs, [result], options, 6))
        return result


def integer_layers(seed):
    """A chain, in which some of the floats are read again."""
    b = Coded(seed)
    rows = b.pick(
        (b.pick(1, 2), b.pick(1, 5, 9), b.pick(1, 4, 11)), (b.pick(1, 5, 40),), (2, 3), ()
    )
    x = b.noise("float32", (*rows, b.pick(*SIZES)))
    x = b.given(np.round(x * 8) / 8 if b.pick(0, 1) else x)  # in eighths, it meets ties
    outputs = []
    for _ in range(b.pick(1, 2, 3)):
        codes, steps = b.encode(x)
        x = b.multiply(codes, steps)
        outputs += [t for t in (codes, x) if b.rng.random() < 0.2]
    return b.case(*outputs, x)


def largest_sums(seed):
    """Every product is as large as it can be, so a sum that is kept in 16 bits too long wraps."""
    b = Coded(seed)
    codes, steps = b.encode(b.given(np.full((5, 3000), b.pick(1e9, 1e9, -1e9), "f")))
    return b.case(b.multiply(codes, steps, is_extreme=True))


def dense_in_place(seed):
    b = Coded(seed)
    shape = *b.pick((1,), (3,), (2, 9)), b.pick(256, 333, 1030, 2100)
    return b.case(b.dense(b.given(np.float32(b.rng.integers(-4, 5, shape)))))


def decoded_weights(seed):
    """The file returns them."""
    b = Coded(seed)
    shape = b.pick((7, 33), (5, 3, 3, 9), (1, 3, 3, 70), (40, 50))
    w = b.weight(b.encoding(shape, b.pick("float32", "float32", "int8")))
    b.graph.operators.append(
        Operator("RESHAPE", [w, Tensor.of(np.int32([-1]))], [b.result(w.array.ravel())])
    )
    model, inputs, wanted = b.case(w)
    model = flatbuffer.read(flatbuffer.write(model))
    model.subgraphs[0].drop_unread("RESHAPE")
    return model, inputs, wanted


def coded_examples(count):
    """Each is a model as it is read from a file, its inputs, and its outputs."""
    kinds = (integer_layers, integer_layers, dense_in_place, decoded_weights, largest_sums)
    cases = (kinds[seed % len(kinds)](seed) for seed in range(count))
    return [(flatbuffer.read(flatbuffer.write(model)), *rest) for model, *rest in cases]
