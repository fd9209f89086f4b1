"""Which inputs have few levels, and what is said of the layers that stay float."""

import numpy as np
import pytest
from graphs import graph_of, run, signs

from lce_convert.flatbuffer.finder import Scheme, find_encodings
from lce_convert.graph import evaluate
from lce_convert.graph.levels import ladder
from lce_convert.graph.monotone import as_monotone
from lce_convert.targets import TARGETS
from lce_convert.targets.lowering.binary_layers import LowerLayers
from lce_convert.targets.lowering.low_bit_layers import FindLowBitLayers
from lce_convert.targets.lowering.nodes import layer_of
from lce_convert.targets.lowering.weights import as_integers, as_planes

pytestmark = pytest.mark.oldest
IMAGE, PADS = (1, 4, 4, 32), np.int32([(0, 0), (1, 1), (0, 0), (0, 0)])
WINDOW = {"strides": [1] * 4, "padding": "VALID"}


def two_bits(x):
    return x.Relu().Minimum(3.0).Round()


@pytest.mark.parametrize(
    ("function", "levels"),
    [
        (lambda x: x.Bsign() * 0.5 + 2, (1.5, 2.5)),
        (lambda x: x.Sign().Transpose([0, 2, 1, 3]), (-1, 0, 1)),
        (lambda x: x.Bsign().Pad(PADS), (-1, 0, 1)),
        (lambda x: x.Bsign().PadV2(PADS, 0.5), (-1, -0.5, 0, 0.5, 1)),
        (lambda x: x.Bsign().PadV2(PADS, -1e30), None),
        (two_bits, (0, 1, 2, 3)),
        (lambda x: x.Round(), None),
        (lambda x: x.Bsign() * np.arange(32), None),
    ],
)
def test_the_levels_of_a_value(function, levels):
    graph = graph_of(function, IMAGE)
    assert ladder(graph, graph.signatures["main"].outputs["y0"].inputs[0]) == levels


@pytest.mark.parametrize(
    ("function", "code"),
    [
        (lambda x: (x.Sign() + 0.1).Sign(), "unfused-sign"),
        (lambda x: x.Bsign() * np.arange(1, 33), "uneven-input"),
        (lambda x: x.Sin().Round(), "unknown-spelling"),
        (lambda x: (x.Sin() * 1.4).Round() * (x.Sin() * 0 + 1), "unknown-spelling"),
    ],
)
def test_why_a_binary_kernel_stays_float(function, code):
    graph = graph_of(lambda x: function(x).Conv2D(signs(3, 3, 32, 8), **WINDOW), IMAGE)
    text, noted = run(graph, FindLowBitLayers(TARGETS["lce"]))
    assert "Conv2D" in text
    assert [each.code for each in noted] == [code]


def test_a_layer_without_a_kernel_of_ours_is_named():
    graph = graph_of(lambda x: x.Bsign().DepthwiseConv2dNative(signs(3, 3, 32, 1), **WINDOW), IMAGE)
    (noted,) = run(graph, FindLowBitLayers(TARGETS["lce"]))[1]
    assert (noted.code, noted.layer) == ("no-binary-kernel", "layer")


def test_a_float_input_is_no_miss():
    graph = graph_of(lambda x: x.Tanh().Conv2D(signs(3, 3, 32, 8), **WINDOW), IMAGE)
    assert run(graph, FindLowBitLayers(TARGETS["lce"]))[1] == []


@pytest.mark.parametrize(("target", "widths"), [("lce", [1] * 4), ("litert", [2] * 2)])
def test_one_typed_layer_has_a_spelling_for_each_target(rng, target, widths):
    kernel = rng.choice(np.float32([-3, -1, 1, 3]), (3, 3, 32, 8))
    graph = graph_of(lambda x: two_bits(x).Conv2D(kernel, **WINDOW), IMAGE)
    assert run(graph, FindLowBitLayers(TARGETS[target]))[0].count("LowBit") == 1
    run(graph, LowerLayers(TARGETS[target]))
    assert [layer_of(n.output).kernel.bits for n in graph.nodes() if n.op == "LowBit"] == widths


@pytest.mark.parametrize("levels", [2, 3, 4, 7, 16])
def test_both_spellings_of_a_kernel_add_up_to_it(rng, levels):
    rows = ((rng.integers(0, levels, (8, 288)) - 1) * rng.uniform(0.5, 2, (8, 1))).astype("f")
    kernel = find_encodings(rows, Scheme.UNIFORM)[0]
    for parts in (as_planes(kernel), [as_integers(kernel)]):
        total = sum(part.codes * scale[:, None] for part, scale in parts)
        np.testing.assert_allclose(total + kernel.middle, rows, atol=1e-5)


def test_a_unit_that_all_channels_share_is_stored_once():
    graph = graph_of(lambda x: (two_bits(x) * 0.3).Conv2D(signs(3, 3, 32, 8), **WINDOW), IMAGE)
    run(graph, FindLowBitLayers(TARGETS["lce"]), LowerLayers(TARGETS["lce"]))
    scaled = graph.signatures["main"].outputs["y0"].inputs[0]
    assert (scaled.op, scaled.node.inputs[1].shape) == ("Mul", ())


@pytest.mark.parametrize("ordering", ["Less", "LessEqual", "Greater", "GreaterEqual"])
@pytest.mark.parametrize("compared", [1, -1])
@pytest.mark.parametrize("chosen", [1, -1])
def test_a_select_between_a_value_and_its_bound_is_a_clamp(ordering, compared, chosen):
    def select(bound):
        def function(x):
            test = x.build(ordering, *[x, np.float32(1)][::compared])
            return test.SelectV2(*[x, np.float32(bound)][::chosen])

        graph = graph_of(function, (5,))
        return graph, graph.signatures["main"].outputs["y0"].inputs[0]

    (graph, y), x = select(1), np.float32([-2, 0, 1, 2, 9])
    link = as_monotone(graph, y)
    np.testing.assert_array_equal(link.at(x), evaluate(graph, y, {link.operand: x}))
    assert as_monotone(*select(0)) is None
