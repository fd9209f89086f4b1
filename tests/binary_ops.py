"""Files made of LCE's ops, and a NumPy reference for them. Neither needs TensorFlow."""

import numpy as np

from lce_convert.flatbuffer import Model, Operator, Quantization, Subgraph, Tensor, lce, table

CHANNELS = (1, 2, 7, 16, 31, 32, 33, 48, 64, 65, 96, 130, 200)
CLAMPS = ((-np.inf, np.inf), (0, np.inf), (-1, 1), (0, 6))
SAME_SIZE = {"padding": 0, "stride_height": 1, "stride_width": 1}
ODD_FLOATS = np.float32([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-42, -1e-42])


def pack(negative):
    spare = [(0, 0)] * (negative.ndim - 1) + [(0, -negative.shape[-1] % 32)]
    return np.packbits(np.pad(negative, spare), axis=-1, bitorder="little").view("<i4")


def signs_of(packed, channels):
    bits = np.unpackbits(np.ascontiguousarray(packed).view(np.uint8), axis=-1, bitorder="little")
    return 1 - 2 * bits[..., :channels].astype(np.float64)


def taps(x, window, options, fill):
    """For each place in the window, what it sees of the input."""
    strides = [options[f"stride_{side}"] for side in ("height", "width")]
    rates = [options.get(f"dilation_{side}_factor", 1) for side in ("height", "width")]
    pads, lengths = [], []
    for size, taps, stride, rate in zip(x.shape[1:3], window, strides, rates, strict=True):
        extent = (taps - 1) * rate + 1
        lengths.append(-(-(size if options["padding"] == 0 else size - extent + 1) // stride))
        total = max(0, (lengths[-1] - 1) * stride + extent - size)
        pads.append((total // 2, total - total // 2))
    x = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    for i, j in np.ndindex(*window):
        seen = x[:, i * rates[0] :: strides[0], j * rates[1] :: strides[1]]
        yield (i, j), seen[:, : lengths[0], : lengths[1]]


def convolve(op, x, filters, multiplier, bias, thresholds):
    options = lce.options(op)
    groups = x.shape[-1] // filters.shape[-1]
    w = signs_of(filters, options["channels_in"] // groups)
    x, dot = signs_of(x, options["channels_in"]), 0
    for (i, j), seen in taps(x, w.shape[1:3], options, options["pad_values"]):
        parts = zip(np.split(seen, groups, -1), np.split(w[:, i, j], groups), strict=True)
        dot = dot + np.concatenate([part @ rows.T for part, rows in parts], -1)
    weights = w[0].size
    if op.output.dtype == "int32":
        return pack((weights - dot) / 2 > thresholds)
    dot = np.clip(dot, *CLAMPS[options["fused_activation_function"]])
    scale, zero = scale_and_zero(op.output)
    multiplier, bias = multiplier.astype(np.float64), bias.astype(np.float64)
    slope, offset = -multiplier / scale, (bias + weights * multiplier) / scale + zero
    y = np.float32(weights - dot) * np.float32(slope) + np.float32(offset)
    if op.output.dtype == "float32":
        return y
    rounded = np.sign(y) * np.floor(np.abs(y.astype(np.float64)) + 0.5)
    return np.clip(np.nan_to_num(rounded, nan=-128), -128, 127).astype(np.int8)


def scale_and_zero(tensor):
    given = tensor.quantization
    return (float(np.float32(given.scale[0])), given.zero_point[0]) if given else (1.0, 0)


def quantize(op, x):
    return pack(~x if x.dtype == bool else x < scale_and_zero(op.input(0))[1])


def dequantize(op, x):
    signs = signs_of(x, op.output.shape[-1])
    if op.output.dtype != "int8":
        return signs > 0 if op.output.dtype == "bool" else np.float32(signs)
    scale, zero = scale_and_zero(op.output)
    one = np.floor(np.float32(1) / np.float32(scale) + 0.5)
    return np.clip(zero + signs * one, -128, 127).astype(np.int8)


def pool(op, x):
    options = lce.options(op)
    window = options["filter_height"], options["filter_width"]
    return np.bitwise_and.reduce([seen for _, seen in taps(x, window, options, -1)])


def product(op, *operands):
    a, b = (signs_of(x, lce.options(op)["channels_in"]) for x in operands)
    return np.float32(a @ b.swapaxes(-1, -2))


def add(op, a, b):
    if a.dtype != "int8":
        return activated(op, a + b)
    *given, (scale, zero) = map(scale_and_zero, (*op.inputs, op.output))
    ratios = [np.float32(own) / np.float32(scale) for own, _ in given]
    shift = 21 - int(np.frexp(max(ratios))[1])
    terms = (
        int(np.rint(r * 2.0**shift)) * (np.int64(x) - z)
        for r, x, (_, z) in zip(ratios, (a, b), given, strict=True)
    )
    return activated(op, (sum(terms) + (1 << shift - 1) >> shift) + zero)


def sliding_of(op):
    given = op.options
    return {"stride_height": given.strideH, "stride_width": given.strideW, "padding": given.padding}


def stem(op, x, filters, bias):
    scale, zero = scale_and_zero(op.input(0))
    each_tap = taps(np.float64(x) - zero, filters.shape[1:3], sliding_of(op), 0)
    y = sum(seen @ filters[:, i, j].T for (i, j), seen in each_tap) + bias
    if x.dtype != "int8":
        return activated(op, y)
    result_scale, zero = scale_and_zero(op.output)
    scales = (
        np.float32(scale) * np.float32(op.input(1).quantization.scale) / np.float32(result_scale)
    )
    return activated(op, np.rint(np.float32(y) * scales) + zero)


def depthwise(op, x, filters, bias):
    each_tap = taps(x, filters.shape[1:3], sliding_of(op), 0)
    return activated(op, sum((seen * filters[0, i, j] for (i, j), seen in each_tap), bias))


def activated(op, y):
    ends = np.float32(CLAMPS[op.options.fusedActivationFunction])
    if op.output.dtype == "int8":
        scale, zero = scale_and_zero(op.output)
        ends = np.clip(np.rint(ends / np.float32(scale) + zero), -128, 127)
    return np.clip(y, *ends).astype(op.output.dtype)


def max_pool(op, x):
    given = op.options
    window = given.filterHeight, given.filterWidth
    return activated(
        op, np.max([seen for _, seen in taps(np.float32(x), window, sliding_of(op), -np.inf)], 0)
    )


OPS = {
    lce.CONV: convolve,
    lce.QUANTIZE: quantize,
    lce.DEQUANTIZE: dequantize,
    lce.POOL: pool,
    lce.PRODUCT: product,
    "ADD": add,
    "MUL": lambda op, a, b: activated(op, a * b),
    "PRELU": lambda op, x, slopes: np.where(x < 0, x * slopes, x),
    "MAX_POOL_2D": max_pool,
    "CONV_2D": stem,
    "DEPTHWISE_CONV_2D": depthwise,
    "RESHAPE": lambda op, x, sizes: x.reshape(sizes),
    "CONCATENATION": lambda op, *parts: np.concatenate(parts, -1),
}


def reference(model, inputs):
    (graph,) = model.subgraphs
    values = {None: None, **{t: t.array for t in graph.tensors() if t.is_constant}}
    values.update(zip(graph.inputs, inputs, strict=True))
    with np.errstate(all="ignore"):
        for op in graph.operators:
            values[op.output] = OPS[op.code](op, *(values[t] for t in op.inputs))
    return [values[tensor] for tensor in graph.outputs]


def call(interpreter, inputs):
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(details["index"], x.shape)
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [
        interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()
    ]


def assert_same(got, want, label=""):
    assert [y.dtype for y in got] == [y.dtype for y in want], label
    for pair in zip(got, want, strict=True):
        np.testing.assert_array_equal(*pair, err_msg=str(label), strict=True)


class Builder:
    """A file with random options, and inputs for it."""

    def __init__(self, seed):
        self.rng, self.scales = np.random.default_rng(seed), (0.25, 0.4, 2.0, 0.003)
        self.graph, self.inputs = Subgraph("main", [], [], []), []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def model(self, *outputs):
        self.graph.outputs = list(dict.fromkeys(outputs))
        return Model([self.graph], {})

    def tensor(self, dtype, shape):
        scale, zero = self.pick(*self.scales), self.pick(0, -128, 127, 5)
        quantization = Quantization((scale,), (zero,)) if dtype == "int8" else None
        return Tensor(dtype, tuple(shape), quantization=quantization)

    def fed(self, array):
        self.graph.inputs.append(self.tensor(array.dtype.name, array.shape))
        self.inputs.append(array)
        return self.graph.inputs[-1]

    def noise(self, dtype, shape):
        if dtype != "float32":
            return self.rng.integers(
                *((2,) if dtype == "bool" else (-128, 128)), size=shape
            ).astype(dtype)
        usual = self.rng.normal(size=shape).astype(dtype)
        return np.where(self.rng.random(shape) < 0.05, self.rng.choice(ODD_FLOATS, shape), usual)

    def op(self, code, inputs, output, **options):
        self.graph.operators.append(lce.operator(code, inputs, output, options, code))
        return output

    def quantize(self, x):
        return self.op(
            lce.QUANTIZE, [x], self.tensor("int32", (*x.shape[:-1], -(-x.shape[-1] // 32)))
        )

    def dequantize(self, x, channels):
        dtype = self.pick("float32", "int8", "bool")
        return self.op(lce.DEQUANTIZE, [x], self.tensor(dtype, (*x.shape[:-1], channels)))

    def sliding(self, x, window, options):
        """Completes the options, and returns the output's first three sizes."""
        for side in ("height", "width"):
            options.setdefault(f"stride_{side}", self.pick(1, 1, 2, 3, 5))
        rates = [options.get(f"dilation_{side}_factor", 1) for side in ("height", "width")]
        fits = all((n - 1) * r < s for n, r, s in zip(window, rates, x.shape[1:3], strict=True))
        options.setdefault("padding", self.pick(0, 1) if fits else 0)
        return next(taps(np.zeros((*x.shape[:3], 1)), window, options, 0))[1].shape[:3]

    def pool(self, x):
        options = {"filter_height": self.pick(1, 2, 3, 12), "filter_width": self.pick(1, 2, 3)}
        shape = self.sliding(x, list(options.values()), options)
        return self.op(lce.POOL, [x], self.tensor("int32", (*shape, x.shape[-1])), **options)

    def conv(self, x, channels, units, dtype, groups=1, window=None, **options):
        window = window or (self.pick(1, 2, 3, 3, 5), self.pick(1, 2, 3, 3))
        options = {
            "channels_in": channels,
            "dilation_height_factor": self.pick(1, 1, 1, 2, 4),
            "dilation_width_factor": self.pick(1, 1, 1, 3),
            "pad_values": self.pick(0, 1),
            "fused_activation_function": self.pick(0, 0, 1, 2, 3),
            **options,
        }
        shape = self.sliding(x, window, options)
        negative = self.rng.random((units, *window, channels // groups)) < 0.5
        depth = negative[0].size
        if dtype == "int32":
            usual = np.int32(self.rng.normal(depth / 2, depth**0.5 / 4, units))
            extreme = self.rng.choice(np.int32([-(2**31), -1, 0, depth, 2**31 - 1]), units)
            rest = [np.where(self.rng.random(units) < 0.1, extreme, usual)]
        else:  # in quarters, so that int8 meets ties
            rest = np.float32(np.round(self.rng.normal(size=(2, units)) * 4) / self.pick(4, 4, 37))
        weights = [
            self.pick(*[Tensor.of] * 9, self.fed)(array) for array in (pack(negative), *rest)
        ]
        output = self.tensor(dtype, (*shape, -(-units // 32) if dtype == "int32" else units))
        return self.op(lce.CONV, [x, *weights], output, **options)

    def add(self, a, b, activation=0):
        output = self.tensor(a.dtype, np.broadcast_shapes(a.shape, b.shape))
        options = table("AddOptions", fusedActivationFunction=activation)
        self.graph.operators.append(Operator("ADD", self.pick([a, b], [b, a]), [output], options))
        return output

    def builtin(self, code, inputs, shape, options=None):
        self.graph.operators.append(
            Operator(code, inputs, [self.tensor(inputs[0].dtype, shape)], options)
        )
        return self.graph.operators[-1].output

    def sliding_builtin(self, code, inputs, window, units, name, given=(), **options):
        shape = self.sliding(inputs[0], window, given := dict(given))
        options |= {"strideH": given["stride_height"], "strideW": given["stride_width"]}
        options |= {
            "padding": given["padding"],
            "fusedActivationFunction": self.pick(0, 0, 1, 2, 3),
        }
        return self.builtin(code, inputs, (*shape, units), table(name, **options))

    def concatenate(self, *parts):
        shape = *parts[0].shape[:3], sum(part.shape[-1] for part in parts)
        options = table("ConcatenationOptions", axis=self.pick(3, -1))
        return self.builtin("CONCATENATION", list(parts), shape, options)

    def whole(self, *shape):
        """So that the order of a sum does not matter. Without zeros, a stem shares products."""
        return Tensor.of(self.rng.choice(np.float32([-3, -1, 1, 2, self.pick(0, 3, 3)]), shape))

    def stem(self, x, units, window, **options):
        weights = [self.whole(units, *window, x.shape[-1]), self.whole(units)]
        if x.dtype == "int8":
            scales = self.rng.uniform(0.0002, 0.002, self.pick(1, units, units)).astype("f")
            per_unit, zeros = scales * np.float32(x.quantization.scale[0]), (0,) * len(scales)
            filters = np.maximum(self.noise("int8", weights[0].shape), -127)
            bias = np.int32(self.rng.integers(-9999, 9999, units))
            weights = [
                Tensor.of(array, Quantization(tuple(own.tolist()), zeros))
                for array, own in ((filters, scales), (bias, per_unit))
            ]
        return self.sliding_builtin(
            "CONV_2D", [x, *weights], window, units, "Conv2DOptions", options
        )

    def stage(self, code, x):
        """One op of a map. Its numbers are powers of two, so that XNNPACK may fuse it too."""
        channels, activation = x.shape[-1], self.pick(0, 0, 0, 0, 1, 2, 3)
        if code == "MAX_POOL_2D":
            window = self.pick(1, 2, 3, 7), self.pick(1, 2, 3)
            sizes = {"filterHeight": window[0], "filterWidth": window[1]}
            return self.sliding_builtin(code, [x], window, channels, "Pool2DOptions", **sizes)
        if code == "DEPTHWISE_CONV_2D":
            window = self.pick(1, 3, 3, 5), self.pick(2, 3)
            inputs = [x, self.whole(1, *window, channels), self.whole(channels)]
            options = "DepthwiseConv2DOptions"
            return self.sliding_builtin(code, inputs, window, channels, options, depthMultiplier=1)
        shape = (*self.pick((), (), (1, 1), (1, 1, 1)), channels)
        numbers = self.rng.choice(np.float32([-2, -0.5, 0, 0.25, 1, 4]), shape)
        if code == "PRELU":
            return self.builtin(code, [x, Tensor.of(numbers)], x.shape)
        numbers = self.pick(Tensor.of, Tensor.of, self.fed)(numbers)
        if code == "ADD":
            return self.add(x, numbers, activation)
        options = table("MulOptions", fusedActivationFunction=activation)
        return self.builtin(code, self.pick([x, numbers], [numbers, x]), x.shape, options)


def lone_ops(seed):
    """Each of the four ops, with every tensor an output."""
    b = Builder(seed)
    groups = b.pick(1, 1, 1, 2, 3)
    channels = b.pick(*CHANNELS, 1100) if groups == 1 else groups * b.pick(32, 64)
    units, dtype = groups * b.pick(*CHANNELS), b.pick("float32", "int8", "int32")
    shape = b.pick(1, 1, 2, 3), b.pick(1, 1, 2, 5, 9, 19), b.pick(1, 1, 3, 8, 23), channels
    bits = b.quantize(b.fed(b.noise(b.pick("float32", "float32", "int8", "bool"), shape)))
    y = b.conv(bits, channels, units, dtype, groups)
    return b.model(bits, y, b.pool(bits), b.dequantize(bits, channels)), b.inputs


def residual_blocks(seed):
    """What the delegate fuses, with some of the tensors in between read again."""
    b = Builder(seed)
    channels = b.pick(*CHANNELS, 320)
    x = b.fed(
        np.float32(b.rng.normal(size=(b.pick(1, 2), b.pick(1, 6, 20), b.pick(1, 7, 15), channels)))
    )
    seen = [x]
    for _ in range(b.pick(1, 2, 4)):
        shifted = (
            b.add(x, Tensor.of(np.float32(b.rng.normal(size=channels)))) if b.pick(0, 1) else x
        )
        y = b.conv(bits := b.quantize(shifted), channels, channels, "float32", **SAME_SIZE)
        x = b.add(y, b.pick(x, x, *seen), b.pick(0, 0, 1, 2, 3)) if b.pick(0, 1, 1, 1) else y
        seen += [shifted, y, x]
        b.graph.outputs += [t for t in (shifted, bits, y, x) if b.rng.random() < 0.1]
    return b.model(*b.graph.outputs, x, b.quantize(x)), b.inputs


def deep_filter(seed):
    """Sums beyond 16 bits, where LCE's ARM kernels are wrong. Nearly every bit differs."""
    b = Builder(seed)
    shape, window = b.pick(((1, 1, 1, 70_016), (1, 1)), ((1, 4, 4, 3072), (7, 7)))
    bits = b.quantize(b.fed(np.float32(b.rng.normal(3, 1, shape))))
    y = b.conv(bits, shape[-1], 10, b.pick("float32", "int32"), window=window)
    filters = b.graph.operators[-1].input(1)
    (filters.array if filters.is_constant else b.inputs[1])[::2] = -1
    return b.model(y), b.inputs


def largest_counts(seed):
    """The most that a filter can count, on each side of where kernels do that in 16 bits."""
    b, words = Builder(seed), (1022, 1023, 2100)[seed % 3]
    x = np.ones((1, 1, 5, words, 32), "f")
    x[:, :, ::2, ::2] = -1
    y = b.conv(
        b.quantize(b.fed(x.reshape(1, 1, 5, -1))),
        32 * words,
        32,
        "float32",
        window=(1, 1),
        fused_activation_function=0,
    )
    filters = b.graph.operators[-1].input(1)
    (filters.array if filters.is_constant else b.inputs[1])[:4, 0, 0] = np.int32(
        [[0, -1], [-1, 0], [-1, -1], [0, 0]]
    )[:, np.arange(words) % 2]
    return b.model(y), b.inputs


def int8_blocks(seed):
    b = Builder(seed)
    b.scales, channels = (0.25, 0.4, 2.0, 0.03), b.pick(*CHANNELS, 32, 64, 96)
    seen = [x := b.fed(b.noise("int8", (b.pick(1, 2), b.pick(1, 6), b.pick(2, 7, 15), channels)))]
    for _ in range(b.pick(1, 2, 4)):
        y = b.conv(b.quantize(x), channels, channels, "int8", **SAME_SIZE)
        seen.append(x := b.add(y, b.pick(x, x, *seen), b.pick(0, 0, 1, 2, 3)))
        b.graph.outputs += [t for t in (y, x) if b.rng.random() < 0.15]
    if b.pick(0, 1):
        x, x.quantization = b.stage("MAX_POOL_2D", x), x.quantization
        b.graph.operators[-1].options.fusedActivationFunction = 0
    return b.model(*b.graph.outputs, b.pick(x, b.quantize(x))), b.inputs


def dense_blocks(seed):
    """Parts that are written in place, unless something else reads them."""
    b = Builder(seed)
    x = b.fed(
        np.float32(
            b.rng.normal(
                size=(b.pick(1, 2), b.pick(1, 9), b.pick(1, 20), b.pick(*CHANNELS, *[32, 64] * 9))
            )
        )
    )
    for _ in range(b.pick(1, 3, 5)):
        channels = x.shape[-1]
        shift = Tensor.of(np.float32(b.rng.normal(size=channels)))
        bits = b.quantize(b.add(x, shift) if b.pick(0, 1) else x)
        if not b.pick(0, 1, 1, 1, 1):
            x = b.add(b.conv(bits, channels, channels, "float32", **SAME_SIZE), x)
            bits = b.quantize(x)
        y = b.conv(bits, channels, b.pick(*CHANNELS, *[32, 64] * 9), "float32", **SAME_SIZE)
        x = b.concatenate(*b.pick([x, y], [x, y], [x, y], [y, x], [y, y]))
        b.graph.outputs += [t for t in (x, y) if b.rng.random() < 0.1]
        b.graph.outputs += [b.quantize(y)] if b.rng.random() < 0.2 else []
    return b.model(*b.graph.outputs, x if b.pick(0, 1) else b.quantize(x)), b.inputs


def maps(seed):
    """Float ops in any order, between layers that read and write in place."""
    b = Builder(seed)
    channels = b.pick(32, 32, 64, 96, 7, 48)
    shape = b.pick(1, 2), b.pick(1, 9, 30), b.pick(1, 4, 25), channels
    seen = [x := b.fed(np.float32(b.rng.normal(size=shape)))]
    for _ in range(b.pick(1, 2, 3)):
        seen.append(x := b.conv(b.quantize(x), x.shape[-1], channels, "float32", **SAME_SIZE))
        codes = ["MUL", "ADD", "PRELU", "MAX_POOL_2D", "residual", "CONCATENATION"]
        for code in b.pick(codes, codes, b.rng.permutation(codes * 2)):
            if b.pick(0, 1):
                continue
            if code == "residual":
                x = b.add(x, b.pick(*(t for t in seen if t.shape == x.shape)), b.pick(0, 0, 1))
            elif code == "CONCATENATION":
                x = b.concatenate(x, b.conv(b.quantize(x), x.shape[-1], 32, "float32", **SAME_SIZE))
            else:
                x = b.stage(code, x)
            seen.append(x)
    outputs = [t for t in seen[1:] if b.rng.random() < 0.08]
    return b.model(*outputs, b.pick(x, x, b.quantize(x))), b.inputs


def stems(seed):
    b = Builder(seed)
    b.scales, dtype = (0.25, 0.4, 0.13), b.pick("float32", "float32", "int8")
    channels, units = (
        b.pick(1, 3, 8 if dtype == "int8" else 4),
        b.pick(8, 8, 13, 16, 20, 32, 48, 50, 64, 100),
    )
    window = b.pick(1, 3, 4, 7, 11), b.pick(1, 3, 11, 11)
    shape = b.pick(1, 2), b.pick(1, 8, 30), b.pick(16, 17, 45), channels
    x = b.fed(
        b.noise(dtype, shape) if dtype == "int8" else np.float32(b.rng.integers(-4, 5, shape))
    )
    y = z = b.stem(x, units, window)
    for code in ("PRELU", "MAX_POOL_2D", "ADD") if dtype == "float32" else ():
        z = b.stage(code, z) if b.pick(0, 0, 1) else z
    bits = b.pool(b.quantize(z)) if b.pick(0, 1) else b.quantize(z)
    return b.model(bits, *b.pick([], [], [y], [z])), b.inputs


def transitions(seed):
    """The float layers between two blocks, in whole numbers."""
    b = Builder(seed)
    shape = b.pick(1, 2), b.pick(1, 7, 20), b.pick(16, 19), 2
    y = b.stem(b.fed(np.float32(b.rng.integers(-2, 3, shape))), b.pick(32, 96), (1, 2))
    for code in ("MAX_POOL_2D", "DEPTHWISE_CONV_2D"):
        y = b.stage(code, y) if b.pick(0, 1, 1) else y
    y = b.stem(y, b.pick(32, 40, 64, 160), (1, 1), **SAME_SIZE)
    if b.pick(0, 1):
        more = b.conv(b.quantize(y), y.shape[-1], 32, "float32", **SAME_SIZE)
        y = b.concatenate(y, more)
    return b.model(y if b.pick(0, 1) else b.pool(b.quantize(y))), b.inputs


def large_pointwise(seed):
    """It has more pixels than stay in the cache, even for each of several tasks."""
    b = Builder(seed)
    x = b.fed(np.float32(b.rng.integers(-4, 5, (1, 151, 97, 3))))
    y = b.stem(x, b.pick(40, 128), (1, 1), **SAME_SIZE)
    return b.model(y, b.quantize(y)), b.inputs


def stem_examples(count):
    return [*map(stems, range(count)), *map(transitions, range(count // 3)), large_pointwise(count)]


def pooled_layers(seed):
    """Pools that may leave out rows, which the layers before them then need not compute."""
    b = Builder(seed)
    bits = b.quantize(b.fed(b.noise("float32", (b.pick(1, 2), b.pick(9, 23), b.pick(8, 31), 64))))
    for _ in range(b.pick(1, 2, 3)):
        y = b.conv(
            bits,
            64,
            64,
            b.pick("float32", "int8", "int32"),
            stride_height=1,
            stride_width=b.pick(1, 2),
        )
        b.graph.outputs += [y] * (b.rng.random() < 0.1)
        bits = b.pool(y if y.dtype == "int32" else b.quantize(y))
    return b.model(*b.graph.outputs, bits), b.inputs


def cropped_padding(seed):
    """Once its last rows are left out, the layer meets its zeros at the top and the left alone."""
    b = Builder(seed)
    bits = b.quantize(b.fed(b.noise("float32", (1, 11, 11, 64))))
    plain = {"dilation_height_factor": 1, "dilation_width_factor": 1, **SAME_SIZE}
    y = b.conv(bits, 64, 64, ("int32", "float32")[seed % 2], window=(3, 3), pad_values=0, **plain)
    thirds = {f"{part}_{side}": 3 for part in ("filter", "stride") for side in ("height", "width")}
    pooled = b.tensor("int32", (1, 3, 3, 2))
    return b.model(
        b.op(lce.POOL, [b.quantize(y) if seed % 2 else y], pooled, padding=1, **thirds)
    ), b.inputs


def sign_products(seed):
    b = Builder(seed)
    channels, batches = (
        b.pick(*CHANNELS),
        b.pick(((), ()), ((3,), (3,)), ((2, 1), (1, 5)), ((1, 2), (2, 2))),
    )
    shapes = [(*batch, b.pick(1, 5, 32, 64, 101), channels) for batch in batches]
    bits = [b.quantize(b.fed(b.noise("float32", shape))) for shape in shapes]
    y = b.tensor("float32", (*np.broadcast_shapes(*batches), *(shape[-2] for shape in shapes)))
    return b.model(b.op(lce.PRODUCT, bits, y, channels_in=channels)), b.inputs


def reshapes(seed):
    b = Builder(seed)
    x = b.fed(b.noise("float32", (b.pick(1, 3), 4, 6, 64)))
    sizes = Tensor.of(np.int32(b.pick((-1, 24, 1, 2), (x.shape[0], 1, 1, 48), (2, -1, 3, 4))))
    bits = b.builtin(
        "RESHAPE", [b.quantize(x), sizes], np.zeros(x.size // 32).reshape(sizes.array).shape
    )
    y = b.conv(bits, 32 * bits.shape[-1], 10, "float32")
    sizes = Tensor.of(np.int32(b.pick((-1,), (-1, 10), (1, 1, -1, 2, 5))))
    return b.model(
        b.builtin("RESHAPE", [y, sizes], np.zeros(y.size).reshape(sizes.array).shape)
    ), b.inputs


def examples(count):
    kinds = (lone_ops, lone_ops, residual_blocks)
    blocks = (int8_blocks, dense_blocks, maps, pooled_layers)
    others = [kind(seed) for kind in blocks for seed in range(count // 4)]
    others += [kind(seed) for kind in (reshapes, sign_products) for seed in range(count // 8)]
    others += [kind(seed) for kind in (largest_counts, cropped_padding) for seed in range(3)]
    return [*(kinds[seed % 3](seed) for seed in range(count)), *others, *map(deep_filter, range(6))]


def is_decoded_by_ops(interpreter):
    """Whether our delegate has left any variable of the file to the file's own ops."""
    ops = interpreter._get_ops_details()
    taken = {y for op in ops if op["op_name"] == "DELEGATE" for y in op["outputs"]}
    return any(op["outputs"][0] not in taken for op in ops if op["op_name"] == "READ_VARIABLE")
