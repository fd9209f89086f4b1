"""Random files in int8, written op by op, with scales that keep every result in its range."""

import numpy as np

from lce_convert import flatbuffer
from lce_convert.common.fields import pack_fields
from lce_convert.flatbuffer import Emitter, Model, Quantization, Subgraph, Tensor, lce, table

UNARY = ["RELU", "ABS", "LEAKY_RELU", "HARD_SWISH", "ELU", "LOGISTIC", "TANH", "QUANTIZE"]
FIXED = {
    "LOGISTIC": (1 / 256, -128),
    "SOFTMAX": (1 / 256, -128),
    "TANH": (1 / 128, 0),
    "L2_NORMALIZATION": (1 / 128, 0),
    "LOG_SOFTMAX": (1 / 16, 127),
}


def scale_of(x):
    return x.quantization.scale[0]


class Builder(Emitter):
    def __init__(self, seed):
        super().__init__()
        self.rng, self.inputs, self.starts = np.random.default_rng(seed), [], []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def tensor(self, shape, scale=0.04, zero=None, dtype="int8"):
        """Without a zero point, both are drawn."""
        if zero is None:
            scale, zero = scale * self.rng.uniform(0.7, 1.5), self.pick(-128, -40, -3, 0, 17)
        given = Quantization((float(np.float32(scale)),), (zero,))
        return Tensor(dtype, tuple(map(int, shape)), quantization=given)

    def like(self, x, shape=None):
        return self.tensor(shape or x.shape, scale_of(x), x.quantization.zero_point[0])

    def input(self, *shape, **quantization):
        self.inputs.append(self.tensor(shape, **quantization))
        return self.inputs[-1]

    def constant(self, *shape):
        known = self.tensor(shape)
        known.set_array(self.rng.integers(-128, 128, shape, np.int8))
        return known

    def content(self, *outputs):
        main = Subgraph("main", self.inputs, list(outputs), self.operators)
        return flatbuffer.write(Model([main, *self.starts], {}))

    def calls(self, count=3):
        def drawn(x):
            return self.rng.integers(0, 256, x.shape).astype(x.dtype)

        return [list(map(drawn, self.inputs)) for _ in range(count)]

    def weights(self, x, shape, axis=0, bits=8, result=0.04, *, per_channel=True):
        """A kernel and a bias."""
        units, most = shape[axis], 1 << bits - 1
        codes = self.rng.integers(-most, most, shape, np.int8)
        typical = result / scale_of(x) / most / np.sqrt(codes.size / units)
        scales = np.float32(typical * self.rng.uniform(0.5, 1.2, units if per_channel else 1))
        given = Quantization(tuple(scales.tolist()), (0,) * len(scales), axis)
        w = Tensor.of(codes, given)
        if bits == 4:
            w.dtype, w.data = "int4", pack_fields(codes.view(np.uint8), 4)
        sums = Quantization(tuple((scales * np.float32(scale_of(x))).tolist()), given.zero_point)
        return w, Tensor.of(self.rng.integers(-20 * most, 20 * most, units, np.int32), sums)

    def window(self, x, *, dilates=True, keeps_size=False):
        """The taps, the size of the result, and the options."""
        padding = lce.SAME if keeps_size else self.pick(lce.SAME, lce.VALID)
        taps, sizes, options = [], [], {"padding": padding}
        square = self.pick(None, 1, 3)
        for size, side in zip(x.shape[1:3], "HW", strict=True):
            count, rate = square or self.pick(1, 2, 3, 5), self.pick(1, 1, 1, 2) if dilates else 1
            stride = 1 if keeps_size or size < 6 else self.pick(1, 1, 2, 3)
            if padding == lce.VALID and (count - 1) * rate >= size:
                count = 1
            taps.append(count)
            sizes.append(-(-(size - (count - 1) * rate * padding) // stride))
            options |= {f"stride{side}": stride} | (
                {f"dilation{side}Factor": rate} if dilates else {}
            )
        return taps, sizes, options | {"fusedActivationFunction": self.pick(0, 0, 1, 3)}

    def convolution(self, x, units=None, bits=None, **how):
        (taps, sizes, options), channels = self.window(x, **how), x.shape[3]
        groups = self.pick(1, 1, 1, 2) if channels % 2 == 0 and not units else 1
        units = units or groups * self.pick(1, 3, 4, 8, 19, 37)
        kernel = self.weights(x, (units, *taps, channels // groups), 0, bits or self.pick(8, 8, 4))
        y = self.tensor((x.shape[0], *sizes, units))
        return self.op("CONV_2D", [x, *kernel], y, table("Conv2DOptions", **options), 7)

    def depthwise(self, x, times=None, **how):
        taps, sizes, options = self.window(x, **how)
        options["depthMultiplier"] = times = times or self.pick(1, 1, 1, 2)
        y = self.tensor((x.shape[0], *sizes, x.shape[3] * times))
        kernel = self.weights(x, (1, *taps, y.shape[3]), 3)
        options = table("DepthwiseConv2DOptions", **options)
        return self.op("DEPTHWISE_CONV_2D", [x, *kernel], y, options, 3)

    def pool(self, x):
        (height, width), sizes, options = self.window(x, dilates=False)
        options = table("Pool2DOptions", filterHeight=height, filterWidth=width, **options)
        y = self.like(x, (x.shape[0], *sizes, x.shape[3]))
        return self.op(self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), [x], y, options, 2)

    def pair(self, code, a, b, scale=0.06):
        options = None
        if code in ("ADD", "SUB", "MUL", "DIV"):
            options = table(f"{code.title()}Options", fusedActivationFunction=self.pick(0, 0, 1))
        y = self.tensor(np.broadcast_shapes(a.shape, b.shape), scale)
        return self.op(code, [a, b], y, options, 1 + (code != "PRELU"))

    def residual(self, x):
        inner = self.convolution(self.depthwise(x, keeps_size=True), x.shape[3], keeps_size=True)
        return self.pair(self.pick("ADD", "ADD", "SUB", "MUL"), *self.pick((x, inner), (inner, x)))

    def broadcast(self, x):
        other = self.constant(*(size if self.pick(0, 1) else 1 for size in x.shape[1:]))
        return self.pair(self.pick("ADD", "SUB", "MUL", "PRELU"), x, other)

    def unary(self, x, code=None):
        code, options = code or self.pick(*UNARY), None
        if code == "LEAKY_RELU":
            options = table("LeakyReluOptions", alpha=self.pick(0.1, 0.3, 1.5))
        if code == "SOFTMAX":
            options = table("SoftmaxOptions", beta=self.pick(1.0, 0.5))
        y = self.tensor(x.shape, *FIXED.get(code, (scale_of(x),)))
        return self.op(code, [x], y, options, 2)

    def padded(self, x):
        return self.convolution(self.pad(x, [(0, 0), *self.rng.integers(0, 4, (2, 2)), (0, 0)]))

    def dense(self, x, units=None):
        units, depth = units or self.pick(1, 5, 40), x.size // x.shape[0]
        kernel = self.weights(x, (units, depth), per_channel=self.pick(False, True))
        options = table("FullyConnectedOptions", fusedActivationFunction=self.pick(0, 1))
        return self.op(
            "FULLY_CONNECTED", [x, *kernel], self.tensor((x.shape[0], units)), options, 4
        )

    def reduced(self, x, code, axes):
        shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
        growth = np.sqrt(x.size / np.prod(shape)) if code == "SUM" else 1
        y = (
            self.like(x, shape)
            if code == "REDUCE_MAX"
            else self.tensor(shape, scale_of(x) * growth)
        )
        return self.op(code, [x, np.int32(axes)], y, table("ReducerOptions"), 2)

    def lstm(self, x, units, *, time_major=False):
        batch = x.shape[time_major]
        hidden = self.tensor((batch, units), 1 / 128, self.pick(0, -2))
        cell = self.tensor((batch, units), 2.0 ** self.pick(-10, -12, -14), 0, "int16")
        hidden.is_variable = cell.is_variable = True
        gates = [
            self.weights(source, (units, source.shape[-1]), result=0.02, per_channel=False)
            for source in (x, hidden)
            for _ in range(4)
        ]
        kernels, biases = zip(*gates, strict=True)
        inputs = [x, *kernels, *[None] * 3, *biases[:4], None, None, hidden, cell, *[None] * 4]
        given = {"cellClip": self.pick(0.0, 1.5), "timeMajor": time_major}
        options = table("UnidirectionalSequenceLSTMOptions", fusedActivationFunction=4, **given)
        y = self.like(hidden, (*x.shape[:2], units))
        self.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, options)
        self.operators[-1].intermediates = [self.like(hidden, (0,)) for _ in range(5)]
        return y

    def remembered(self, x, rows):
        """With so many rows of earlier calls in front, as in a streaming model."""
        shape = (x.shape[0], rows, *x.shape[2:])
        start, first = Emitter(), self.like(x, shape)
        first.set_array(self.rng.integers(-128, 128, shape, np.int8))
        options = table("VarHandleOptions", container=b"", sharedName=b"rows")
        handles = [
            out.op("VAR_HANDLE", [], Tensor("resource", ()), options) for out in (start, self)
        ]
        start.operators.append(flatbuffer.Operator("ASSIGN_VARIABLE", [handles[0], first], []))
        self.starts.append(Subgraph("start", [], [], start.operators))
        once = table("CallOnceOptions", initSubgraphIndex=1)
        self.operators.insert(0, flatbuffer.Operator("CALL_ONCE", [], [], once))
        earlier = self.op("READ_VARIABLE", [handles[1]], self.like(first))
        joined = self.like(x, (x.shape[0], rows + x.shape[1], *x.shape[2:]))
        self.op("CONCATENATION", [earlier, x], joined, table("ConcatenationOptions", axis=1), 2)
        corner = np.int32([0, x.shape[1], 0, 0])
        latest = self.op("SLICE", [joined, corner, np.int32(shape)], self.like(first), version=2)
        self.operators.append(flatbuffer.Operator("ASSIGN_VARIABLE", [handles[1], latest], []))
        return earlier, joined


def network(seed):
    """A builder with its content. Few tensors are outputs, so that the others may be streamed."""
    b = Builder(seed)
    height, width = b.pick((24, 9), (17, 13), (1, 45), (37, 1), (30, 3), (9, 6))
    x, outputs = b.input(b.pick(1, 1, 1, 2), height, width, b.pick(1, 3, 4, 10)), []
    for _ in range(7):
        layers = b.convolution, b.depthwise, b.pool, b.residual, b.broadcast, b.unary, b.padded
        x = b.pick(*layers, b.convolution)(x)
        outputs += [x] * b.pick(0, 0, 0, 0, 0, 1)
    if x not in outputs and b.pick(0, 1):
        x = b.reduced(x, b.pick("MEAN", "REDUCE_MAX"), (1, 2))
    return b, b.content(*outputs, b.dense(x, 40))


def wide_apart():
    """Every kind of layer on one input, each with an output of its own."""
    b = Builder(0)
    shapes = (1, 7, 9, 3), (2, 5, 6, 70), (1, 1, 11, 16), (1, 3, 1, 6)
    layers = b.convolution, b.convolution, b.depthwise, b.dense
    outputs = [layer(x) for x in (b.input(*shape) for shape in shapes) for layer in layers]
    x = b.inputs[1]
    outputs += [b.depthwise(x, 1, keeps_size=True) for _ in range(3)]
    coarse = b.input(1, 2, 3, 5, scale=1.0, zero=0)  # so that a multiplier is above one
    kernel = b.weights(coarse, (7, 1, 1, 5), bits=2, result=3)
    options = table("Conv2DOptions", strideH=1, strideW=1)
    outputs.append(b.op("CONV_2D", [coarse, *kernel], b.tensor((1, 2, 3, 7), 0.2), options, 3))
    outputs += [b.residual(b.inputs[0]), b.unary(x, "SOFTMAX"), b.lstm(b.input(1, 4, 6), 5)]
    return b, b.content(*outputs)
