"""ONNX's own tests of each op that we translate. Each must come out right, or be refused."""

import warnings
from collections import defaultdict

import numpy as np
import pytest
from onnx import compose, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import lce_convert
from lce_convert.loading import LoadOptions, load
from lce_convert.loading.onnx import translation  # noqa: F401
from lce_convert.loading.onnx.builder import TRANSLATORS

pytestmark = pytest.mark.xdist_group("node cases")
AT_ONCE = 40
# An exporter writes these as constants. The cases feed them, as they do sizes and axes.
FIXED_FLOATS = {
    "Resize": 1,
    "Upsample": 1,
    "Pad": 2,
    "Range": 0,
    "ConstantOfShape": 0,
    "Dropout": 1,
}


class Case:
    def __init__(self, given):
        self.name, self.model = given.name, given.model
        (inputs, outputs), graph = given.data_sets[0], given.model.graph
        self.is_plain = all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *outputs))
        arrays = [np.asarray(x) for x in (*inputs, *outputs)] if self.is_plain else []
        floats = {x.dtype.name for x in arrays if x.dtype.kind not in "iub"}
        self.has_floats, self.wanted, self.fed = floats == {"float32"}, arrays[len(inputs) :], {}
        first_fixed = FIXED_FLOATS.get(graph.node[0].op_type, len(inputs))
        for position, (end, x) in enumerate(zip(list(graph.input), arrays, strict=False)):
            is_fixed = (
                x.dtype.kind in "ib"
                and x.ndim < 2
                and position
                and graph.node[0].op_type not in ("Where", "And", "Or", "Xor")
            )
            if position >= first_fixed or (is_fixed and (self.has_floats or x.dtype == "int64")):
                graph.initializer.append(numpy_helper.from_array(x, end.name))
            else:
                self.fed[end.name] = x

    def is_translated(self):
        try:
            return (
                self.is_plain
                and all(x.size for x in self.fed.values())
                and bool(load(self.model, LoadOptions()))
            )
        except lce_convert.ModelError:
            return False


def results_of(cases):
    """Many share one conversion. None for a case that is refused."""
    graphs = [compose.add_prefix_graph(case.model.graph, f"{i}_") for i, case in enumerate(cases)]
    parts = (
        [x for graph in graphs for x in getattr(graph, field)]
        for field in ("node", "input", "output", "initializer")
    )
    whole = helper.make_graph(next(parts), "all", *parts)
    fed = {f"{i}_{name}": x for i, case in enumerate(cases) for name, x in case.fed.items()}
    try:
        content = lce_convert.convert(
            helper.make_model(whole, opset_imports=cases[0].model.opset_import), [], verify=False
        )
    except lce_convert.ConversionError:
        half = len(cases) // 2
        return results_of(cases[:half]) + results_of(cases[half:]) if half else [None]
    got = lce_convert.Interpreter(content).run(fed)
    return [[got[y.name] for y in graph.output] for graph in graphs]


def is_right(got, want):
    """Neither a NaN nor an infinity is kept apart from other numbers, as the manual says."""
    is_alike = got.shape == want.shape and got.dtype == want.dtype
    return is_alike and bool((np.isclose(got, want, 1e-3, 1e-5) | ~np.isfinite(want)).all())


def test_each_case_is_right_or_refused_and_most_are_right():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        given = [case for case in collect_testcases(None) if case.model and case.data_sets]
    cases = [
        Case(x)
        for x in given
        if len(x.model.graph.node) == 1 and ("", x.model.graph.node[0].op_type) in TRANSLATORS
    ]
    by_opset, right, wrong = defaultdict(list), set(), []
    for case in filter(Case.is_translated, cases):
        by_opset[case.model.opset_import[0].version].append(case)
    for listed in by_opset.values():
        for some in (listed[i : i + AT_ONCE] for i in range(0, len(listed), AT_ONCE)):
            for case, got in zip(some, results_of(some), strict=True):
                if got is not None:
                    is_fine = all(map(is_right, got, case.wanted))
                    right.add(case.name) if is_fine else wrong.append(case.name)
    floats = {case.name for case in cases if case.has_floats}
    print(f"Right: {len(floats & right)} of {len(floats)} in float32, {len(right)} of {len(cases)}")
    assert not wrong
    assert len(floats & right) > 0.8 * len(floats) > 400
