"""A random ONNX graph for each seed, with the quantizers of ONNX and of QONNX."""

import math

import numpy as np
from onnx import TensorProto, helper
from onnx_models import Writer

QONNX = {"domain": "qonnx.custom_op.general"}
SIZES = (3, 8, 16, 24, 32)


class RandomOnnx:
    """`x` is the latest tensor, and `shape` its shape. Values stay at a size of about 1."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        kind = self.pick("image", "image", "tokens", "ids", "vector")
        side, length, width = self.pick(6, 9, 16), self.pick(4, 6, 11), self.pick(8, 16, 32)
        self.shape = {
            "image": (1, self.pick(1, 3, 4, 16), side, side + self.pick(0, 1)),
            "tokens": (1, length, width),
            "ids": (1, length),
            "vector": (1, self.pick(10, 32, 70)),
        }[kind]
        self.has_open_batch = self.pick(False, False, False, True)
        declared = ("batch" if self.has_open_batch else 1, *self.shape[1:])
        self.w = Writer(21, x=("int64" if kind == "ids" else "float32", declared))
        self.x, self.is_dyadic = "x", self.pick(False, False, True)
        self.style = self.pick("qdq", "qdq", "qcdq", "qonnx", "qonnx", "mixed")
        if kind == "ids":
            self.x, self.shape = self.w.Gather(self.normal(50, width), "x"), (1, length, width)
        early = []
        for _ in range(self.pick(1, 2, 3, 4, 6)):
            self.pick(*self.blocks())()
            early += [self.x] if self.rng.random() < 0.08 else []
        self.model = self.w.model(*dict.fromkeys([*self.head(), *early]))
        self.model.ir_version = 10

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def normal(self, *shape):
        return self.rng.standard_normal(shape, "f")

    def step(self, reach):
        """A scale of about this size."""
        scale = reach * self.rng.uniform(0.7, 1.4)
        return np.float32(2.0 ** round(math.log2(scale)) if self.is_dyadic else scale)

    def blocks(self):
        if len(self.shape) == 4:
            layers = self.convolution, self.convolution, self.depthwise, self.pool, self.branches
            return *layers, self.residual, self.gate, self.resized
        if len(self.shape) == 3:
            return self.dense, self.attention, self.residual, self.layer_norm
        return self.dense, self.dense, self.residual, self.layer_norm

    # Quantizers

    def quantized(self, x):
        style = self.pick("qdq", "qcdq", "qonnx") if self.style == "mixed" else self.style
        if self.rng.random() < 0.12:
            return self.pick(lambda x: x, self.compared)(x)
        return {"qdq": self.qdq, "qcdq": self.qcdq, "qonnx": self.qonnx}[style](x)

    def qdq(self, x):
        kinds = np.int8(0), np.int8(-128), np.int8(-13), np.uint8(0), np.uint8(128), np.uint8(100)
        zero, scale = self.pick(*kinds, None), self.step(0.025)
        if zero is None:
            zero, scale = f"zero{len(self.w.constants)}", self.step(0.35)
            self.w.constants.append(helper.make_tensor(zero, TensorProto.INT4, [], [1]))
        return self.w.DequantizeLinear(self.w.QuantizeLinear(x, scale, zero), scale, zero)

    def qcdq(self, x):
        half, zero = 1 << self.pick(1, 2, 3), np.int8(0)
        scale, low = self.step(2 / half), self.pick(-half, 1 - half, 0)
        codes = self.w.Clip(self.w.QuantizeLinear(x, scale, zero), np.int8(low), np.int8(half - 1))
        return self.w.DequantizeLinear(codes, scale, zero)

    def qonnx(self, x):
        bits, kind = self.pick(1, 2, 3, 4, 8), self.pick("quant", "quant", "thresholds", "trunc")
        if bits == 1:
            return self.w.BipolarQuant(x, self.pick(np.float32(1), self.step(0.7)), **QONNX)
        if kind == "thresholds" and bits < 8:
            edges = np.sort(self.normal(1, (1 << bits) - 1))
            given = {"out_scale": float(self.step(4 / 2**bits)), "out_bias": -1.0}
            return self.w.MultiThreshold(x, edges, **given, **QONNX)
        scale, signed = self.step(4 / 2**bits), self.pick(0, 1)
        given = {"signed": signed, "narrow": self.pick(0, 1)}
        given["rounding_mode"] = self.pick("ROUND", "ROUND", "FLOOR", "HALF_UP", "CEIL")
        y = self.w.Quant(x, scale, self.pick(0.0, 0.0, 1.0), float(bits), **given, **QONNX)
        if kind == "trunc" and bits > 2:
            return self.w.Trunc(y, scale, 0.0, float(bits), bits - 1.0, **QONNX)
        return y

    def compared(self, x):
        w = self.w
        return self.pick(
            lambda: w.Sign(x),
            lambda: w.Where(w.GreaterOrEqual(x, 0.0), 1.0, -1.0),
            lambda: w.Where(w.Greater(x, 0.0), 1.0, -1.0),
            lambda: w.Cast(w.Greater(x, 0.25), to=TensorProto.FLOAT),
        )()

    def kernel(self, shape, axis):
        """With a scale for the tensor, or for each channel along the axis."""
        fan_in, bits = math.prod(shape) // shape[axis], self.pick(1, 2, 4, 8, 8, 32)
        values = self.normal(*shape) / np.float32(math.sqrt(fan_in))
        values *= self.rng.random(shape) < self.pick(1, 1, 1, 0.3)
        if bits == 32:
            return values
        most = max(1, (1 << bits - 1) - 1)
        count = self.pick(1, shape[axis])
        scales = np.array([self.step(min(most, 2.5) / most / fan_in**0.5) for _ in range(count)])
        along = scales.reshape([count if i == axis else 1 for i in range(len(shape))])
        if bits == 1:
            return self.w.BipolarQuant(values, along, **QONNX)
        if self.style == "qonnx":
            return self.w.Quant(values, along, 0.0, float(bits), signed=1, narrow=1, **QONNX)
        codes = np.int8(np.clip(np.rint(values / along), -most, most))
        return self.w.DequantizeLinear(codes, scales if count > 1 else scales[0], axis=axis)

    # Layers

    def activated(self, x):
        w = self.w
        choices = w.Relu, w.Relu, w.Identity, w.Identity, w.LeakyRelu, w.Sigmoid, w.Tanh
        others = w.HardSwish, w.Gelu, lambda x: w.Clip(x, 0.0, 6.0)
        return self.pick(*choices, *others)(x)

    def bias(self, units):
        return [self.normal(units) / 4] if self.pick(True, False) else []

    def convolved(self, x, channels, units, taps, **given):
        kernel = self.kernel((units, channels // given.get("group", 1), taps, taps), 0)
        y = self.w.Conv(self.quantized(x), kernel, *self.bias(units), pads=[taps // 2] * 4, **given)
        if self.pick(True, False, False):
            y = self.w.BatchNormalization(y, *self.normal(3, units), 0.5 + self.normal(units) ** 2)
        return y

    def multiplied(self, x, width, units):
        y = self.w.MatMul(self.quantized(x), self.kernel((width, units), 1))
        return self.w.Add(y, *bias) if (bias := self.bias(units)) else y

    def convolution(self):
        _, channels, *sides = self.shape
        units, stride = self.pick(*SIZES), self.pick(1, 1, 2)
        y = self.convolved(self.x, channels, units, self.pick(1, 3), strides=[stride] * 2)
        self.x, self.shape = self.activated(y), (1, units, *(-(-n // stride) for n in sides))

    def depthwise(self):
        channels = self.shape[1]
        self.x = self.activated(self.convolved(self.x, channels, channels, 3, group=channels))

    def pool(self):
        pool = self.pick(self.w.MaxPool, self.w.AveragePool)
        self.x = pool(self.quantized(self.x), kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
        self.shape = (*self.shape[:2], *(-(-n // 2) for n in self.shape[2:]))

    def resized(self):
        if self.shape[2] <= 8:
            mode = self.pick("nearest", "linear")
            self.x = self.w.Resize(self.quantized(self.x), "", [1.0, 1, 2, 2], mode=mode)
            self.shape = (*self.shape[:2], *(2 * n for n in self.shape[2:]))
        else:
            self.pool()

    def branches(self):
        channels, units = self.shape[1], self.pick(*SIZES)
        new = self.activated(self.convolved(self.x, channels, units, self.pick(1, 3)))
        self.x = self.w.Concat(self.quantized(self.x), self.quantized(new), axis=1)
        self.shape = (1, channels + units, *self.shape[2:])

    def gate(self):
        channels = self.shape[1]
        scores = self.convolved(self.w.GlobalAveragePool(self.x), channels, channels, 1)
        self.x = self.w.Mul(self.x, self.pick(self.w.Sigmoid, self.w.HardSigmoid)(scores))

    def residual(self):
        if len(self.shape) == 4:
            y = self.convolved(self.x, self.shape[1], self.shape[1], 3)
        else:
            y = self.multiplied(self.x, self.shape[-1], self.shape[-1])
        parts = (self.pick(self.quantized, lambda x: x)(part) for part in (self.x, y))
        self.x = self.activated(self.w.Add(*parts))

    def dense(self):
        units = self.pick(*SIZES)
        self.x = self.activated(self.multiplied(self.x, self.shape[-1], units))
        self.shape = (*self.shape[:-1], units)

    def layer_norm(self):
        gamma, beta = self.normal(2, self.shape[-1]) / 5
        self.x = self.w.LayerNormalization(self.quantized(self.x), 1 + gamma, beta)

    def attention(self):
        w, width = self.w, self.shape[-1]
        q, k, v = (self.quantized(self.multiplied(self.x, width, 16)) for _ in range(3))
        shares = w.Softmax(w.Mul(w.MatMul(q, w.Transpose(k, perm=[0, 2, 1])), 0.25))
        mixed = w.MatMul(self.pick(self.quantized, lambda x: x)(shares), v)
        self.x = w.Add(self.x, self.multiplied(mixed, 16, width))

    def head(self):
        w, ending = self.w, self.pick("none", "quantized", "scores", "softmax", "argmax", "top")
        if ending in ("none", "quantized"):
            return [self.quantized(self.x) if ending == "quantized" else w.Identity(self.x)]
        if len(self.shape) == 4 and self.pick(True, False):
            self.x, self.shape = w.GlobalAveragePool(self.x), self.shape[:2]
        y = self.multiplied(w.Flatten(self.x), math.prod(self.shape), 10)
        y = self.pick(self.quantized, lambda x: x, lambda x: x)(y)
        if ending == "top":
            return w.TopK(w.Softmax(y), [3], outputs=2)
        return [{"scores": w.Identity, "softmax": w.Softmax}.get(ending, self.argmax)(y)]

    def argmax(self, x):
        return self.w.ArgMax(x, axis=1, keepdims=0)
