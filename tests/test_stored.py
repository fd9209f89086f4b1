"""What earlier releases wrote still opens. Add files for a new format; never change these."""

import json
from pathlib import Path

import numpy as np
import pytest

import lce_convert

STORED = sorted(Path(__file__).with_name("stored").glob("*.tflite"))
pytestmark = pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)


def test_a_stored_report_opens_whole(file):
    text = file.with_suffix(".json").read_text()
    report = lce_convert.Report.from_json(text)
    assert json.loads(report.to_json()) == json.loads(text)
    assert f"{report.size:,}" in str(report)


def test_a_stored_file_is_read_and_runs_as_it_did(file):
    report = lce_convert.Report.from_json(file.with_suffix(".json").read_text())
    sizes = [(layer.name, layer.bytes) for layer in lce_convert.inspect(file).layers]
    assert sizes == [(layer.name, layer.bytes) for layer in report.layers]
    with np.load(file.with_suffix(".npz")) as call:
        outputs = lce_convert.Interpreter(file).predict(call["inputs"])
        np.testing.assert_allclose(outputs, call["outputs"], atol=1e-4)
