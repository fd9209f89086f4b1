"""A random low-bit network for each seed, from every form that we fuse and much that we do not."""

import random

import tensorflow as tf
from networks import K, Q, lq, trained

import lce_convert


def hinted(x):
    hint = tf.compat.v1.lite.OpHint("larq.bsign")
    return hint.add_output(lq.math.sign(hint.add_input(x)))


def straight_through(x, value):
    return x + tf.stop_gradient(value - x)


def zero_filled(x):
    return straight_through(x, tf.sign(x) + (1 - tf.abs(tf.sign(x))))


def hard_sigmoid(x):
    share = tf.clip_by_value(0.5 * x + 0.5, 0, 1)
    return 2 * straight_through(share, tf.round(share)) - 1


ACTIVATIONS = {
    "ste_sign": lambda: "ste_sign",
    "approx_sign": lambda: "approx_sign",
    "swish_sign": lambda: "swish_sign",
    "ours": lambda: lce_convert.ste_sign,
    "hinted": lambda: hinted,
    "where": lambda: lambda x: tf.where(x >= 0, 1.0, -1.0),
    "where_strict": lambda: lambda x: tf.where(x > 0, tf.ones_like(x), -tf.ones_like(x)),
    "ste_heaviside": lambda: "ste_heaviside",
    "dorefa": lambda: lq.quantizers.DoReFa(k_bit=1),
    "zero_filled": lambda: zero_filled,
    "hard_sigmoid": lambda: hard_sigmoid,
    "signed_dorefa": lambda: lq.quantizers.DoReFa(k_bit=1, mode="weights"),
    "three_valued": lambda: tf.sign,
    "ternary": lambda: lq.quantizers.SteTern(0.11),
    "two_bits": lambda: lq.quantizers.DoReFa(k_bit=2),
}
KERNELS = {
    **{
        name: ACTIVATIONS[name]
        for name in ("ste_sign", "hinted", "where", "ste_heaviside", "ternary")
    },
    "signed_two_bits": lambda: lq.quantizers.DoReFa(k_bit=2, mode="weights"),
    "magnitude_aware_sign": lambda: "magnitude_aware_sign",
    "dorefa": lambda: lq.quantizers.DoReFa(k_bit=1, mode="weights"),
}
# Keras rounds the sums of these, so its ties are noise unless a bias hides them.
INEXACT = {"magnitude_aware_sign", "zero_filled", "hard_sigmoid", "two_bits", "signed_two_bits"}
WIDTHS = [32, 64, 3, 8, 34, 33]


class Network:
    def __init__(self, seed):
        self.random = random.Random(seed)
        sizes = [self.random.randint(2, 9) for _ in range(self.pick(1, 2, 2))]
        x = image = K.Input((*sizes, self.pick(*WIDTHS)))
        self.earlier = []
        blocks = [self.convolution] * 3 + [self.dense, self.flattened, self.shortcut, self.gated]
        blocks += [self.branches, self.shared, self.read_twice, self.transposed]
        for _ in range(self.random.randint(1, 4)):
            for _ in range(self.pick(0, 0, 1, 1, 2)):
                x = self.pick(self.float_layer, self.move)(x)
            x = self.pick(*blocks)(x)
        x = lq.math.sign(self.norm(x)) if self.random.random() < 0.1 else x
        others = [y for y in self.earlier if y is not x]
        outputs = [x, *self.random.sample(others, min(len(others), self.pick(0, 0, 1, 2)))]
        self.model = trained(tf.keras.Model(image, outputs), seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def binary(self):
        inputs = self.pick(*["ste_sign"] * 4, *ACTIVATIONS)
        kernel = self.pick(*["ste_sign"] * 5, *KERNELS)
        is_inexact = bool(INEXACT & {inputs, kernel})
        return {
            "input_quantizer": ACTIVATIONS[inputs](),
            "kernel_quantizer": KERNELS[kernel](),
            "use_bias": is_inexact or self.pick(True, False),
            "activation": None if is_inexact else self.pick(None, None, "relu"),
        }

    def window(self, x):
        sizes = x.shape[1:-1]
        window = [self.random.randint(1, 4) for _ in sizes]
        dilation = self.pick(1, 1, 1, 2, 3)
        fits = all((k - 1) * dilation < n for k, n in zip(window, sizes, strict=True))
        return {
            "kernel_size": window,
            "dilation_rate": dilation,
            "strides": 1 if dilation > 1 else self.pick(1, 1, 2, 3, 4),
            "padding": self.pick("same", *["valid"] * fits),
        }

    def convolution(self, x):
        if len(x.shape) == 2:
            return self.dense(x)
        window, channels = self.window(x), x.shape[-1]
        if len(x.shape) == 3 and self.pick(True, False, False):
            window["padding"] = "causal"
        if window["padding"] == "same":
            window["pad_values"] = self.pick(0.0, 1.0, 1.0, -1.0)
        groups = self.pick(1, 1, 1, 2) if channels % 2 == 0 and channels > 8 else 1
        kind = Q.QuantConv1D if len(x.shape) == 3 else Q.QuantConv2D
        layer = kind(self.pick(*WIDTHS) * groups, groups=groups, **window, **self.binary())
        return self.after(layer(x))

    def transposed(self, x):
        if len(x.shape) != 4 or max(x.shape[1:3]) > 9:
            return self.convolution(x)
        window, strides = ([self.random.randint(1, n) for _ in "hw"] for n in (4, 3))
        padding, options = self.pick("same", "valid"), self.binary()
        if options["kernel_quantizer"] == "magnitude_aware_sign":  # it would scale by input channel
            options["kernel_quantizer"] = "ste_sign"
        layer = Q.QuantConv2DTranspose(self.pick(*WIDTHS), window, strides, padding, **options)
        return self.after(layer(x))

    def dense(self, x):
        return self.after(Q.QuantDense(self.pick(*WIDTHS), **self.binary())(x))

    def flattened(self, x):
        return self.dense(K.Flatten()(x))

    def branch(self, x, width=None):
        return self.norm(Q.QuantDense(width or self.pick(*WIDTHS), **self.binary())(x))

    def shortcut(self, x):
        return x + self.branch(x, x.shape[-1])

    def branches(self, x):
        axis = self.pick(-1, -1, 1)
        width = None if axis == -1 else self.pick(*WIDTHS)
        return K.Concatenate(axis)([self.branch(x, width) for _ in range(2)])

    def gated(self, x):
        """As in RealToBinaryNet, a batch norm feeds both a sign and an average."""
        x = self.norm(x)
        y = self.branch(x)
        if len(x.shape) == 4 and self.pick(True, False):
            average = K.AvgPool2D(x.shape[1:3])(x)
        else:
            average = tf.reduce_mean(x, list(range(1, len(x.shape) - 1)), keepdims=True)
        return y * K.Dense(y.shape[-1], "sigmoid")(average)

    def shared(self, x):
        layer = Q.QuantDense(x.shape[-1], **self.binary())
        return self.after(layer(self.norm(layer(x))))

    def read_twice(self, x):
        y = self.shortcut(x)
        scaled = self.norm(K.Flatten()(y))
        return K.Concatenate()([self.branch(scaled), K.Flatten()(self.branch(y, 3))])

    def float_layer(self, x):
        width, rank = self.pick(*WIDTHS), len(x.shape) - 2
        if not rank:
            return self.after(K.Dense(width)(x))
        if self.pick(True, False):
            return self.after((K.Conv1D, K.Conv2D)[rank - 1](width, **self.window(x))(x))
        kind = (K.DepthwiseConv1D, K.DepthwiseConv2D)[rank - 1]
        return self.after(kind(depth_multiplier=self.pick(1, 1, 2), **self.window(x))(x))

    def move(self, x):
        """A reshape, a transpose, a slice or a pad."""
        sizes, axis = list(x.shape[1:]), self.random.randrange(1, len(x.shape))
        kind = self.pick("reshape", "transpose", "slice", "pad")
        if kind == "reshape":
            return K.Reshape(self.pick(sizes[::-1], (-1, sizes[-1]), (1, -1, sizes[-1])))(x)
        if kind == "transpose":
            return K.Permute(self.random.sample(range(1, len(x.shape)), len(sizes)))(x)
        if kind == "slice":
            part = slice(self.pick(0, x.shape[axis] // 2), None, self.pick(1, 1, 2))
            return x[(slice(None),) * axis + (part,)]
        pads = [(self.pick(0, 1), self.pick(0, 2)) if i else (0, 0) for i in range(len(x.shape))]
        return tf.pad(x, pads, constant_values=self.pick(0.0, 0.0, 1.0, -1.0))

    def norm(self, x):
        return K.BatchNormalization(self.pick(*[-1] * 7, 1), scale=self.pick(True, False))(x)

    def pool(self, x):
        if len(x.shape) == 2:
            return x
        size, kind = self.pick(2, 3), K.MaxPool1D if len(x.shape) == 3 else K.MaxPool2D
        fits = min(x.shape[1:-1]) >= size
        return kind(size, self.pick(1, 2), self.pick("same", *["valid"] * fits))(x)

    def after(self, x):
        for _ in range(self.random.randint(0, 3)):
            self.earlier.append(x)
            x = self.pick(self.norm, self.norm, self.pool, K.ReLU())(x)
        return x


def on_a_grid(x, bits, low, high):
    step = (high - low) / (2**bits - 1)
    return straight_through(x, tf.round(tf.clip_by_value(x, low, high) / step) * step)


def by_token(x):
    scale = 127 / tf.maximum(tf.reduce_max(tf.abs(x), -1, keepdims=True), 1e-5)
    return tf.clip_by_value(tf.round(x * scale), -128, 127) / scale


def by_channel(w, bits):
    reach = tf.reduce_max(tf.abs(w), list(range(len(w.shape) - 1)), keepdims=True)
    step = reach / (2 ** (bits - 1) - 1)
    return tf.round(w / step) * step


def clustered(w):
    values = tf.constant([-0.31, -0.07, 0.02, 0.11, 0.4])
    return tf.gather(values, tf.argmin(tf.abs(w[..., None] * 3 - values), -1))


class WideNetwork(Network):
    """Its layers have up to 8 bits on each side, or few values in their weights alone."""

    def binary(self):
        inputs, kernel = self.pick(2, 3, 4, 6, 8), self.pick(2, 3, 4, 5, 8)
        return {
            "input_quantizer": self.pick(
                None,
                "ste_sign",
                by_token,
                lq.quantizers.DoReFa(inputs),
                lambda x: on_a_grid(x, inputs, 0, 2.9),
                lambda x: on_a_grid(x, inputs, -1.1, 1.7),
                lambda x: tf.quantization.fake_quant_with_min_max_args(x, -1, 2, min(inputs, 7)),
            ),
            "kernel_quantizer": self.pick(
                "ste_sign",
                clustered,
                lq.quantizers.DoReFa(kernel, "weights"),
                lambda w: by_channel(w, kernel),
                lambda w: by_channel(w, kernel),
                lambda w: w * tf.cast(tf.abs(w) > 1.5 * tf.math.reduce_std(w), w.dtype),
            ),
            "activation": self.pick(None, None, "relu"),
        }
