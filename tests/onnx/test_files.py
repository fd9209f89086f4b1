"""ONNX files as they come: damaged, with their weights beside them, or beyond what we translate."""

import os

import numpy as np
import onnx
import pytest
from networks import python
from onnx import helper
from onnx_models import Writer

import lce_convert
from lce_convert.testing import count_ops

pytestmark = pytest.mark.oldest


@pytest.fixture
def dense():
    w = Writer(x=(1, 64))
    return w.model(w.Relu(w.MatMul("x", np.arange(64 * 64, dtype="f").reshape(64, 64))))


def saved_apart(model, folder):
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx"


def test_all_that_is_not_handled_is_refused_in_one_message():
    w = Writer(x=(1, 3, 8, 8), half=("float16", (1, 4)))
    y = w.Resize(w.Det("x", name="det"), "", [1.0, 1, 2, 2], antialias=1, name="smooth\x1b[2J")
    y = w.Relu(w.Fancy(y, domain="com.example", name="own"), slope=2, name="odd")
    with pytest.raises(lce_convert.ModelError) as refusal:
        lce_convert.convert(
            w.model(y, w.MaxPool("x", kernel_shape=[2, 2], dilations=[2, 2], name="wide"), "half")
        )
    for part in (
        "an input of float16 ('half')",
        "Det ('det')",
        "Resize with antialias = 1 ('smooth\\x1b[2J')",
        "Fancy of the domain com.example ('own')",
        "Relu with the attribute slope ('odd')",
        "MaxPool with a dilation ('wide')",
    ):
        assert part in str(refusal.value)


def test_a_cut_or_damaged_file_gets_a_short_refusal(dense, tmp_path, rng):
    content, path, refused = dense.SerializeToString(), tmp_path / "m.onnx", 0
    spoilt = [content[:n] for n in (1, 5, 60, len(content) // 2, len(content) - 3)]
    for place in (*range(0, 100, 3), *range(len(content) - 70, len(content), 3)):
        spoilt.append(
            content[:place] + bytes([content[place] ^ 1 << rng.integers(7)]) + content[place + 1 :]
        )
    for number, data in enumerate(spoilt):
        path.write_bytes(data)
        try:
            lce_convert.loading.load(path, lce_convert.loading.LoadOptions())
            assert number >= 5
        except lce_convert.ModelError as error:
            refused += len(str(error)) < 500
    assert refused > len(spoilt) / 2


def test_a_file_is_known_by_its_content(dense, tmp_path, cli):
    onnx.save(dense, tmp_path / "model.bin", format="protobuf")
    assert cli(tmp_path / "model.bin")[0] == 0
    assert (tmp_path / "model.tflite").exists()


def test_weights_beside_the_file_and_behind_the_links_of_a_cache(dense, tmp_path):
    whole = lce_convert.convert(dense, verify=False)
    path = saved_apart(dense, tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(path.with_name(name))
    assert lce_convert.convert(path) == lce_convert.convert(tmp_path / "snapshot/m.onnx") == whole
    with pytest.raises(lce_convert.ModelError, match="Give the path"):
        lce_convert.convert(onnx.load(path, load_external_data=False))
    os.truncate(path.with_name("m.data"), 100)
    with pytest.raises(lce_convert.ModelError, match="truncated"):
        lce_convert.convert(path)


@pytest.mark.parametrize("location", ["../secret", "ABSOLUTE", "link", "sub/../../secret"])
def test_weights_cannot_come_from_outside_the_folder(dense, tmp_path, location):
    path, secret = saved_apart(dense, tmp_path / "model"), tmp_path / "secret"
    path.with_name("m.data").rename(secret)
    path.with_name("link").symlink_to(secret)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.replace("ABSOLUTE", str(secret))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(lce_convert.ModelError, match="outside its folder"):
        lce_convert.convert(path)


def test_more_than_two_gib_of_weights(tmp_path):
    """All its layers read one block of the file, which the model cannot tell."""
    size, count = 4096, 33
    np.random.default_rng(0).standard_normal((size, size), "f").tofile(tmp_path / "m.data")
    w, y = Writer(x=(1, size)), "x"
    for i in range(count):
        weight = onnx.TensorProto(name=f"w{i}", dims=(size, size), data_type=1, data_location=1)
        weight.external_data.add(key="location", value="m.data")
        w.constants.append(weight)
        y = w.MatMul(*(w.BipolarQuant(x, 1.0) for x in (y, weight.name)))
    (tmp_path / "m.onnx").write_bytes(w.model(y).SerializeToString())
    content = lce_convert.convert(tmp_path / "m.onnx", verify=False)
    assert 4 * count * size**2 > 1 << 31
    assert count_ops(content)["LceBconv2d"] == count


def test_local_functions_and_nodes_out_of_order(dense):
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    dense.functions.append(
        helper.make_function("own", "Twice", ["a"], ["b"], body, dense.opset_import)
    )
    dense.opset_import.add(domain="own", version=1)
    dense.graph.node.append(
        helper.make_node("Twice", [dense.graph.output[0].name], ["y"], domain="own")
    )
    dense.graph.output[0].name = "y"
    nodes = list(dense.graph.node)[::-1]
    dense.graph.ClearField("node")
    dense.graph.node.extend(nodes)
    y = lce_convert.Interpreter(lce_convert.convert(dense)).predict(np.eye(64, dtype="f")[1:2])
    np.testing.assert_array_equal(y[0], 2 * np.arange(64, 128))


RUN = """
import sys, numpy as np, pathlib
from lce_convert.loading.onnx import evaluator, network
evaluator.WholeFile(network.read(pathlib.Path(sys.argv[1]))).run({"x": np.ones((1, 64), "f")})
"""


def test_onnxruntime_keeps_no_telemetry(dense, tmp_path):
    """It would store an id of the machine, and the events that it is about to send."""
    onnx.save(dense, tmp_path / "m.onnx")
    (home := tmp_path / "home").mkdir()
    python(RUN, tmp_path / "m.onnx", env={"HOME": str(home), "TMPDIR": str(home)})
    assert not list(home.iterdir())
