import os
import re
import shutil
import subprocess
import sys

import pytest
from networks import K, chain
from tools import ROOT

from lce_convert import flatbuffer

EXAMPLES = ROOT / "examples"


def printed(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def rows(text, pattern):
    """Each line's label, and its numbers."""
    found = re.findall(rf"^(\S+(?: --data)?) +{pattern}$", text, re.MULTILINE)
    return {label: [float(n.replace(",", "")) for n in numbers] for label, *numbers in found}


def test_the_demo_keeps_its_accuracy_in_a_twentieth_of_the_size(tmp_path):
    text = printed(EXAMPLES / "digits.py", tmp_path)
    before, after = rows(text, r"([\d,]+) bytes +test accuracy ([\d.]+)%").values()
    assert after[0] < before[0] / 20
    assert before[1] > 95
    assert abs(after[1] - before[1]) < 0.4


def test_each_way_of_shrinking_shrinks_and_int8_costs_at_most_a_point():
    results = rows(printed(EXAMPLES / "shrink.py"), r"([\d,]+) +\d+ us +([\d.]+)%")
    size, accuracy = results.pop("default")
    assert len(results) == 5
    assert all(smaller < 0.6 * size for smaller, _ in results.values())
    assert results["default,palettize"][1] == accuracy > 95
    assert min(results[f"default,quantize{how}"][1] for how in ("", " --data")) >= accuracy - 1


@pytest.mark.oldest
def test_the_recommender_keeps_its_loss_in_float16():
    results = rows(printed(EXAMPLES / "recommender.py"), r"([\d,]+) +([\d.]+)")
    (size, loss), (halved, later) = results["default"], results["cast_tables:dtype=float16"]
    assert halved < 0.6 * size
    assert later == pytest.approx(loss, rel=0.01)
    assert loss < 0.1


def test_the_plugin_installs_and_runs(tmp_path):
    source, site = shutil.copytree(EXAMPLES / "plugin", tmp_path / "plugin"), tmp_path / "site"
    printed("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source)
    options = {"env": {**os.environ, "PYTHONPATH": str(site)}, "cwd": tmp_path}
    assert "pool_first (lossless)" in printed("-m", "lce_convert", "passes", **options)
    chain((8, 8, 3), K.Conv2D(4, 3, activation="tanh"), K.MaxPool2D()).save(tmp_path / "m.h5")
    text = printed("-m", "lce_convert", "m.h5", "--passes", "default,pool_first", **options)
    assert "Verified" in text
    file = flatbuffer.read((tmp_path / "m.tflite").read_bytes())
    assert [op.code for op in file.operators()] == ["CONV_2D", "MAX_POOL_2D", "TANH"]
