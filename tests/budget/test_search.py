import re
import shlex

import numpy as np
import pytest
import tensorflow as tf
from networks import BINARY, K, Q, chain, noise

import lce_convert
from lce_convert import Converter, flatbuffer
from lce_convert.bridge import mlir
from lce_convert.budget.scorer import Scorer
from lce_convert.common.text import byte_count
from lce_convert.flatbuffer.decoders import palette_layers


def lopsided():
    """The output hardly depends on `idle`, which is as large as `vital`."""
    x = K.Input((64,))
    y = K.Dense(128, name="vital")(x) + 1e-3 * K.Dense(128, name="idle")(x)
    return tf.keras.Model(x, y)


def fitted(model, limit, data=None, verify=True, **settings):
    converter = Converter(model)
    converter.max_loss = 100
    converter.max_size, converter.representative_dataset = limit, data
    vars(converter).update(settings)
    content = converter.convert(verify=verify)
    assert len(content) <= byte_count(limit)
    return content, converter.report


def test_nothing_is_lost_if_nothing_need_be():
    model = chain(
        (256,), Q.QuantDense(64, **BINARY), Q.QuantDense(512, kernel_quantizer="ste_tern")
    )
    for target, limit, added in (
        ("lce", "20KB", ""),
        ("litert", "60KB", ""),
        ("litert", "20KB", ",palettize"),
    ):
        _, report = fitted(model, limit, target=target)
        assert (report.budget.passes, report.losses, report.warnings) == ("default" + added, [], [])


def test_the_layer_that_matters_least_gives_most(rng):
    (x,) = noise(model := lopsided(), rng, 64)
    content, report = fitted(model, 15_000, x)
    assert {x.name: x.stored for x in report.layers if x.bytes > 500}["vital"] == "int8"
    single = lce_convert.convert(model, "default,cluster")
    errors = [
        np.abs(lce_convert.Interpreter(f).predict(x) - model(x)).mean() for f in (content, single)
    ]
    assert len(single) <= 15_000
    assert errors[0] < errors[1] / 5


@pytest.mark.parametrize(("harm_of_int8", "is_int8"), [(1.2, True), (1.6, False)])
def test_a_palette_must_clearly_beat_int8_which_is_faster(monkeypatch, harm_of_int8, is_int8):
    def distortion(self, content):
        return 1.0 if palette_layers(flatbuffer.read(content)) else harm_of_int8

    monkeypatch.setattr(Scorer, "distortion", distortion)
    _, report = fitted(chain((256,), K.Dense(64)), "24KB", verify=False)
    assert (report.layers[0].stored == "int8") == is_int8


def test_layers_of_under_a_thousand_weights_shrink_too():
    model = chain((30,), *(K.Dense(30, "tanh") for _ in range(4)))
    limit = len(lce_convert.convert(model, "default,quantize")) - 6000
    content, report = fitted(model, limit)
    assert content == lce_convert.convert(model, report.budget.passes)


def test_the_model_is_converted_twice_however_many_candidates_there_are(monkeypatch):
    calls, convert = [], mlir.convert
    monkeypatch.setattr(mlir, "convert", lambda *given: calls.append(1) or convert(*given))
    _, report = fitted(lopsided(), "12KB", verify=False)
    assert len(calls) == 2
    assert [d.code for d in report.diagnostics if d.pass_name == "max_size"] == ["seeded-search"]


@pytest.mark.parametrize(("limit", "stored"), [("140KB", "float16"), ("80KB", "int8")])
def test_a_table_is_cast(limit, stored):
    model = chain((4,), K.Embedding(2000, 32, name="table"), K.Flatten(), dtype="int32")
    assert fitted(model, limit)[1].layers[0].stored == stored


@pytest.mark.parametrize("target", ["lce", "builtin"])
def test_the_printed_passes_make_the_same_file(cli, rng, tmp_path, monkeypatch, target):
    monkeypatch.chdir(tmp_path)
    (model := lopsided()).save("m.h5")
    (x,) = noise(model, rng, 64)
    np.savez("test.npz", x_test=x, y_test=model(x).numpy().argmax(1))
    common = "m.h5", "--data", "test.npz", "--target", target
    code, printed, _ = cli(*common, "--max-size", "15 kB", "-o", "a.tflite")
    assert code == 0
    assert "Its latency" in printed
    assert "The search used 32 of those samples. On the other 32" in printed
    assert (
        cli(*common, *shlex.split(re.search("--passes .*", printed)[0]), "-o", "b.tflite")[0] == 0
    )
    assert (tmp_path / "a.tflite").read_bytes() == (tmp_path / "b.tflite").read_bytes()


def test_if_nothing_fits_nothing_is_written_and_the_smallest_size_does_fit(cli, tmp_path):
    lopsided().save(tmp_path / "m.h5")
    code, _, errors = cli(tmp_path / "m.h5", "--max-size", "1000")
    assert code == 1
    assert "give --data, without which no weight gets fewer than 8 bits" in errors
    code, _, errors = cli(tmp_path / "m.h5", "--max-size", "1000", "--max-loss", "100")
    assert (code, [path.name for path in tmp_path.iterdir()]) == (1, ["m.h5"])
    assert "in vital (1-bit palette)" in errors
    smallest = re.search(r"within reach has ([\d,]+) bytes", errors)[1]
    assert cli(tmp_path / "m.h5", "--max-size", smallest, "--max-loss", "100")[0] == 0


def test_sizes_as_people_write_them():
    texts = "32000", "32KB", "32 kb", "32k", "32,000 bytes", "0.032MB", "31.25KiB", 32000
    assert {byte_count(text) for text in texts} == {32000}
    for text in ("", "KB", "-1", "0", "1,5MB", "32 apples"):
        with pytest.raises(ValueError, match=f"^{text}$"):
            byte_count(text)
