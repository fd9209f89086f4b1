"""The graph before and after each stage of lowering, as stages.txt shows it."""

from pathlib import Path

import numpy as np
import pytest
from graphs import Traced, graph_of, run, signs

from lce_convert.graph import ops
from lce_convert.targets import TARGETS
from lce_convert.targets.lowering import lowering

pytestmark = pytest.mark.oldest
IMAGE = (1, 4, 4, 32)


def conv(x, size=3, padding="VALID", groups=1):
    kernel = signs(size, size, x.shape[-1] // groups, 32)
    return x.Bsign().Conv2D(kernel, strides=[1] * 4, padding=padding)


def pool(x):
    return x.MaxPool(ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")


def channels_first(x):
    attrs = {"ksize": [1, 1, 2, 2], "strides": [1, 1, 2, 2], "padding": "VALID"}
    types = [("float32", (1, 4, 2, 16))]
    return Traced(
        x.graph, x.graph.node("MaxPool", [x.value], {**attrs, "data_format": "NCHW"}, types).output
    )


def transposed(x):
    operands = [1, 4, 8, 8], signs(1, 2, 8, 32), x.Bsign()
    return x.build("Conv2DBackpropInput", *operands, strides=[1, 1, 2, 1], padding="VALID")


def padded_with_a_half(x):
    x = x.Bsign().PadV2(np.int32([(0, 0), (1, 1), (0, 0), (0, 0)]), 0.5)
    return x.Conv2D(signs(3, 1, 32, 32), strides=[1] * 4, padding="VALID")


def padded_with_ones_after_a_flip(x):
    x = (3 - x).Bsign().PadV2(np.int32([(0, 0), (1, 1), (0, 0), (0, 0)]), 1.0)
    return x.Conv2D(signs(3, 1, 32, 32), strides=[1] * 4, padding="VALID")


def through_int8(x):
    whole = x.Round().Maximum(-8.0).Minimum(7.0)
    return Traced(x.graph, ops.cast(x.graph, ops.cast(x.graph, whole.value, "int8"), "float32"))


CASES = {
    "whole_numbers_in_float": (through_int8, (1, 32)),
    "scale_afterwards": (
        lambda x: x.Bsign().RealDiv(x.Max(1, keep_dims=True)) @ signs(32, 8),
        (1, 32),
    ),
    "canonicalize": (channels_first, IMAGE),
    "canonicalize_products": (
        lambda x: x.Bsign().Einsum(signs(8, 32), equation="bi,oi->bo"),
        (1, 32),
    ),
    "pack_sign_products": (
        lambda x: x.Bsign().Einsum(x.Bsign() * 3, equation="ik,jk->ji"),
        (4, 32),
    ),
    "split_phases": (transposed, IMAGE),
    "find_low_bit_layers": (conv, IMAGE),
    "lower_layers": (conv, IMAGE),
    "push_thresholds": (lambda x: conv(conv(x) * -2 + 3, 1), IMAGE),
    "fuse_outputs": (lambda x: conv(x).Relu() * 2 + 3, IMAGE),
    "absorb_flips": (lambda x: conv(conv(3 - x) * -2, 1), IMAGE),
    "keep_ties": (lambda x: (conv(x) * 0.1 + 0.5).Sign(), IMAGE),
    "legalize": (padded_with_a_half, IMAGE),
    "no_zero_padding": (lambda x: conv(x, padding="SAME"), IMAGE),
    "wrong_zero_padding": (lambda x: conv(x, 5, "SAME"), IMAGE),
    "refused_groups": (lambda x: conv(x, groups=2), (1, 4, 4, 64)),
    "deep_filters": (lambda x: conv(x, 1), (1, 1, 1, 65_000)),
    "lower_steps": (lambda x: conv(x + 2), IMAGE),
    "pack_inputs": (conv, IMAGE),
    "pack_results": (lambda x: conv(x).Bsign(), IMAGE),
    "keep_packed": (lambda x: conv(pool(conv(x)), 1), IMAGE),
    "emit_custom_ops": (lambda x: conv(conv(x), 1), IMAGE),
    "materialize_flips": (padded_with_ones_after_a_flip, IMAGE),
}
TEXTS = {
    name: tuple(" ".join(text.split()) for text in graphs.split("=>"))
    for block in Path(__file__).with_name("stages.txt").read_text().split("\n\n")
    for name, graphs in [block.split("\n", 1)]
}


def before_and_after(name):
    ours = dict.fromkeys(("scale_afterwards", "pack_sign_products"), "delegate")
    listed = lowering(TARGETS[{"no_zero_padding": "xcore", **ours}.get(name, "lce")])
    position, graph = [each.name for each in listed].index(name), graph_of(*CASES[name])
    return [run(graph, *cut)[0] for cut in (listed[:position], *[[listed[position]]] * 2)]


@pytest.mark.parametrize("name", CASES)
def test_a_stage_rewrites_its_case_once(name):
    before, after, again = before_and_after(name)
    assert (before, after) == TEXTS[name]
    assert again == after


def test_every_stage_has_a_case():
    names = {each.name for target in TARGETS.values() for each in lowering(target) if each.rewrites}
    assert names == CASES.keys()
