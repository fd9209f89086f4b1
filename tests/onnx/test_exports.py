"""What PyTorch and Brevitas export, against the outputs that PyTorch gave."""

import numpy as np
import onnx
import pytest
from networks import convert
from tools import ROOT

import lce_convert
from lce_convert.testing import count_ops

pytestmark = pytest.mark.oldest
EXPORTS = ROOT / "tests/exports"


def converted(name, **options):
    converter = lce_convert.Converter(EXPORTS / f"{name}.onnx")
    saved = dict(np.load(EXPORTS / f"{name.partition('.')[0]}.npz"))
    vars(converter).update(options, representative_dataset=saved["x"], expect=saved["y"])
    content = converter.convert()
    assert converter.report.verification.expected.agreement >= 7 / 8
    return content, converter.report


@pytest.mark.parametrize("batch_size", [None, "dynamic"])
@pytest.mark.parametrize("exporter", ["old", "new"])
def test_either_exporter_of_pytorch(exporter, batch_size):
    content, report = converted(f"torch.{exporter}", batch_size=batch_size, target="delegate")
    ops, rows = count_ops(content), {layer.name: layer for layer in report.layers}
    assert (ops["LceBconv2d"], ops["GELU"], ops["LEAKY_RELU"]) == (3, 1, 2)
    assert ops["TRANSPOSE"] <= 2  # of the input, and within the attention
    assert {"stem", "blocks.0.conv", "blocks.1.conv", "blocks.1.gate", "head"} <= rows.keys()
    assert ["doubles its work" in rows[f"blocks.{i}.conv"].advice for i in (0, 1)] == [False, True]
    interpreter = lce_convert.Interpreter(content)
    assert (interpreter.input_names, interpreter.output_names) == (["image"], ["scores"])
    assert "Verified against the ONNX file" in str(report)


@pytest.mark.parametrize("form", ["qonnx", "qcdq"])
def test_brevitas_runs_on_integers_from_end_to_end(form):
    content, report = converted(f"brevitas.{form}", target="delegate", strict=True)
    rows = [(x.name, x.computed.partition(" bits")[0]) for x in report.layers if x.bytes > 100]
    assert rows == [("1", "8 x 4"), ("5", "4 x 3"), ("9", "4 x 2")]
    assert count_ops(content).keys() <= {
        "TRANSPOSE",
        "LceEncode",
        "LceIntegerConv2d",
        "MAX_POOL_2D",
        "RESHAPE",
    }


@pytest.mark.parametrize(
    "options", [{}, {"target": "litert"}, {"target": "builtin"}, {"format": "c"}]
)
def test_every_target_and_format(options):
    assert converted("brevitas.qonnx", **options)[1].verification.error < 1e-3


def test_lossy_passes_and_a_budget():
    model = onnx.load(EXPORTS / "torch.old.onnx")
    x, size = np.load(EXPORTS / "torch.npz")["x"], len(convert(model, target="builtin"))
    for options in ({"passes": "default,quantize", "data": x}, {"max_size": size * 2 // 3}):
        assert len(convert(model, target="builtin", max_loss=100, **options)) < size


def test_the_command_holds_an_export_against_saved_outputs(cli, tmp_path):
    saved = np.load(EXPORTS / "brevitas.npz")
    np.save(tmp_path / "x.npy", saved["x"])
    given = (
        EXPORTS / "brevitas.qcdq.onnx",
        "-o",
        tmp_path / "m.tflite",
        "--data",
        tmp_path / "x.npy",
        "--expect",
        tmp_path / "y.npy",
    )
    for y, words in (
        (
            saved["y"][::-1],
            "Only 0% of the samples give your saved outputs, already in the ONNX file",
        ),
        (saved["y"][:3], "Save one output for each sample"),
    ):
        np.save(tmp_path / "y.npy", y)
        code, _, error = cli(*given)
        assert code
        assert words in " ".join(error.split())
        assert not (tmp_path / "m.tflite").exists()
    np.save(tmp_path / "y.npy", saved["y"])
    code, out, _ = cli(*given)
    assert (code, "Your saved outputs: of 8 samples, 100.0% agree" in out) == (0, True)
