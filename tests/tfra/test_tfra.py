"""Exports by real TFRA, from the TensorFlow 2.16 environment, converted here without it."""

import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from networks import error

import lce_convert
from lce_convert.bridge.protos import all_nodes, read_saved_model

pytestmark = pytest.mark.xdist_group("tfra")
TESTS = Path(__file__).parent.parent
OLD_PYTHON = TESTS.parent / ".venv-tf216/bin/python"
KINDS = """training inference keras_shards bp_v2 files file_shards int32_keys variable shards exists
string_keys tf1 not_unique field_wise field_wise_mean""".split()  # noqa: SIM905


def with_tfra(*arguments):
    if sys.version_info >= (3, 12) or not (OLD_PYTHON.exists() or os.environ.get("CI")):
        pytest.skip("TFRA needs the environment of `make test-oldest`, on Python 3.10 or 3.11")
    done = subprocess.run(
        [OLD_PYTHON, TESTS / "tfra_exports.py", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    assert importlib.util.find_spec("tensorflow_recommenders_addons") is None
    folder = tmp_path_factory.mktemp("tfra")
    with_tfra("make", folder)
    return folder


def digest(folder):
    return {
        path: hashlib.sha256(path.read_bytes()).digest()
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.mark.parametrize("kind", KINDS)
def test_a_builtin_file_that_answers_as_tfra_does(exports, kind):
    served = np.load(exports / f"{kind}.npz")
    content = lce_convert.convert(exports / kind, batch_size=4, verify=True)
    assert lce_convert.inspect(content).runtime.startswith(("LiteRT;", "LiteRT,"))
    assert error(lce_convert.Interpreter(content).predict(served["ids"]), served["out"]) < 1e-5
    assert len(content) < 30_000 or kind == "exists"  # so without the optimizer's two tables


def test_a_random_default_becomes_zeros_with_a_warning(exports):
    served = np.load(exports / "random_default.npz")
    with pytest.warns(lce_convert.ConversionWarning, match="random row"):
        content = lce_convert.convert(exports / "random_default", verify=True)
    interpreter = lce_convert.Interpreter(content)
    assert error(interpreter.predict(served["ids"])[:3], served["out"][:3]) < 1e-5
    np.testing.assert_array_equal(*interpreter.predict(np.array([[1, 2, 3], [4, 5, 6]])))


@pytest.mark.parametrize("kind", ["keras_shards", "string_keys"])
def test_cast_tables_applies(exports, kind):
    plain, cast = (
        lce_convert.convert(exports / kind, passes, batch_size="dynamic", tolerance=2e-3)
        for passes in ("default", "cast_tables")
    )
    assert len(plain) - len(cast) > 9000


def test_float16_saved_models_are_served_by_tfra(exports, tmp_path, cli):
    kinds, before = [kind for kind in KINDS if kind != "int32_keys"], digest(exports)
    for kind in kinds:
        assert (
            cli(
                exports / kind,
                "--passes",
                "cast_tables",
                "--format",
                "saved_model",
                "-o",
                tmp_path / kind,
            )[0]
            == 0
        )
    assert digest(exports) == before
    with_tfra("serve", *(tmp_path / kind for kind in kinds))
    for kind in kinds:
        want = np.load(exports / f"{kind}.npz")["out"]
        assert 0 < error(np.load(tmp_path / f"{kind}.npz")["out"], want) < 2e-3, kind
        if kind != "tf1":  # and through tf.saved_model.load
            assert (
                error(np.load(tmp_path / f"{kind}.npy"), np.load(exports / f"{kind}.npy")) < 2e-3
            ), kind
        sizes = [
            sum(p.stat().st_size for p in (root / kind / "variables").rglob("*"))
            for root in (exports, tmp_path)
        ]
        assert sizes[0] - sizes[1] > 9000, kind


def test_int32_keys_cannot_be_float16(exports, tmp_path, cli):
    code, _, err = cli(
        exports / "int32_keys",
        "--passes",
        "cast_tables",
        "--format",
        "saved_model",
        "-o",
        tmp_path / "out",
    )
    assert (code, os.listdir(tmp_path)) == (1, [])
    assert "int32 keys" in err


def test_a_redis_table_is_refused_by_name(exports, tmp_path):
    folder = shutil.copytree(exports / "variable", tmp_path / "redis")
    proto = read_saved_model(folder)
    for node in all_nodes(proto.meta_graphs[0].graph_def):
        node.op = node.op.replace("CuckooHashTable", "RedisTable")
    (folder / "saved_model.pb").write_bytes(proto.SerializeToString())
    with pytest.raises(lce_convert.ModelError, match=r"'variable_mht_1of1' is a TFRA>RedisTable"):
        lce_convert.convert(folder)


def test_missing_table_files_are_refused(exports, tmp_path):
    folder = shutil.copytree(exports / "files", tmp_path / "files")
    shutil.rmtree(folder / "variables/TFRADynamicEmbedding")
    with pytest.raises(lce_convert.ModelError, match="missing"):
        lce_convert.convert(folder)


def test_a_default_row_beyond_float16_is_refused(exports, tmp_path, cli):
    flags = "--passes", "cast_tables", "--format", "saved_model", "-o", tmp_path / "half"
    status, _, errors = cli(exports / "huge_default", *flags)
    assert (status, list(tmp_path.iterdir())) == (1, [])
    assert "default row" in errors


def test_a_table_that_underflows_float16_warns(exports, tmp_path, cli):
    flags = "--passes", "cast_tables", "--format", "saved_model", "-o", tmp_path / "half"
    status, _, errors = cli(exports / "tiny_rows", *flags)
    assert status == 0
    assert "underflows float16" in errors


def test_a_flag_that_a_saved_model_cannot_honour_warns(exports, tmp_path, cli):
    flags = "--passes", "cast_tables", "--format", "saved_model", "-o", tmp_path / "half"
    idle = "--tolerance=0.1", "--strict", "--data", "x.npy", "--target", "builtin"
    status, _, errors = cli(exports / "variable", *flags, *idle)
    assert status == 0
    assert re.findall(r"(\S+) has no effect", errors) == [
        "--data",
        "--strict",
        "--target",
        "--tolerance",
    ]
