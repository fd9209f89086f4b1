"""What the report says of TFLite Micro, against the real one, for each op that it may have."""

import importlib

import numpy as np
import pytest
import single_ops
import tensorflow as tf
from networks import error
from tools import need_module

import lce_convert
from lce_convert import flatbuffer
from lce_convert.common.child import child
from lce_convert.runtime.backend import Switches
from lce_convert.runtime.runner import Runner
from lce_convert.targets.obstacles import MICRO_TYPES
from lce_convert.testing import count_ops, trace


def is_right_on_micro(content):
    need_module("tflite_micro")
    model = flatbuffer.read(content)
    ((key, signature),) = model.entry_points().items()
    inputs = list(single_ops.inputs_for(model, np.random.default_rng(0)))
    outputs_of = importlib.import_module("on_micro").outputs_of
    try:
        (got,) = child().call(outputs_of, content, [inputs], len(signature.outputs))
        want = Runner(model, Switches(xnnpack=False), content, isolated=True).call(key, inputs)
    except (RuntimeError, ValueError, lce_convert.InterpreterError):
        return False
    return all(error(1.0 * a, 1.0 * b) < 0.03 for a, b in zip(got, want, strict=True))


def is_said_to_run(content):
    return lce_convert.inspect(content).runtime.endswith("or TFLite Micro")


@pytest.mark.parametrize("name", single_ops.OPS)
def test_the_report_is_right_about_an_op(name):
    files = dict(single_ops.files_of(name))
    said = {kind: is_said_to_run(content) for kind, content in files.items()}
    assert said
    assert said == {kind: is_right_on_micro(content) for kind, content in files.items()}


def test_the_report_is_right_about_the_rest_of_its_list():
    seen = {name.split()[0] for name in single_ops.OPS}
    for content in single_ops.other_files():
        assert is_said_to_run(content) and is_right_on_micro(content), count_ops(content)
        seen.update(count_ops(content))
    assert MICRO_TYPES.keys() <= seen


def test_a_relu6_that_changes_the_scale_is_right_on_micro(rng):
    x = rng.normal(0, 6, (8, 64)).astype("f")
    source = trace(tf.nn.relu6, (1, 64))
    content = lce_convert.convert(source, "default,quantize", target="builtin", data=x)
    assert count_ops(content)["RELU6"] == 1
    assert is_said_to_run(content)
    assert is_right_on_micro(content)
