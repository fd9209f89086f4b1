import json
import os
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import tensorflow as tf
from networks import BINARY, K, Q, chain, python

import lce_convert
from lce_convert.common import files
from lce_convert.loading import files as model_files


def tiny():
    return chain((4,), K.Dense(2, name="head"), name="x")


def saved(path):
    tiny().save(path)
    return path


def written(content):
    return lambda path: path.write_bytes(content)


def truncated(path):
    path.write_bytes(saved(path).read_bytes()[:2000])


def edited(change):
    def make(path):
        with h5py.File(saved(path), "r+") as file:
            config = json.loads(file.attrs["model_config"])
            change(config["config"]["layers"][-1], file)
            file.attrs["model_config"] = json.dumps(config)

    return make


def zipped(name, content, **options):
    def make(path):
        with zipfile.ZipFile(saved(path), "a", **options) as archive:
            archive.writestr(name, content())

    return make


def with_nan(path):
    model = tiny()
    model.set_weights([np.full((4, 2), np.nan), np.zeros(2)])
    model.save(path)


def damaged(name):
    return lambda path: (saved(path) / name).write_bytes((path / name).read_bytes()[:20])


def function(body):
    def make(path):
        concrete = tf.function(
            lambda x: body(x, str(path.parent / "outside"))
        ).get_concrete_function(tf.TensorSpec([1]))
        tf.saved_model.save(tf.Module(), path, concrete)

    return make


def writes_a_file(x, name):
    tf.io.write_file(name, "x")
    return x


def link_out(layer, file):
    file["model_weights/elsewhere"] = h5py.ExternalLink("other.h5", "/")


def calling(name):
    return lambda layer, _: layer.update(
        class_name="TFOpLambda", config={"name": "op", "function": name}
    )


QUICK = {
    "missing": ("m.h5", lambda path: None, "No such file"),
    "empty": ("m.h5", written(b""), "is empty"),
    "foreign": ("m.h5", written(b"\x89PNG" * 9), "not a Keras file"),
    "lfs": ("m.h5", written(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    "tflite": ("m.h5", written(b"\0\0\0\0TFL3"), "truncated or damaged"),
    "truncated h5": ("m.h5", truncated, "truncated"),
    "truncated keras": ("m.keras", truncated, "truncated"),
    "weights only": ("m.h5", lambda path: tiny().save_weights(path), "no architecture"),
    "folder": ("m", lambda path: path.mkdir(), "without a saved_model.pb"),
    "zip slip": ("m.keras", zipped("../evil", lambda: "x"), "outside its folder"),
    "zip bomb": (
        "m.keras",
        zipped("assets/a", lambda: bytes(80 << 20), compression=zipfile.ZIP_DEFLATED),
        "past the limit",
    ),
    "external link": ("m.h5", edited(link_out), "another file"),
    "op with effects": ("m.h5", edited(calling("io.write_file")), "would call"),
    "vocabulary path": (
        "m.h5",
        edited(lambda layer, _: layer["config"].update(vocabulary="words.txt")),
        "another file",
    ),
}
SLOW = {
    "unknown layer": (
        "m.h5",
        edited(lambda layer, _: layer.update(class_name="Mine")),
        "'Mine'.*--import",
    ),
    "foreign module": (
        "m.h5",
        edited(lambda layer, _: layer.update(class_name="Popen", module="subprocess")),
        "'Popen'.*--import",
    ),
    "nan": ("m.h5", with_nan, "'head' is NaN"),
    "unknown size": (
        "m.h5",
        lambda path: chain((None, 32), Q.QuantConv1D(2, 3, **BINARY)).save(path),
        "--input-shape",
    ),
    "damaged graph": ("m", damaged("saved_model.pb"), "damaged saved_model.pb"),
    "damaged weights": (
        "m",
        damaged("variables/variables.data-00000-of-00001"),
        "Copy the whole folder",
    ),
    "no weights": (
        "m",
        lambda path: (saved(path) / "variables/variables.index").unlink(),
        "no saved value",
    ),
    "writes": ("m", function(writes_a_file), "WriteFile"),
    "reads": ("m", function(lambda x, name: tf.io.read_file(name)), "ReadFile"),
}


@pytest.mark.parametrize("case", [*QUICK, *SLOW])
def test_a_bad_model_gets_one_line_and_a_typed_error(tmp_path, cli, case):
    name, make, message = {**QUICK, **SLOW}[case]
    make(tmp_path / name)
    (tmp_path / "out.tflite").write_text("earlier")
    before = set(tmp_path.iterdir())
    with pytest.raises(lce_convert.ModelError, match=message):
        lce_convert.convert(tmp_path / name)
    code, out, err = cli(tmp_path / name, "-o", tmp_path / "out.tflite")
    assert (code, out, len(err.splitlines())) == (1, "", 1)
    assert set(tmp_path.iterdir()) == before
    assert (tmp_path / "out.tflite").read_text() == "earlier"


def test_what_can_be_seen_without_tensorflow_is_refused_before_it_loads(tmp_path):
    good, commands = str(saved(tmp_path / "good.h5")), []
    for number, (name, make, _) in enumerate(QUICK.values()):
        make(tmp_path / f"{number}{name}")
        commands.append([str(tmp_path / f"{number}{name}")])
    commands += [
        [good, "--passes", "fuse_sign"],
        [good, "--passes", "cluster:k=3"],
        [good, "-o", good],
        [good, "--data", good],
    ]
    code = """
import json, sys
from lce_convert.cli import main
print(all([main(command) for command in json.loads(sys.argv[1])]), "tensorflow" in sys.modules)
"""
    assert python(code, json.dumps(commands)).split() == ["True", "False"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--passes", "fuse_sign"], "Did you mean 'fuse_bsign'"),
        (["--passes", "cluster:cluster=4"], "Did you mean 'clusters'"),
        (["--passes", "cluster:clusters=many"], "a whole number"),
        (["--passes", "cast_tables:dtype=int3"], "Choose from: float16"),
        (["--input-shape", "y=1,4"], "no input 'y'"),
        (["--input-shape", "x=1,5"], "declares ?,4"),
        (["--input-shape", "1,four"], "NAME=1,224,224,3"),
        (["--batch-size", "0"], "from 1"),
        (["--import", "nowhere.py"], "no such file"),
        (["--signature", "other"], "no signature 'other'"),
        (["-o", "m.h5"], "also an input"),
        (["--json", "m.tflite"], "also an input"),
        (["-o", "nowhere/m.tflite"], "does not exist"),
        (["-o", "/proc/m.tflite"], "Cannot write"),
        (["-o", "/dev/null"], "not a regular file"),
    ],
)
def test_a_bad_flag_gets_one_line(tmp_path, monkeypatch, cli, flags, message):
    monkeypatch.chdir(tmp_path)
    code, _, err = cli(saved(tmp_path / "m.h5"), *flags)
    assert (code > 0, len(err.splitlines())) == (True, 1)
    assert message in err
    assert os.listdir() == ["m.h5"]


def test_debug_shows_the_traceback(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "lce_convert", tmp_path / "m.h5", "--debug"],
        capture_output=True,
        text=True,
    )
    assert "Traceback" in done.stderr


def test_ctrl_c_while_writing_leaves_the_earlier_file(tmp_path, monkeypatch, cli):
    def interrupt(_):
        raise KeyboardInterrupt

    saved(tmp_path / "m.h5")
    (tmp_path / "m.tflite").write_text("earlier")
    monkeypatch.setattr(files.os, "fsync", interrupt)
    assert cli(tmp_path / "m.h5")[0] == 130
    assert sorted(os.listdir(tmp_path)) == ["m.h5", "m.tflite"]
    assert (tmp_path / "m.tflite").read_text() == "earlier"


def test_a_file_that_declares_too_much_is_refused(tmp_path):
    with h5py.File(saved(tmp_path / "m.h5"), "r+") as file:
        file.create_dataset("huge", (model_files.LARGEST_UNPACKED,), "f", chunks=True)
    with pytest.raises(lce_convert.ModelError, match="16 GiB"):
        lce_convert.convert(tmp_path / "m.h5")


def test_weights_past_2_gib_are_refused():
    def model(x):
        return x @ tf.constant(1.0, shape=(32768, 16384))

    with pytest.raises(lce_convert.ConversionError, match="2 GiB"):
        lce_convert.convert(tf.function(model).get_concrete_function(tf.TensorSpec((1, 32768))))


def test_an_asset_that_links_outside_is_refused(tmp_path):
    (tmp_path / "words.txt").write_text("cat\n")
    chain((1,), K.StringLookup(vocabulary=str(tmp_path / "words.txt")), dtype="string").save(
        tmp_path / "m"
    )
    (tmp_path / "m/assets/words.txt").unlink()
    (tmp_path / "m/assets/words.txt").symlink_to(tmp_path / "words.txt")
    with pytest.raises(lce_convert.ModelError, match="outside the SavedModel"):
        lce_convert.convert(tmp_path / "m")


def test_a_file_on_which_hdf5_would_hang_is_refused(tmp_path, cli):
    content = bytearray(saved(tmp_path / "m.h5").read_bytes())
    heap = content.index(b"GCOL") + 16
    content[heap : heap + 512] = bytes(512)
    (tmp_path / "m.h5").write_bytes(content)
    code, _, err = cli(tmp_path / "m.h5")
    assert (code, "truncated or damaged" in err) == (1, True)


@pytest.mark.parametrize("name", ["other.keras", "other.h5"])
def test_no_source_model_is_replaced(tmp_path, cli, name):
    before = saved(tmp_path / name).read_bytes()
    code, _, err = cli(saved(tmp_path / "m.h5"), "-o", tmp_path / name)
    assert (code, "is a saved model" in err) == (1, True)
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("kind", ["ragged", "sparse"])
def test_a_ragged_or_sparse_input_is_refused(tmp_path, kind):
    if kind == "ragged":
        layers = K.Embedding(9, 4), K.GlobalAvgPool1D()
        model = chain((None,), *layers, ragged=True, dtype="int32")
    else:
        model = chain((8,), K.Dense(2), sparse=True)
    model.save(tmp_path / "m")
    with pytest.raises(lce_convert.ModelError, match="ragged or sparse input"):
        lce_convert.convert(tmp_path / "m")
