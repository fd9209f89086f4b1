import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from networks import (
    BINARY,
    WEIGHTS,
    K,
    Q,
    assert_matches,
    chain,
    convert,
    lce,
    needs_lce,
    noise,
    python,
    small_cnn,
    trained,
)

import lce_convert
from lce_convert import _kernels, flatbuffer

COMMAND = [sys.executable, "-m", "lce_convert"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_cnn().save("model.h5")
    return tmp_path


@pytest.mark.oldest
def test_the_main_job_in_a_pipe(folder):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
    done = subprocess.run(
        [*COMMAND, "model.h5", "--passes", "fuse_bsign,fold_sparse"],
        capture_output=True,
        text=True,
        env=environment,
    )
    assert done.returncode == 0
    assert done.stderr == ""
    assert "fold_sparse  nothing to do" in done.stdout
    assert f"Wrote model.tflite: {os.path.getsize('model.tflite'):,} bytes" in done.stdout
    assert all(
        text in done.stdout for text in ("6 x sign recognized", "Larq Compute Engine", "Verified")
    )
    assert_matches(tf.keras.models.load_model("model.h5"), (folder / "model.tflite").read_bytes())


def test_progress_on_a_terminal(folder):
    terminal, child = pty.openpty()
    subprocess.run(
        [*COMMAND, "model.h5"],
        stdout=subprocess.DEVNULL,
        stderr=child,
        check=True,
        env={**os.environ, "TERM": "xterm"},
    )
    assert b"verifying..." in os.read(terminal, 65536)


def test_the_other_commands_need_no_tensorflow(folder, rng):
    (folder / "model.tflite").write_bytes(lce_convert.convert("model.h5"))
    np.save("x.npy", rng.normal(size=(2, 12, 12, 3)))
    code = """
import contextlib, sys
from lce_convert.cli import main
for command in ("--help", "--version"):
    with contextlib.suppress(SystemExit):
        main([command])
commands = "inspect model.tflite", "run model.tflite x.npy", "benchmark model.tflite --runs 1"
for command in (*commands, "passes"):
    assert main(command.split()) == 0
print("tensorflow" in sys.modules)
"""
    out = python(code)
    assert out.endswith("False\n")
    assert f"lce-convert {lce_convert.__version__}" in out


def test_the_report_adds_up_and_advises(tmp_path, cli):
    layers = (
        Q.QuantDense(512, name="first", **WEIGHTS),
        K.BatchNormalization(),
        Q.QuantDense(64, name="second", **BINARY),
        K.Dense(64, name="last"),
    )
    trained(chain((1024,), *layers)).save(tmp_path / "m.h5")
    code, out, _ = cli(tmp_path / "m.h5", "--json", tmp_path / "r.json", "--passes", "fuse_bsign")
    report = json.loads((tmp_path / "r.json").read_text())
    rows = {row["name"]: row for row in report["layers"]}
    assert (code, report["format_version"]) == (0, 6)
    assert (
        sum(row["bytes"] for row in rows.values()) + report["overhead"]
        == (tmp_path / "m.tflite").stat().st_size
    )
    assert report["overhead"] < 2048
    assert (rows["first"]["ideal_bytes"], rows["second"]["stored"]) == (
        512 * 1024 // 8 + 2048,
        "1 bit",
    )
    assert "input is not binarized; `palettize` would save 2.0 MB" in out
    assert "`quantize` would save" in rows["last"]["advice"]
    saved = report["size"] - len(lce_convert.convert(tmp_path / "m.h5"))
    assert saved == pytest.approx(2.03e6, rel=0.005)
    assert (
        json.loads(lce_convert.Report.from_json((tmp_path / "r.json").read_text()).to_json())
        == report
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format_version": 99}', "Upgrade"), ("{", "not a whole"), ("[]", "not a whole")],
)
def test_a_report_that_cannot_be_read(text, message):
    with pytest.raises(lce_convert.ModelError, match=message):
        lce_convert.Report.from_json(text)


def test_explain_and_strict(folder, cli):
    assert (
        "its sign is not fused"
        in cli("model.h5", "--passes", "fold_sparse", "--explain")[1].partition("declined by")[2]
    )
    os.remove("model.tflite")
    code, _, err = cli("model.h5", "--passes", "fold_sparse", "--strict")
    assert (code, os.listdir()) == (1, ["model.h5"])
    assert "'middle' stayed float" in err


def test_dumps(folder, cli):
    assert cli("model.h5", "--dump-dir", "steps", "--no-verify")[0] == 0
    names = sorted(os.listdir("steps"))
    assert names[:3] == ["00_freeze.pb", "01_fuse_bsign.pb", "02_fold_sparse.pb"]
    assert {"keep_packed.pb", "mlir.tflite"} < {name[3:] for name in names}
    assert (folder / "steps" / names[-1]).read_bytes() == (folder / "model.tflite").read_bytes()
    nodes = tf.compat.v1.GraphDef.FromString((folder / "steps/01_fuse_bsign.pb").read_bytes()).node
    assert sum(node.op == "Bsign" for node in nodes) == 6


def test_a_lossy_pass_against_a_tolerance(folder, cli, rng):
    np.savez("data.npz", rng.normal(size=(8, 12, 12, 3)))
    flags = "model.h5", "--passes", "default,cluster:clusters=2:min_size=1", "--data", "data.npz"
    code, _, err = cli(*flags, "--tolerance", "0.01")
    assert (code, os.path.exists("model.tflite")) == (1, False)
    assert all(text in err for text in ("top-1 agreement", "'cluster'"))
    code, out, err = cli(*flags, "--max-loss", "100")
    assert code == 0
    assert "8 calls on your samples" in out
    assert "top-1 agreement" in out
    assert "Lossy steps moved an output" in err


def test_a_tolerance_needs_verification(folder, cli):
    code, _, err = cli("model.h5", "--tolerance", "0.01", "--no-verify")
    assert code != 0
    assert "--tolerance is for verification" in err
    assert not os.path.exists("model.tflite")


@needs_lce
def test_inspect_explains_a_file_of_lce(folder, cli):
    (folder / "lce.tflite").write_bytes(
        lce.convert_keras_model(tf.keras.models.load_model("model.h5"))
    )
    code, out, _ = cli("inspect", "lce.tflite")
    assert code == 0
    assert "binary, but not packed" in next(
        line for line in out.splitlines() if line.startswith("head")
    )
    assert {"stem", "middle", "deep", "head"} <= {
        layer.name for layer in lce_convert.inspect("lce.tflite").layers
    }


def test_run_and_benchmark(folder, cli, rng):
    model = tf.keras.models.load_model("model.h5")
    (folder / "m.tflite").write_bytes(lce_convert.convert(model))
    (x,) = noise(model, rng, 3)
    np.savez("x.npz", **{model.input_names[0]: x})
    for name in ("y.npy", "y.npz"):
        assert cli("run", "m.tflite", "x.npz", "-o", name)[0] == 0
    np.testing.assert_array_equal(np.load("y.npy"), model(x))
    np.testing.assert_array_equal(np.load("y.npz")["head"], model(x))
    kernels = {*_kernels.instruction_sets(), *(("default", "indirect") if lce else ())}
    lines = cli("benchmark", "m.tflite", "--runs", "1")[1].splitlines()
    assert len({tuple(line.split()[1:4]) for line in lines[1:-1]}) == 4 * len(kernels)
    assert {line.split()[1] for line in lines[1:-1]} == kernels
    assert os.uname().machine in lines[-1]
    profile = cli("benchmark", "m.tflite", "--runs", "2", "--profile")[1].partition("\nlayer ")[2]
    rows = [line.split()[0] for line in profile.splitlines() if "LceBconv2d" in line]
    assert rows == ["middle", "deep", "head"]


def test_names_from_a_file_stay_plain_text(tmp_path, cli):
    model = flatbuffer.read(convert(small_cnn()))
    for tensor in model.subgraphs[0].tensors():
        tensor.name = "\x1b[2J\n\u202eevil"
    (tmp_path / "m.tflite").write_bytes(flatbuffer.write(model))
    out = cli("inspect", tmp_path / "m.tflite")[1]
    assert r"\x1b[2J\n\u202eevil" in out
    assert "\x1b" not in out
