import os
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf
from networks import BINARY, K, Q, assert_matches, chain, convert, small_cnn

import lce_convert
from lce_convert.graph import Capture, Pass, op, ops, rule
from lce_convert.passes import Cluster, FuseBsign
from lce_convert.pipeline import pass_list
from lce_convert.testing import check_pass, count_ops

PLUGIN = '''
from __future__ import annotations
from dataclasses import dataclass
from lce_convert.graph import Capture, Pass, op, ops, rule

@dataclass(frozen=True)
class Soften(Pass):
    """Replace each ReLU."""

    name = "soften"
    with_op: str = "Softplus"

    @rule(op.Relu(Capture("x")))
    def soften(self, graph, x):
        return ops.build(graph, self.with_op, x)

def keep(graph_def):
    return graph_def
'''


def relu_net():
    return chain((32,), Q.QuantDense(8, **BINARY), K.Dense(4, "relu", name="head"))


def with_rule(body):
    @dataclass(frozen=True)
    class Mine(Pass):
        name = "mine"

        @rule(op.Relu(Capture("x")))
        def apply(self, graph, x):
            return body(graph, x)

    return Mine()


@pytest.mark.parametrize(
    "spec",
    [
        "fuse_bsign,cluster:clusters=8:per_channel",
        " fuse_bsign , cluster:clusters=8,per_channel=true,",
        ["fuse_bsign", "cluster:per_channel:clusters=8"],
        [FuseBsign, Cluster(8, per_channel=True)],
    ],
)
def test_ways_to_write_a_pass_list(spec):
    assert pass_list.resolve(spec) == [FuseBsign(), Cluster(8, per_channel=True)]


def test_default_is_a_word_for_three_passes():
    assert (
        pass_list.resolve(None)
        == pass_list.resolve("default")
        == pass_list.resolve("fuse_bsign,fold_sparse,palettize:sparingly")
    )


@pytest.mark.oldest
def test_a_function_sees_a_whole_graph_and_can_change_it():
    model, seen = relu_net(), []

    def double_head(graph_def):
        seen.extend(node.op for node in graph_def.node)
        with tf.Graph().as_default():
            tf.import_graph_def(graph_def)
        for node in graph_def.node:
            if node.op == "Const" and (
                weight := tf.make_ndarray(node.attr["value"].tensor)
            ).shape == (8, 4):
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(2 * weight))
        return graph_def

    content = convert(model, ["fuse_bsign", double_head], strict=True)
    assert (seen.count("Placeholder"), seen.count("Bsign"), seen.count("ReadVariableOp")) == (
        1,
        2,
        0,
    )
    model.layers[-1].kernel.assign(2 * model.layers[-1].kernel)
    assert_matches(model, content)


def test_a_pass_by_name_from_an_imported_file(tmp_path, cli):
    (tmp_path / "mine.py").write_text(PLUGIN)
    relu_net().save(tmp_path / "m.h5")
    flags = "--import", tmp_path / "mine.py"
    assert (
        "soften (lossless)\n    Replace each ReLU.\n    with_op=Softplus"
        in cli("passes", *flags)[1]
    )
    assert (
        cli(
            tmp_path / "m.h5", *flags, "--passes", "default,keep,soften:with_op=Tanh", "--no-verify"
        )[0]
        == 0
    )
    assert count_ops((tmp_path / "m.tflite").read_bytes())["TANH"] == 1
    os.remove(tmp_path / "m.tflite")
    code, _, err = cli(tmp_path / "m.h5", *flags, "--passes", "fuse_bsign,keep,soften,fold_sparse")
    assert (code, (tmp_path / "m.tflite").exists()) == (1, False)
    assert "output 'head' is off" in err
    assert "first pass that changed the outputs is 'soften'" in err


def test_the_list_of_passes(cli):
    out = cli("passes")[1]
    assert all(
        line in out
        for line in (
            "fuse_bsign (lossless, default)",
            "cluster (lossy)",
            "dtype=float16  (float16 | int8 | int4)",
        )
    )


def without_a_node(graph_def):
    del graph_def.node[1]
    return graph_def


def with_a_cycle(graph_def):
    relu = next(node for node in graph_def.node if node.op == "Relu")
    relu.input[0] = relu.name
    return graph_def


class DropsAnOp(Pass):
    name = "drops"

    def finish(self, model, log):
        del model.subgraphs[0].operators[0]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (with_rule(lambda graph, x: 1 / 0), "'mine' failed.*ZeroDivisionError"),
        (with_rule(lambda graph, x: ops.build(graph, "Relu", x)), "'mine' failed.*keep rewriting"),
        (with_rule(lambda graph, x: ops.cast(graph, x, "int32")), "'mine' failed.*another type"),
        (
            with_rule(lambda graph, x: ops.build(graph, "Mul", np.int32(2), x)),
            "'mine' left a broken graph",
        ),
        (lambda graph_def: None, "returned NoneType"),
        (without_a_node, "'without_a_node'"),
        (with_a_cycle, "'with_a_cycle'"),
        (DropsAnOp(), "'drops' left a broken file"),
    ],
)
def test_a_faulty_pass_is_named(step, message):
    with pytest.raises(lce_convert.PassError, match=message):
        convert(relu_net(), ["default", step])


def test_check_pass_catches_a_wrong_rewrite():
    with pytest.raises(lce_convert.VerificationError, match="'mine'"):
        check_pass(relu_net(), with_rule(lambda graph, x: x))


def test_a_requested_pass_that_does_nothing_gets_a_warning():
    with pytest.warns(lce_convert.ConversionWarning, match="cast_tables changed nothing"):
        convert(small_cnn(), "default,cast_tables")


def test_a_wrong_pass_cannot_hide_behind_a_lossy_one():
    wrong = with_rule(lambda graph, x: ops.build(graph, "Neg", x))
    model = chain((64,), K.Dense(64, "relu"))
    with pytest.raises(lce_convert.VerificationError, match="outputs is 'mine'"):
        convert(model, [wrong, "quantize"], verify=True)


def test_a_pass_that_exits_is_named():
    with pytest.raises(lce_convert.PassError, match="'mine' failed"):
        convert(relu_net(), [with_rule(lambda graph, x: sys.exit(0))])
