"""The graph before and after each stage of lowering, as stages.txt shows it."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from networks import lq

from lce_convert.graph import dump
from lce_convert.loading import LoadOptions, load
from lce_convert.pipeline import pass_list
from lce_convert.pipeline.stage import run
from lce_convert.pipeline.stages import Options, stages
from lce_convert.targets import TARGETS
from lce_convert.targets.lowering import lowering
from lce_convert.testing import trace

sign, IMAGE = lq.math.sign, (1, 4, 4, 32)


def signs(*shape):
    return np.random.default_rng(0).choice(np.float32([-1, 1]), shape)


def conv(x, size=3, padding="VALID", groups=1):
    return tf.nn.conv2d(sign(x), signs(size, size, x.shape[-1] // groups, 32), 1, padding)


def channels_first(x):
    return tf.nn.max_pool2d(x, 2, 2, "VALID", "NCHW")


def padded_with_a_half(x):
    x = tf.pad(sign(x), [(0, 0), (1, 1), (0, 0), (0, 0)], constant_values=0.5)
    return tf.nn.conv2d(x, signs(3, 1, 32, 32), 1, "VALID")


CASES = {
    "canonicalize": (channels_first, IMAGE),
    "canonicalize_products": (lambda x: tf.einsum("bi,oi->bo", sign(x), signs(8, 32)), (1, 32)),
    "split_phases": (
        lambda x: tf.nn.conv2d_transpose(
            sign(x), signs(1, 2, 8, 32), (1, 4, 8, 8), (1, 2), "VALID"
        ),
        IMAGE,
    ),
    "find_binary_layers": (conv, IMAGE),
    "push_thresholds": (lambda x: conv(conv(x) * -2 + 3, 1), IMAGE),
    "fuse_outputs": (lambda x: tf.nn.relu(conv(x)) * 2 + 3, IMAGE),
    "keep_ties": (lambda x: tf.sign(conv(x) * 0.1 + 0.5), IMAGE),
    "legalize": (padded_with_a_half, IMAGE),
    "no_zero_padding": (lambda x: conv(x, padding="SAME"), IMAGE),
    "wrong_zero_padding": (lambda x: conv(x, 5, "SAME"), IMAGE),
    "refused_groups": (lambda x: conv(x, groups=2), (1, 4, 4, 64)),
    "deep_filters": (lambda x: conv(x, 1), (1, 1, 1, 65_000)),
    "emit_kernels": (lambda x: conv(x + 2), IMAGE),
    "pack_results": (lambda x: sign(conv(x)), IMAGE),
    "keep_packed": (lambda x: conv(tf.nn.max_pool2d(conv(x), 2, 2, "VALID"), 1), IMAGE),
    "materialize_flips": (lambda x: conv(3 - x, 1), IMAGE),
}
TEXTS = {
    name: tuple(" ".join(text.split()) for text in graphs.split("=>"))
    for block in Path(__file__).with_name("stages.txt").read_text().split("\n\n")
    for name, graphs in [block.split("\n", 1)]
}


def before_and_after(name):
    function, shape = CASES[name]
    target = TARGETS["xcore" if name == "no_zero_padding" else "lce"]
    source = load(trace(function, shape), LoadOptions())
    listed = stages(Options(pass_list.resolve("default"), target), source)
    position = [stage.name for stage in listed].index(name)
    before, after = listed[:position], listed[: position + 1]
    graphs = (run(cut, source).graph for cut in (before, after, [*after, after[-1]]))
    return [dump(graph).replace("\n", "; ") for graph in graphs]


@pytest.mark.parametrize("name", CASES)
def test_a_stage_rewrites_its_case_once(name):
    before, after, again = before_and_after(name)
    assert (before, after) == TEXTS[name]
    assert again == after


def test_every_stage_has_a_case():
    names = {each.name for target in TARGETS.values() for each in lowering(target) if each.rewrites}
    assert names - {"find_missed_layers"} == CASES.keys()  # which only reports
