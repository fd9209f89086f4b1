"""Options and kinds of quantization that other tools write, and sizes that are not known."""

import io
import struct
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from binary_ops import call
from networks import BINARY, K, Q, chain, error, lce, needs_lce, stock, trained
from tools import need

import lce_convert
from lce_convert import Converter, flatbuffer
from lce_convert.flatbuffer import Emitter, Model, Quantization, Subgraph, Tensor, table
from lce_convert.flatbuffer.schema import schema
from lce_convert.runtime.on_c import IN_C
from lce_convert.runtime.runner import Runner
from lce_convert.testing import count_ops, trace

RNG = np.random.default_rng(0)
SCALES = (0.01, 0.02, 0.04, 0.08)


def normal(*shape):
    return RNG.normal(size=shape).astype("f")


def codes(*shape):
    return RNG.integers(-100, 100, shape).astype("i1")


def sign(x):
    return tf.where(x >= 0, 1.0, -1.0)


def plainly(content, *inputs):
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=plain)
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(details["index"], x.shape)
    return call(interpreter, inputs)[0]


class File(Emitter):
    def input(self, *shape, dtype="float32", scale=None):
        self.x = Tensor(dtype, shape, quantization=scale and Quantization((scale,), (3,)))
        return self.x

    def floats(self, code, inputs, shape, options=None, version=1, **fields):
        options = options and table(f"{options}Options", **fields)
        return self.op(code, inputs, Tensor("float32", shape), options, version)

    def widened(self, zeros=(0,) * 4, axis=0, shape=(4, 4)):
        stored = Tensor.of(codes(*shape), Quantization(SCALES, zeros, axis))
        return self.floats("DEQUANTIZE", [stored], shape, version=5)

    def dense(self, x, w, version=1):
        return self.floats("FULLY_CONNECTED", [x, w, None], (1, 4), "FullyConnected", version)

    def content(self, y):
        """With a long description, so that no result is an exact copy."""
        subgraphs = [Subgraph("main", [self.x], [y], self.operators)]
        return flatbuffer.write(Model(subgraphs, {}, extras={"description": "x" * 4000}))


def shared_codes(f):
    first = f.widened()
    second = f.floats("DEQUANTIZE", f.operators[0].inputs, (4, 4), version=5)
    return f.dense(f.dense(f.input(1, 4), first), second)


def blockwise(f):
    w = Tensor("int4", (4, 64), data=codes(128).view(np.uint8))
    w.parts = {"scales": Tensor.of(RNG.uniform(0.01, 0.1, (4, 2)).astype("f2"))}
    w.extras["quantization"] = table(
        "QuantizationParameters",
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=table("BlockwiseQuantization", zeroPoints=-1, blockSize=32),
    )
    return f.dense(f.input(1, 64), w, version=13)


def bare_bias(f):
    w, y = Tensor.of(codes(4, 8), Quantization(SCALES, (0,) * 4)), Tensor("int8", (1, 4))
    y.quantization = Quantization((0.2,), (0,))
    inputs = [f.input(1, 8, dtype="int8", scale=0.05), w, 30 * codes(4).astype("i4")]
    return f.op("FULLY_CONNECTED", inputs, y, table("FullyConnectedOptions"), 12)


def moved(f):
    return f.floats("TRANSPOSE", [f.input(1, 4, 4, 4), np.int32([0, -1, 1, 2])], (1, 4, 4, 4))


FILES = {
    "zero points": lambda f: f.dense(f.input(1, 4), f.widened((20, -30, 10, 40))),
    "scales by column": lambda f: f.dense(f.input(1, 4), f.widened(axis=1)),
    "shared codes": shared_codes,
    "scales of a factor": lambda f: f.floats(
        "MUL", [f.input(4, 4), f.widened(axis=1)], (4, 4), "Mul"
    ),
    "a vector": lambda f: f.floats("MUL", [f.input(1, 4), f.widened(shape=(4,))], (1, 4), "Mul"),
    "blockwise": blockwise,
    "a bias without scales": bare_bias,
    "a cast of codes": lambda f: f.floats("CAST", [f.input(2, 5, dtype="int8", scale=0.1)], (2, 5)),
    "two masks": lambda f: f.floats(
        *("STRIDED_SLICE", [f.input(3, 4), *np.int32([[2, 0], [3, 4], [1, 1]])], (4,)),
        options="StridedSlice",
        shrinkAxisMask=1,
        beginMask=1,
    ),
    "no options": lambda f: f.floats("CONCATENATION", [f.input(2, 3), normal(1, 3)], (3, 3)),
    "a negative axis": lambda f: f.floats("MUL", [moved(f), normal(4)], (1, 4, 4, 4), "Mul"),
    "an ignored tanh": lambda f: f.floats(
        "ADD", [f.input(1, 5), normal(5)], (1, 5), "Add", fusedActivationFunction=4
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_keeps_its_meaning(name):
    source = (file := File()).content(FILES[name](file))
    x = codes(*file.x.shape) if file.x.quantization else 2 * normal(*file.x.shape)
    want = plainly(source, x).astype("f")
    for target in ("lce", "builtin"):
        assert error(plainly(lce_convert.convert(source, target=target), x), want) < 0.02
    converter = Converter(source)
    converter.target, converter.format = "delegate", need("cc") and "c"
    try:
        model = flatbuffer.read(converter.convert(verify=name == "blockwise"))
    except lce_convert.ConversionError as refusal:
        assert name == "an ignored tanh", refusal
    else:
        assert error(Runner(model, IN_C).call("serving_default", [x])[0], want) < 0.02


def pooled(y, w=np.sign(normal(32, 64))):  # noqa: B008
    return sign(tf.reduce_mean(y, list(range(1, len(y.shape) - 1)))) @ w


KERNEL = normal(3, 3, 4, 32)
OPEN = {
    "a length": (lambda x: pooled(tf.nn.conv2d(x, KERNEL, 2, "SAME")), (1, None, 10, 4)),
    "a long stride": (lambda x: pooled(tf.nn.conv2d(x, KERNEL, 4, "SAME")), (1, None, None, 4)),
    "a reshape": (
        lambda x: pooled(
            tf.nn.conv1d(tf.reshape(x, [tf.shape(x)[1], tf.shape(x)[0], 4]), KERNEL[0], 1, "SAME")
        ),
        (None, None, 1, 4),
    ),
}


@pytest.mark.parametrize("name", OPEN)
def test_an_open_size_is_not_taken_for_one(name):
    function, shape = OPEN[name]
    content = lce_convert.convert(source := stock(trace(function, shape)), target="delegate")
    assert lce_convert.convert(source)  # which is verified on LCE
    assert "LceBconv2d" in count_ops(content)
    for sizes in ((2, 5), (16, 16), (49, 50)):
        given = iter(sizes)
        x = normal(*(size or next(given) for size in shape))
        (got,) = lce_convert.Interpreter(content).run(x).values()
        assert error(got, plainly(source, x)) < 1e-5


def test_attached_labels_have_fresh_offsets():
    source = io.BytesIO(stock(trace(lambda x: pooled(x[:, None]), (1, 32))))
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    content = lce_convert.convert(source.getvalue())
    end = content.rindex(b"PK\5\6")
    assert sum(struct.unpack_from("<II", content, end + 12)) == end
    assert zipfile.ZipFile(io.BytesIO(content)).read("labels.txt") == b"cat\ndog\n"


def test_a_bias_with_the_axis_of_its_kernel_is_mended():
    model = flatbuffer.read((file := File()).content(bare_bias(file)))
    bias = model.subgraphs[0].operators[0].input(2)
    bias.quantization = Quantization(tuple(0.05 * scale for scale in SCALES), (0,) * 4, 3)
    source = flatbuffer.write(model)
    assert lce_convert.inspect(source).runtime.startswith("TFLite Micro; not LiteRT")
    converter = Converter(source)
    converter.convert()
    assert converter.report.verification
    assert converter.report.runtime == "LiteRT, or TFLite Micro"


def test_pruned_int8_weights_are_verified_without_xnnpack():
    model = chain((256,), K.Dense(256))
    model.set_weights([normal(256, 256) * (RNG.random((256, 256)) > 0.9), normal(256)])
    optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY, tf.lite.Optimize.DEFAULT]
    converter = Converter(stock(model, optimizations=optimizations))
    converter.convert()
    assert converter.report.verification.settings == ["LiteRT without XNNPACK"]
    assert "without XNNPACK" in converter.report.runtime


def test_a_packed_layer_is_never_unpacked():
    x = image = K.Input((6, 6, 64))
    for _ in range(2):
        x = K.BatchNormalization()(Q.QuantConv2D(64, 3, **BINARY)(x))
        x += tf.tile(normal(1, *x.shape[1:]), [tf.shape(x)[0], 1, 1, 1])
    model = trained(tf.keras.Model(image, x))
    as_from_lce = flatbuffer.read(
        lce_convert.convert(model, target="delegate", batch_size="dynamic")
    )
    as_from_lce.extras["description"] = b"MLIR Converted."
    for op in as_from_lce.operators():
        op.version = 1 if op.is_custom else op.version
    converter = Converter(source := flatbuffer.write(as_from_lce))
    converter.strict = True
    content, x = converter.convert(), normal(3, 6, 6, 64)
    assert count_ops(content)["LceBconv2d"] == 2
    assert len(content) < 1.1 * len(source)
    assert error(lce_convert.Interpreter(content).predict(x), model(x)) < 1e-5
    if lce:  # whose indirect kernel would be wrong from the second call on
        with pytest.raises(RuntimeError):
            lce.testing.Interpreter(content, use_indirect_bgemm=True).predict(x)


@needs_lce
def test_lce_refuses_a_file_for_the_delegate():
    model = chain((2, 2, 32), Q.QuantConv2D(8, 3, padding="same", **BINARY))
    with pytest.raises(RuntimeError):
        lce.testing.Interpreter(lce_convert.convert(model, target="delegate"))
