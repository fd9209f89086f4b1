"""A trained ResNet-18 and a trained MiniLM, against what onnxruntime's quantizers make of them."""

import runpy
from types import SimpleNamespace

import pytest
from onnxruntime import quantization
from tools import ROOT

import lce_convert

pretrained = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks/pretrained.py"))


def error_of(model, content):
    interpreter = lce_convert.Interpreter(content)
    return model.error_of(lambda inputs: next(iter(interpreter.run(inputs).values())))


def assert_no_worse_than(model, peer, content):
    """The peer's own file converts with no loss of its own, and ours from floats is closer."""
    theirs = model.error_of(pretrained.on_onnxruntime(peer))
    converted = lce_convert.convert(peer)
    assert len(converted) <= 1.01 * peer.stat().st_size
    assert error_of(model, converted) <= 1.15 * theirs
    assert len(content) <= 1.01 * peer.stat().st_size
    assert error_of(model, content) < theirs


@pytest.mark.xdist_group("resnet")
def test_resnet18(tmp_path):
    model = pretrained.resnet18(tmp_path, 14, 14)
    peer = pretrained.quantize_statically(
        model.path, tmp_path / "q.onnx", model.fit, per_channel=True
    )
    content = lce_convert.convert(model.path, "default,quantize", data=model.fit)
    assert_no_worse_than(model, peer, content)


@pytest.mark.xdist_group("minilm")
def test_minilm_without_samples(tmp_path):
    model = pretrained.minilm(tmp_path, 0, 16)
    quantization.quantize_dynamic(model.path, peer := tmp_path / "q.onnx", reduce_range=True)
    content = lce_convert.convert(model.path, "default,quantize")
    assert error_of(model, content) < 0.08
    assert_no_worse_than(model, peer, content)
