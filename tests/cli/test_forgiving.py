"""Input as people save and type it."""

import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from networks import K, chain, convert, noise

import lce_convert
from lce_convert import Interpreter
from lce_convert.pipeline import pass_list
from lce_convert.testing import trace


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (model := chain((8, 8, 1), K.Conv2D(2, 3), K.Flatten(), K.Dense(3))).save("m.h5")
    Path("m.tflite").write_bytes(lce_convert.convert(model))
    return model


def test_samples_may_lack_the_batch_axis_or_the_one_channel(cli, model, rng):
    (x,) = noise(model, rng, 3)
    for given, count in ((x[0], 1), (x[..., 0], 3), (x[0, ..., 0], 1), ({"x": x, "y": x}, 3)):
        np.testing.assert_allclose(
            Interpreter("m.tflite").predict(given), model(x)[:count], atol=1e-5
        )
    np.save("one.npy", x[0])
    assert "in 1 call on your samples" in cli("m.h5", "--data", "one.npy")[1]


def test_inputs_whose_first_axes_differ_are_one_call(rng):
    def function(nodes, edges):
        return tf.gather(nodes, edges[:, 0]) - tf.gather(nodes, edges[:, 1])

    graph = trace(function, (None, 4), tf.TensorSpec((None, 2), tf.int32))
    data = [rng.normal(size=(20, 4)).astype("f"), rng.integers(0, 20, (80, 2))]
    content = convert(graph, batch_size="dynamic", data=data, verify=True)
    np.testing.assert_allclose(Interpreter(content).predict(data), function(*data))
    with pytest.raises(lce_convert.UsageError, match=r"20 and 80 samples.*--batch-size dynamic"):
        convert(graph, data=data, verify=True)


@pytest.mark.parametrize("given", ["images", "images.zip", "samples.CSV"])
def test_images_and_text_get_lines_that_make_the_array(cli, model, rng, given):
    from PIL import Image

    Path("images/cats").mkdir(parents=True)
    with zipfile.ZipFile("images.zip", "w") as archive:
        for name in ("images/cats/a.png", "images/b.PNG"):
            Image.fromarray(rng.integers(0, 255, (8, 8), np.uint8)).save(name)
            archive.write(name)
    np.savetxt("samples.CSV", rng.random((2, 64)), delimiter=",")
    code, _, errors = cli("m.h5", "--data", given)
    assert code == 2
    exec("\n".join(line[4:] for line in errors.splitlines()[1:]), {})
    assert np.load("samples.npy").size == 2 * 64


def test_a_damaged_archive_is_a_sentence(cli, model, rng):
    np.savez_compressed("x.npz", x=np.round(noise(model, rng, 8)[0]))
    whole = Path("x.npz").read_bytes()
    for place in range(0, len(whole) - 200, 23):
        Path("x.npz").write_bytes(
            whole[:place] + bytes(8 * [255]) + whole[place + 8 :][: place * 9]
        )
        code, _, errors = cli("run", "m.tflite", "x.npz")
        assert code == 0 or (code, "is damaged" in errors) == (2, True), errors


@pytest.mark.parametrize(
    "text",
    [
        "FUSE_BSIGN,Cluster:clusters=4:per_channel",
        "fuse-bsign cluster:Clusters=4:per-channel",
        " FuseBsign , cluster: clusters = 4, per_channel=TRUE ",
        "fuse_bsign cluster clusters=4 per_channel",
    ],
)
def test_pass_names_in_any_case_with_hyphens_or_spaces(text):
    assert pass_list.as_text(pass_list.resolve(text)) == "fuse_bsign,cluster:clusters=4:per_channel"


def test_a_layers_name_keeps_its_space():
    assert pass_list.resolve("cluster:only=my layer quantize")[0].only == "my layer"


def test_passes_as_words_of_their_own_leave_the_model_alone(cli, model):
    for line in ("m.h5 --passes fuse-bsign Palettize", "--passes fuse_bsign palettize m.h5"):
        code, printed, _ = cli(*line.split())
        assert (code, "palettize" in printed, "fold_sparse" in printed) == (0, True, False)


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ("--input-shape 2,8,8,1", (2, 8, 8, 1)),
        ("--input-shape -1,8,6,1", (1, 8, 6, 1)),
        ("--input-shape image=-1,8,8,1 --batch-size 3", (3, 8, 8, 1)),
        ("--input-shape 2,8,8,1 --batch-size 2", (2, 8, 8, 1)),
        ("--input-shape 2,8,8,1 --batch-size 3", "--batch-size is 3"),
        ("--input-shape 2,8,8,1 --batch-size dynamic", "--batch-size is dynamic"),
    ],
)
def test_shapes(cli, tmp_path, flags, wanted):
    chain((None, None, 1), K.Conv2D(2, 3), name="image").save(tmp_path / "m.h5")
    code, _, errors = cli(tmp_path / "m.h5", *flags.split())
    if isinstance(wanted, str):
        assert (code, wanted in errors) == (2, True)
    else:
        assert Interpreter(tmp_path / "m.tflite").input_shapes == [wanted]


def test_a_shape_without_a_name_is_ambiguous_for_two_inputs():
    with pytest.raises(lce_convert.UsageError, match="inputs are a, b"):
        convert(trace(lambda a, b: a + b, (None,), (None,)), input_shapes={"": (2,)})


def test_an_output_folder_gets_the_usual_name(cli, model):
    for given in ("new/", "new"):
        assert cli("m.h5", "-o", given, "--no-verify")[0] == 0
        Path("new/m.tflite").unlink()


def test_run_writes_the_format_that_the_suffix_names(cli, model, rng):
    np.save("x.npy", x := noise(model, rng, 2)[0])
    readers = {
        "y.csv": lambda path: np.loadtxt(path, delimiter=",", dtype="f"),
        "y.txt": lambda path: np.loadtxt(path, dtype="f"),
        "y.json": lambda path: next(iter(json.loads(Path(path).read_text()).values())),
    }
    for path, read in readers.items():
        assert cli("run", "m.tflite", "x.npy", "-o", path)[0] == 0
        np.testing.assert_array_equal(read(path), Interpreter("m.tflite").predict(x))


class Doubling(K.Layer):
    def call(self, x):
        return 2 * x


def test_a_functional_model_with_an_unknown_layer_asks_for_import(cli, tmp_path):
    x = K.Input((4,))
    tf.keras.Model(x, Doubling()(x)).save(tmp_path / "m.h5")
    code, _, errors = cli(tmp_path / "m.h5")
    assert (code, "'Doubling'" in errors, "--import" in errors) == (1, True, True)


def test_a_layer_that_keeps_an_object_in_its_config_loads(cli, tmp_path):
    import qkeras

    x = K.Input((4,))
    tf.keras.Model(x, qkeras.QActivation(qkeras.quantized_relu(4))(x)).save(tmp_path / "m.h5")
    code, printed, errors = cli(tmp_path / "m.h5", "--import", "qkeras")
    assert (code, "Verified" in printed) == (0, True), errors


def test_a_saved_model_in_a_folder_whose_name_is_a_pattern(cli, model):
    model.save("saved")
    Path("saved").rename("model [1]")
    assert cli("model [1]")[0] == 0
    assert Path("model [1].tflite").exists()


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 8], lambda b: b[::-1]])
def test_damaged_variables_have_a_cause(cli, model, name, damage):
    model.save("saved")
    (path := Path("saved/variables", name)).write_bytes(damage(path.read_bytes()))
    code, _, errors = cli("saved")
    assert (code, "variables are truncated or damaged" in errors) == (1, True), errors


def test_a_temporary_file_that_cannot_be_written_names_its_folder(cli, model, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(Path("gone").absolute()))
        code, _, errors = cli("m.h5")
    assert (code, "gone" in errors, "TMPDIR" in errors) == (1, True, True)


@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (["-o", "net.c"], "--format c"),
        (["net.tflite"], "needs -o"),
        (["--format", "c", "-o", "m.tflite"], "another folder"),
    ],
)
def test_an_output_that_was_meant_otherwise_is_not_written(cli, model, flags, cure):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, _, errors = cli("m.h5", *flags)
    assert code
    assert cure in errors
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_pass_that_calibrated_is_not_called_idle(cli, model, rng):
    np.save("x.npy", noise(model, rng, 4)[0])
    _, printed, _ = cli("m.h5", "--passes", "quantize", "--data", "x.npy")
    assert "nothing to do" not in printed
    assert "calibration" in printed
