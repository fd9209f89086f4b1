"""What earlier releases wrote still opens. Add files for a new format; never change these."""

import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from binary_ops import is_decoded_by_ops
from tools import ROOT

import lce_convert

STORED = sorted(ROOT.glob("tests/stored/*.tflite"))
pytestmark = pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)


def holds(now, stored):
    """Later versions may add fields."""
    if isinstance(stored, dict):
        return all(holds(now[key], item) for key, item in stored.items())
    if isinstance(stored, list):
        return all(holds(*pair) for pair in zip(now, stored, strict=True))
    return now == stored


def test_a_stored_report_opens_whole(file):
    text = file.with_suffix(".json").read_text()
    report = lce_convert.Report.from_json(text)
    stored, now = json.loads(text), json.loads(report.to_json())
    if stored["format_version"] < 4:  # which said each diagnostic twice
        declines = [(x.pass_name, x.layer, x.reason) for x in report.declines]
        assert declines == [tuple(each.values()) for each in stored.pop("declines")]
        assert report.warnings == stored.pop("warnings")
    assert holds(now, {**stored, "format_version": now["format_version"]})
    assert report.diagnostics
    assert f"{report.size:,}" in str(report)


def test_a_stored_file_is_read_and_runs_as_it_did(file):
    report = lce_convert.Report.from_json(file.with_suffix(".json").read_text())
    sizes = [(layer.name, layer.stored, layer.bytes) for layer in lce_convert.inspect(file).layers]
    assert sizes == [(layer.name, layer.stored, layer.bytes) for layer in report.layers]
    with np.load(file.with_suffix(".npz")) as call:
        outputs = lce_convert.Interpreter(file).predict(call["inputs"])
        np.testing.assert_allclose(outputs, call["outputs"], atol=1e-4)


def test_our_kernels_still_take_over_a_stored_files_palettes(file):
    report = json.loads(file.with_suffix(".json").read_text())
    interpreter = Interpreter(str(file), experimental_delegates=[lce_convert.delegate()])
    assert report["format_version"] < 5 or not is_decoded_by_ops(interpreter)
