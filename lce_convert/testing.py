"""Helpers for testing a pass. Our own passes are tested with them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from lce_convert import flatbuffer
from lce_convert.common.diagnostics import WARNINGS
from lce_convert.common.phases import Phase
from lce_convert.converter import Converter
from lce_convert.graph import Graph, dump
from lce_convert.loading import LoadOptions, load
from lce_convert.pipeline import pass_list
from lce_convert.pipeline.pass_list import PassSpec
from lce_convert.pipeline.stage import between, run
from lce_convert.pipeline.stages import Recipe, stages

__all__ = ["Rewrite", "check_pass", "count_ops", "rewrite", "trace"]


@dataclass(frozen=True)
class Rewrite:
    """What passes did to a graph. `before` and `after` are as `graph.dump` writes them."""

    before: str
    after: str
    reasons: list[str]
    graph: Graph


def trace(function: Callable[..., Any], *inputs: Sequence[int | None] | tf.TensorSpec) -> Any:
    """A concrete function. An input is a tf.TensorSpec, or the shape of a float32 one."""
    specs = [x if isinstance(x, tf.TensorSpec) else tf.TensorSpec(x) for x in inputs]
    concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    concrete.traced_from = function  # it holds its variables only weakly
    return concrete


def rewrite(model: Any, *passes: PassSpec) -> Rewrite:
    """Freeze the model and run the passes on its graph, without converting."""
    source, resolved = load(model, LoadOptions()), pass_list.resolve(passes)
    listed = stages(Recipe(resolved), source)
    before = run(between(listed, Phase.READ, Phase.READ), source)
    after = run(between(listed, Phase.READ, Phase.REWRITE), source, thorough=True)
    noted = (each for log in after.logs.values() for each in log.diagnostics)
    reasons = [each.text for each in noted if each.code not in WARNINGS]
    return Rewrite(dump(before.graph), dump(after.graph), reasons, after.graph)


def check_pass(
    model: Any, *passes: PassSpec, tolerance: float | None = None, data: Any = None
) -> Rewrite:
    """Do `rewrite`, and assert that a second run changes nothing and that the file verifies."""
    once, twice = rewrite(model, *passes), rewrite(model, *passes, passes[-1])
    if once.after != twice.after:
        raise AssertionError(f"a second run changed\n{once.after}\ninto\n{twice.after}")
    converter = Converter(model)
    converter.passes = passes
    converter.convert(verify=False)
    if converter.verify(data, tolerance) is None:
        raise AssertionError(converter.report.warnings[-1])
    return once


def count_ops(content: bytes) -> Counter[str]:
    """How often each op occurs in a .tflite, as in `count_ops(content)["LceBconv2d"]`."""
    return Counter(operator.code for operator in flatbuffer.read(content).operators())
