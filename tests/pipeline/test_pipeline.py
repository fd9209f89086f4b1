"""Every stage is named, checked and blamed alike, and a plugin can do what a built-in pass can."""

from dataclasses import dataclass
from typing import Literal

import pytest
import tensorflow as tf
from networks import K, chain, convert, noise, python, residual_cnn, small_cnn
from tools import ROOT

import lce_convert
from lce_convert import flatbuffer
from lce_convert.graph import Pass
from lce_convert.pipeline import pass_list, plugins
from lce_convert.targets.lce.moving_tensors import MovingInputs
from lce_convert.targets.lowering import outputs, packing
from lce_convert.targets.lowering.nodes import with_layer


def test_a_copy_of_quantize_does_what_quantize_does(tmp_path, rng):
    source = (ROOT / "passes/quantize.py").read_text().replace('"quantize"', '"mine"')
    (tmp_path / "mine.py").write_text(source)
    (x,) = noise(model := residual_cnn(), rng, 8)
    mine = convert(model, "default,mine", data=x, imports=tmp_path / "mine.py", verify=False)
    assert mine == convert(model, "default,quantize", data=x)


@dataclass(frozen=True)
class Choosy(Pass):
    name = "choosy"
    bits: Literal[2, 4] = 2
    flag: Literal["a", "b"] | None = None


def test_a_literal_option_gets_its_own_type(monkeypatch):
    monkeypatch.setattr(plugins, "find", lambda *_: Choosy)
    assert pass_list.resolve("choosy:bits=4:flag=b") == [Choosy(4, "b")]
    with pytest.raises(lce_convert.UsageError, match=r"'banana'\. Choose from: 2, 4"):
        pass_list.resolve("choosy:bits=banana")


def test_every_run_comes_before_any_finish():
    calls = []

    @dataclass
    class Noting(Pass):
        name: str

        def run(self, graph, log):
            calls.append(f"run {self.name}")

        def finish(self, model, log):
            calls.append(f"finish {self.name}")

    convert(chain((2,), K.Dense(2)), [Noting("a"), Noting("b")])
    assert calls == ["run a", "run b", "finish a", "finish b"]


@pytest.mark.parametrize(
    ("stage", "broken", "message"),
    [
        ((packing, "quantize"), lambda *_: 1 / 0, "stage 'pack_inputs' failed.*ZeroDivision"),
        (
            (MovingInputs, "finish"),
            lambda self, model, log: model.subgraphs[0].operators.pop(0),
            "stage 'moving_inputs' left a broken file",
        ),
    ],
)
def test_a_stage_of_ours_is_named_when_it_fails(monkeypatch, stage, broken, message):
    monkeypatch.setattr(*stage, broken)
    with pytest.raises(lce_convert.ConversionError, match=message):
        convert(small_cnn())


@pytest.mark.parametrize(
    ("stage", "wrong", "message"),
    [
        (
            (outputs, "with_layer"),
            lambda graph, y, **_: with_layer(graph, y),
            "stage 'fuse_outputs'",
        ),
        ((packing, "quantize"), None, "lowering for the 'target lce'"),
    ],
)
def test_a_fault_in_lowering_is_not_blamed_on_a_pass(monkeypatch, stage, wrong, message):
    right = getattr(*stage)
    negated = lambda graph, x: right(graph, packing.ops.build(graph, "Neg", x))  # noqa: E731
    monkeypatch.setattr(*stage, wrong or negated)
    with pytest.raises(lce_convert.VerificationError, match=message):
        convert(residual_cnn(), verify=True)


@pytest.mark.parametrize("step", ["float16", "int8"])
def test_a_lossy_setting_is_not_blamed_on_tensorflow(step):
    converter = lce_convert.Converter(chain((64,), K.Dense(64)))
    if step == "int8":
        converter.experimental_default_int8_range = (-1, 1)
    else:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    converter.convert()
    with pytest.raises(lce_convert.VerificationError, match=f"in {step} is what changed"):
        converter.verify(tolerance=1e-5)


def test_diagnostics_carry_codes():
    converter = lce_convert.Converter(small_cnn())
    converter.passes = "cast_tables"
    converter.convert()
    found = {(d.code, d.layer, d.cure) for d in converter.report.diagnostics}
    cure = "add fuse_bsign to the passes, or start their list with `default`"
    assert {("idle-pass", "", ""), ("unfused-sign", "head", cure)} < found


@pytest.mark.parametrize(("passes", "version"), [("default", b"1.14.0"), ("quantize", b"2.7.0")])
def test_the_file_names_the_oldest_runtime_for_its_ops(passes, version):
    content = convert(chain((64,), K.Dense(64)), passes)
    assert flatbuffer.read(content).metadata == {"min_runtime_version": version}


def test_conversions_in_threads_agree_and_leave_keras_as_it_was(tmp_path):
    small_cnn().save(tmp_path / "m.h5")
    code = """
import logging, os, sys
os.environ["TF_USE_LEGACY_KERAS"] = "0"
from concurrent.futures import ThreadPoolExecutor
import tensorflow as tf, lce_convert
before = tf.keras.Model
files = set(ThreadPoolExecutor(4).map(lce_convert.convert, sys.argv[1:] * 8))
logger = logging.getLogger("larq.layers_base")
print(len(files), tf.keras.Model is before, logger.disabled, logger.filters)
"""
    assert python(code, tmp_path / "m.h5") == "1 True False []\n"
