"""The files of onnxruntime's and PyTorch's own quantizers become LiteRT's integer ops."""

import runpy

import numpy as np
import onnx
import pytest
from networks import error
from onnx_models import Writer, outputs_of
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from tools import ROOT, with_pytorch

import lce_convert
from lce_convert import flatbuffer
from lce_convert.flatbuffer.integers import is_hybrid

quantize_statically = runpy.run_path(ROOT / "benchmarks/pretrained.py")["quantize_statically"]
AS_OPS, UINT8 = quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, "f")


def saved(w, y, path):
    model = w.model(y)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def cnn(path, *, with_sine=False):
    w = Writer(17, x=(1, 3, 16, 16))
    x = w.Relu(w.Conv("x", normal(16, 3, 3, 3) / 5, normal(16), pads=[1] * 4))
    x = w.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = w.LeakyRelu(w.Conv(x, normal(16, 1, 3, 3) / 3, group=16, pads=[1] * 4))
    y = w.Mul(y, w.Sigmoid(w.Conv(w.Sin(y) if with_sine else y, normal(16, 16, 1, 1) / 4)))
    y = w.AveragePool(w.Concat(w.Add(x, y), y, axis=1), kernel_shape=[2, 2], strides=[2, 2])
    y = w.Flatten(w.GlobalAveragePool(y))
    return saved(w, w.Gemm(y, normal(10, 32) / 6, normal(10), transB=1), path)


def encoder(path):
    w = Writer(21, x=(1, "length", 128))
    q, k = (w.MatMul("x", normal(128, 128) / 30) for _ in range(2))
    mixed = w.MatMul(w.Softmax(w.MatMul(q, w.Transpose(k, perm=[0, 2, 1]))), "x")
    y = w.LayerNormalization(w.Add(mixed, "x"), 1 + normal(128) / 9, normal(128))
    return saved(
        w, w.MatMul(w.Gelu(w.MatMul(y, normal(128, 256) / 11)), normal(256, 64) / 16), path
    )


def floats_in(content):
    """The ops that compute floats, but for a last conversion."""
    operators = flatbuffer.read(content).operators()
    return {op.code for op in operators if op.output.dtype == "float32"} - {"DEQUANTIZE"}


def assert_close(path, content, samples, tolerance):
    model, interpreter = onnx.load(path), lce_convert.Interpreter(content)
    want = np.concatenate([outputs_of(model, x=x[None])[0] for x in samples])
    assert error(interpreter.predict(samples), want) <= tolerance


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_channel": True, "activation_type": UINT8},
        {"per_channel": True, "activation_type": UINT8, "quant_format": AS_OPS},
    ],
    ids=["QDQ", "QDQ in uint8", "QLinear ops"],
)
def test_a_static_file_is_int8_throughout(options, tmp_path):
    x = normal(8, 3, 16, 16)
    path = quantize_statically(cnn(tmp_path / "m.onnx"), tmp_path / "q.onnx", {"x": x}, **options)
    converter = lce_convert.Converter(path)
    content = converter.convert()
    assert not floats_in(content)
    assert converter.report.runtime == "LiteRT, or TFLite Micro"
    assert_close(path, content, x, 0.05)
    vars(converter).update(format="c", inference_input_type="int8", inference_output_type="int8")
    converter.convert()
    assert "float" not in converter.c_files("net")["net.c"]


def upsampling(w):
    y = w.Relu(w.Conv("x", normal(16, 8, 3, 3) / 8, normal(16)))
    return w.Conv(w.Resize(y, "", np.float32([1, 1, 2, 2]), mode="linear"), normal(8, 16, 3, 3))


def cropped_transpose(w):
    window = {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}
    return w.Conv(w.ConvTranspose("x", normal(8, 6, 3, 3), normal(6), **window), normal(4, 6, 1, 1))


def lone_norm(w):
    x = w.Conv("x", normal(8, 8, 3, 3) / 8)
    y = w.Concat(x, w.Conv(x, normal(8, 8, 1, 1) / 3), axis=1)
    y = w.BatchNormalization(y, normal(16), normal(16), normal(16), 1 + normal(16) ** 2)
    return w.Conv(w.Relu(y), normal(4, 16, 3, 3))


@pytest.mark.parametrize(
    ("build", "options"),
    [(upsampling, {"quant_format": AS_OPS}), (cropped_transpose, {}), (lone_norm, {})],
)
def test_more_layers_stay_in_int8(build, options, tmp_path):
    x, w = normal(8, 8, 16, 16), Writer(17, x=(1, 8, 16, 16))
    source = saved(w, build(w), tmp_path / "m.onnx")
    path = quantize_statically(source, tmp_path / "q.onnx", {"x": x}, **options)
    content = lce_convert.convert(path)
    assert not floats_in(content)
    assert_close(path, content, x, 0.05)


def test_a_table_of_4_bits_is_verified_beside_ids_that_it_lacks(tmp_path):
    w = Writer(21, x=("int64", (1, 7)))
    model = onnx.load(saved(w, w.Gather(normal(300, 64), "x"), tmp_path / "m.onnx"))
    tool = MatMulNBitsQuantizer(model, block_size=32, op_types_to_quantize=("Gather",))
    tool.process()
    assert [node.op_type for node in tool.model.model.graph.node] == ["GatherBlockQuantized"]
    assert len(lce_convert.convert(tool.model.model)) < 300 * 64


def test_an_op_without_an_int8_form_is_named(tmp_path):
    x, source = normal(8, 3, 16, 16), cnn(tmp_path / "m.onnx", with_sine=True)
    converter = lce_convert.Converter(quantize_statically(source, tmp_path / "q.onnx", {"x": x}))
    assert floats_in(converter.convert()) == {"SIN"}
    (noted,) = (each for each in converter.report.diagnostics if each.code == "no-int8-form")
    assert "SIN" in noted.cause


@pytest.mark.parametrize(("build", "shape"), [(encoder, (4, 9, 128)), (cnn, (4, 3, 16, 16))])
@pytest.mark.parametrize("weights", [quantization.QuantType.QInt8, UINT8])
def test_a_dynamic_file_rounds_its_inputs_in_each_call(build, shape, weights, tmp_path):
    quantization.quantize_dynamic(
        build(tmp_path / "m.onnx"), path := tmp_path / "q.onnx", weight_type=weights
    )
    content = lce_convert.convert(path)
    assert sum(map(is_hybrid, flatbuffer.read(content).operators())) >= 3
    assert_close(path, content, normal(*shape), 0.06)


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize(
    ("options", "hybrid_layers", "tolerance"),
    [
        ({"accuracy_level": 4}, 4, 0.05),
        ({}, 0, 1e-4),
        ({"quant_format": quantization.QuantFormat.QDQ}, 0, 1e-4),
    ],
    ids=["with int8 inputs", "exact", "QDQ"],
)
def test_four_bits_in_blocks_stay_that_small(
    is_symmetric, options, hybrid_layers, tolerance, tmp_path
):
    model = onnx.load(encoder(tmp_path / "m.onnx"))
    rounder = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=is_symmetric, **options)
    rounder.process()
    onnx.save(rounder.model.model, path := tmp_path / "q.onnx")
    content = lce_convert.convert(path)
    assert sum(map(is_hybrid, flatbuffer.read(content).operators())) == hybrid_layers
    assert len(content) < (tmp_path / "m.onnx").stat().st_size / 4.5
    assert_close(path, content, normal(3, 9, 128), tolerance)


def test_what_pytorch_quantizes_in_eager_mode_and_with_pt2e(tmp_path):
    with_pytorch(ROOT / "tests/exports/quantize_in_pytorch.py", cwd=tmp_path)
    for name in ("eager", "pt2e"):
        content, pytorch = (
            lce_convert.convert(tmp_path / f"{name}.onnx"),
            np.load(tmp_path / f"{name}.npz"),
        )
        layers = [op for op in flatbuffer.read(content).operators() if op.code == "CONV_2D"]
        assert layers[0].output.dtype == "int8"  # PT2E does not round the other one's result
        assert name == "pt2e" or not floats_in(content)
        assert error(lce_convert.Interpreter(content).predict(pytorch["x"]), pytorch["y"]) < 0.04
