"""A .tflite as the source: from the stock converter, from LCE's, from PyTorch and from ours."""

import io
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from networks import (
    BINARY,
    K,
    Q,
    assert_matches,
    chain,
    convert,
    lce,
    lq,
    needs_lce,
    noise,
    residual_cnn,
    small_cnn,
    stock,
    trained,
)
from tools import ROOT

import lce_convert
from lce_convert import Converter, Interpreter, flatbuffer
from lce_convert.loading.tflite import operators
from lce_convert.testing import count_ops, trace

EXPORTS = sorted(ROOT.glob("tests/exports/*.tflite"))


def verified(source, passes=None, data=None, **settings):
    converter = Converter(source)
    converter.passes = passes
    vars(converter).update(settings)
    content = converter.convert()
    assert converter.verify(data).is_telling
    return content, converter.report


def described(op):
    tensors = [(t.dtype, t.shape, t.quantization) for t in (*op.operands, *op.outputs)]
    return op.code, op.version, op.options and str(vars(op.options)), tensors


@pytest.mark.oldest
@pytest.mark.parametrize("build", [small_cnn, residual_cnn])
@pytest.mark.parametrize("maker", ["stock", "float16", pytest.param("lce", marks=needs_lce)])
def test_another_converters_file_ends_up_like_ours(build, maker):
    model = build()
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if maker == "float16":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    source = lce.convert_keras_model(model) if maker == "lce" else converter.convert()
    (content, report), ours = verified(source), convert(model)
    assert count_ops(content)["LceBconv2d"] == count_ops(ours)["LceBconv2d"]
    assert len(content) < len(ours) + 2000
    if maker == "stock":
        named = {layer.name for layer in model.layers if hasattr(layer, "kernel")}
        assert named <= {layer.name for layer in report.layers}
        assert_matches(model, content, misses=1)


def test_a_layer_is_not_named_after_the_norms_that_were_fused_into_it():
    out, x = flatbuffer.Emitter(), flatbuffer.Tensor("float32", (1, 8))
    norm, linear = (f"m.Net/torch.nn.{name};" for name in ("norm.BatchNorm1d_1", "linear.Linear_2"))
    w, y = flatbuffer.Tensor.of(np.arange(64, dtype="f").reshape(8, 8)), x.twin()
    w.name, y.name = f"{norm}1", f"{norm};{linear};{norm}"
    out.op("FULLY_CONNECTED", [x, w, None], y, flatbuffer.table("FullyConnectedOptions"), 6)
    content = flatbuffer.write(
        flatbuffer.Model([flatbuffer.Subgraph("", [x], [y], out.operators)], {})
    )
    assert [layer.name for layer in lce_convert.inspect(content).layers] == ["Linear_2"]


@pytest.mark.parametrize("target", ["lce", "litert"])
@pytest.mark.parametrize("export", EXPORTS, ids=lambda path: path.stem)
def test_a_pytorch_export_is_packed_and_matches_pytorch(export, target):
    content, report = verified(export, target=target)
    ops = count_ops(content)
    assert ops["TRANSPOSE"] == 1  # of the input
    assert target != "lce" or ops["LceBconv2d"] >= 3
    assert not [
        layer.name for layer in report.layers if "torch" in layer.name or layer.stayed_float
    ]
    with np.load(export.with_suffix(".npz")) as saved:
        errors = np.abs(Interpreter(content).predict(saved["x"]) - saved["y"]).max(axis=1)
    assert np.sort(errors)[-2] < 1e-4  # rounding may flip a sign in one call


@pytest.mark.parametrize(
    "move",
    [
        lambda x: tf.pad(x, [(0, 0), (1, 2), (2, 1), (0, 0)], "REFLECT"),
        lambda x: tf.pad(x, [(0, 0), (1, 2), (2, 1), (0, 0)], "SYMMETRIC"),
        lambda x: tf.image.resize(x, (9, 8), "nearest"),
        lambda x: tf.reverse(x, [2]),
        lambda x: tf.tile(x, [1, 2, 1, 1]),
    ],
)
def test_signs_stay_signs_when_they_are_moved(move):
    conv = Q.QuantConv2D(32, 3, kernel_quantizer="ste_sign")
    model = chain((6, 6, 32), lq.quantizers.SteSign(), K.Lambda(move), conv)
    for source in (model, stock(model, 1)):
        assert count_ops(verified(source)[0])["LceBconv2d"] == 1


def test_a_wrong_lifting_is_caught_by_the_file_itself(monkeypatch):
    source = stock(residual_cnn(), 1)
    monkeypatch.setitem(operators.LIFTERS, "ADD", operators.LIFTERS["SUB"])
    with pytest.raises(lce_convert.VerificationError, match="differs from the source"):
        verified(source)


def test_signs_that_rounding_flips_are_allowed_and_counted():
    """In the source, a scaled sum that should be zero is a rounding error of either sign."""
    scaled = {**BINARY, "kernel_quantizer": "magnitude_aware_sign"}
    model = chain((8, 8, 32), Q.QuantConv2D(32, 3, **scaled), Q.QuantConv2D(8, 3, **BINARY))
    _, report = verified(stock(model, 1))
    assert report.verification.sign_flips > 0


def test_other_ops_and_all_names_are_carried():
    def function(z, a):
        y = tf.nn.elu(tf.math.cumsum(dense(tf.nn.gelu(z, approximate=True)), axis=1, reverse=True))
        return {"top": tf.math.top_k(y, 3).indices, "both": last(y) + tf.sin(a)}

    dense, last = Q.QuantDense(256, **BINARY), Q.QuantDense(16, **BINARY)
    last(dense(tf.zeros((1, 128))))
    model = flatbuffer.read(stock(trace(function, (1, 128), (1, 16))))
    with zipfile.ZipFile(labels := io.BytesIO(), "w") as archive:
        archive.writestr("labels.txt", "cat")
    model.metadata["mine"], model.trailer = b"kept", labels.getvalue()
    source = flatbuffer.write(model)
    before, after = flatbuffer.read(source), flatbuffer.read(content := verified(source)[0])
    assert count_ops(content)["LceBconv2d"] == 2
    others = [op for op in before.operators() if op.code not in operators.LIFTERS]
    assert len(others) == 5
    assert list(map(described, others)) == [
        described(op) for op in after.operators() if op.code in {each.code for each in others}
    ]
    assert after.metadata["mine"] == b"kept"
    assert zipfile.ZipFile(io.BytesIO(content)).read("labels.txt") == b"cat"
    assert Interpreter(content).signatures == Interpreter(source).signatures
    for ends in ("inputs", "outputs"):
        names = ([t.name for t in getattr(m.subgraphs[0], ends)] for m in (before, after))
        assert next(names) == next(names)


def in_int8(rng):
    model = trained(chain((12, 12, 3), K.Conv2D(16, 3), K.Flatten(), K.Dense(64, "softmax")))
    return stock(
        model,
        1,
        optimizations=[tf.lite.Optimize.DEFAULT],
        representative_dataset=lambda: (noise(model, rng) for _ in range(8)),
        inference_input_type=tf.int8,
    )


def hybrid(rng):
    return stock(chain((64,), K.Dense(64)), 1, optimizations=[tf.lite.Optimize.DEFAULT])


@pytest.mark.parametrize(
    "make",
    [
        in_int8,
        hybrid,
        lambda rng: convert(small_cnn()),
        lambda rng: convert(small_cnn(), target="litert"),
        lambda rng: convert(chain((64,), K.Dense(64)), "cluster"),
        lambda rng: convert(chain((5, 8), K.GRU(8), K.Dense(4))),
        lambda rng: stock(chain((8, 8, 3), K.Conv2D(4, 3, activation="relu"), K.AvgPool2D())),
    ],
)
def test_a_file_with_nothing_to_gain_is_no_larger_and_computes_the_same(make, rng):
    content, _ = verified(source := make(rng))
    assert len(content) <= len(source)
    x = rng.normal(size=Interpreter(source).input_shapes[0]).astype("f")
    np.testing.assert_allclose(*(Interpreter(f).predict(x) for f in (content, source)), atol=1e-6)


@pytest.mark.parametrize("cell", [K.GRU, K.LSTM, lambda n: K.LSTM(n, stateful=True)])
def test_loops_and_state_are_carried_around_a_binary_layer(cell):
    model = chain((5, 8), cell(64), Q.QuantDense(128, **BINARY), batch_size=1)
    content, _ = verified(convert(model, [], target="builtin"))
    assert count_ops(content)["LceBconv2d"] == 1


def test_signatures_are_kept_or_chosen(tmp_path):
    module, dense = tf.Module(), Q.QuantDense(64, **BINARY)
    module.dense, spec = dense, tf.TensorSpec((1, 128))
    functions = {"a": tf.function(lambda x: dense(x)), "b": tf.function(lambda x: tf.sin(x))}
    signatures = {key: f.get_concrete_function(spec) for key, f in functions.items()}
    tf.saved_model.save(module, tmp_path, signatures)
    source = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    assert list(Interpreter(verified(source)[0]).signatures) == ["a", "b"]
    assert list(Interpreter(verified(source, signature_keys=["b"])[0]).signatures) == ["b"]


def test_open_sizes_stay_open_until_a_flag_fixes_them():
    source = stock(chain((None, None, 32), K.ELU(), Q.QuantConv2D(32, 3, **BINARY), K.ELU()))
    assert "unknown-size" in {d.code for d in verified_report(source).diagnostics}
    (name,) = Interpreter(source).input_names
    content, _ = verified(source, input_shapes={name: (2, 6, 7, 32)})
    assert count_ops(content)["LceBconv2d"] == 1
    assert Interpreter(content).output_shapes == [(2, 4, 5, 32)]
    resizable, _ = verified(stock(small_cnn()))
    assert flatbuffer.read(resizable).subgraphs[0].inputs[0].resizable == (0,)


def verified_report(source):
    converter = Converter(source)
    converter.convert()
    return converter.report


@pytest.mark.parametrize("passes", ["palettize", "quantize", "cluster"])
def test_a_pass_shrinks_a_packed_file_and_leaves_it_packed(passes):
    weights = Q.QuantDense(256, kernel_quantizer="ste_tern")
    source = convert(chain((128,), Q.QuantDense(64, **BINARY), weights), "fuse_bsign")
    content, _ = verified(source, passes)
    assert count_ops(content)["LceBconv2d"] == 1
    assert len(content) < len(source) / 2


def test_tables_and_sparse_tensors_reach_their_passes():
    table = tf.random.normal((1000, 16))
    lookup = stock(trace(lambda ids: tf.gather(table, ids), tf.TensorSpec([4], tf.int32)))
    assert len(verified(lookup, "cast_tables")[0]) < 0.55 * len(lookup)
    sparse = stock(trace(lambda x: 2 * tf.sparse.to_dense(tf.sparse.from_dense(x)), (4, 8)))
    assert count_ops(verified(sparse)[0]) == {"MUL": 1}


def test_the_command_never_writes_over_its_input(cli, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(source := stock(small_cnn(), 1))
    code, _, errors = cli(path, "-o", path)
    assert (code, "also an input" in errors) == (1, True)
    code, printed, _ = cli(path)
    assert (code, "Verified" in printed, path.read_bytes()) == (0, True, source)
    assert (tmp_path / "m.small.tflite").stat().st_size < len(source) / 5


@pytest.mark.parametrize(
    ("name", "content", "recipe"),
    [
        ("a.pt", b"anything", "torch.onnx.export"),
        ("a.bin", b"PK\x03\x04" + bytes(26) + b"archive/data.pkl", "torch.onnx.export"),
        ("a.ckpt", b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "torch.onnx.export"),
        ("weights", b'\x10\0\0\0\0\0\0\0{"w":{}}', "torch.onnx.export"),
    ],
)
def test_another_frameworks_file_gets_its_recipe(cli, tmp_path, name, content, recipe):
    (tmp_path / name).write_bytes(content)
    code, _, errors = cli(tmp_path / name)
    assert (code, recipe in errors) == (1, True)


def test_a_fused_lstm_keeps_its_state_between_calls_as_the_source_does(rng):
    model = chain((5, 8), K.LSTM(64), Q.QuantDense(64, **BINARY), batch_size=1)
    source, (x,) = tf.lite.TFLiteConverter.from_keras_model(model).convert(), noise(model, rng, 4)
    content, _ = verified(source)
    assert count_ops(content).keys() >= {"UNIDIRECTIONAL_SEQUENCE_LSTM", "LceBconv2d"}
    np.testing.assert_array_equal(*(Interpreter(file).predict(x) for file in (content, source)))


def test_an_int8_input_takes_real_samples(rng):
    verified(
        in_int8(rng), "quantize", x := rng.normal(size=(4, 12, 12, 3)), representative_dataset=x
    )


@pytest.mark.parametrize(
    ("passes", "stored"),
    [
        ("default", ["float16", "float16"]),
        ("default,quantize", ["int8", "int8"]),
        ("default,cluster:only=*first*", ["4-bit palette", "float16"]),
    ],
)
@pytest.mark.parametrize("has_samples", [False, True])
def test_a_file_in_float16_shrinks_like_one_in_float32(passes, stored, has_samples, rng):
    layers = K.Conv2D(32, 3, activation="relu", name="first"), K.Conv2D(64, 3, name="second")
    model = trained(chain((8, 8, 16), *layers))
    halved = tf.lite.TargetSpec(supported_types=[tf.float16])
    source = stock(model, 1, optimizations=[tf.lite.Optimize.DEFAULT], target_spec=halved)
    data = noise(model, rng, 8)[0] if has_samples else None
    content = convert(source, passes, data=data, max_loss=100)
    assert [x.stored for x in lce_convert.inspect(content).layers if x.bytes > 500] == stored
    assert len(content) <= len(source)


def test_a_file_in_float32_can_be_stored_in_float16():
    source = stock(chain((256,), K.Dense(256)), 1)
    converter = lce_convert.Converter(source)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16]
    assert len(converter.convert()) < 0.51 * len(source)
