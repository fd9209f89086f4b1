"""Compare with the outputs that the user saved from their own framework, which checks an export."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lce_convert.bridge.traced import Arrays
from lce_convert.common.diagnostics import Code, Log
from lce_convert.common.text import plain
from lce_convert.errors import UsageError, VerificationError
from lce_convert.report.data import Expected
from lce_convert.runtime.backend import Switches
from lce_convert.verification import figures
from lce_convert.verification.accuracy import on_every_sample
from lce_convert.verification.comparison import TOLERANCE, Comparison
from lce_convert.verification.metrics import Pairs

_LEAST_WITH_STEPS = 0.5  # of the samples. In another framework, rounding flips other signs.


def compare_with(
    expected: Any, samples: Any, comparison: Comparison, switches: Switches, log: Log
) -> Expected:
    """Compare the source and the file with saved outputs, and refuse a source that differs."""
    # The file has been held against the source, so it is the source that is judged here.
    tolerance = comparison.tolerance or TOLERANCE
    runs = on_every_sample(comparison, samples, switches)
    saved = _by_call(expected, runs.wanted)
    of_source = figures.end_to_end(_by_output(runs.wanted, saved), tolerance).agreeing_samples
    error, of_file, _ = figures.end_to_end(_by_output(runs.got, saved), tolerance)
    where = comparison.source.source.described or "the source"
    cause = f"Only {of_source:.0%} of the samples give your saved outputs, already in {where}."
    if of_source < (_LEAST_WITH_STEPS if comparison.source.has_jumps else 1):
        raise VerificationError(
            f"{cause} Check the export, that the model was in evaluation mode, and that the "
            "outputs go with these samples."
        )
    if of_source < 1:
        cure = "Rounding at a step of a quantizer can do that. Give --labels to see the accuracy."
        log.note(Code.OTHER_OUTPUTS, cause, cure)
    count = sum(len(next(iter(y.values()))) for y in saved)
    return Expected(count, of_source, of_file, error)


def _by_output(calls: list[Arrays], saved: list[Arrays]) -> list[Pairs]:
    both = list(zip(calls, saved, strict=True))
    return [[(got[name], want[name]) for got, want in both] for name in saved[0]]


def _by_name(expected: Any, names: list[str]) -> dict[str, Any]:
    """The saved outputs by name, from an array, a list in the outputs' order, or a dict."""
    if isinstance(expected, Mapping):
        if expected.keys() & set(names):
            return {name: expected[name] for name in names if name in expected}
        is_y = "y" in expected and len(names) == 1
        expected = [expected["y"]] if is_y else list(expected.values())
    listed = expected if isinstance(expected, list | tuple) else [expected]
    if len(listed) != len(names):
        raise UsageError(
            f"There are {len(listed)} arrays of expected outputs, and the model's outputs are "
            f"{plain(', '.join(names))}. Name each array after its output."
        )
    return dict(zip(names, listed, strict=True))


def _by_call(expected: Any, calls: list[Arrays]) -> list[Arrays]:
    """The saved outputs, cut up as the calls gave them."""
    named = _by_name(expected, list(calls[0]))
    parts: list[Arrays] = [{} for _ in calls]
    for name, given in named.items():
        array = np.asarray(given)
        ends = np.cumsum([call[name].size for call in calls])
        if array.size != ends[-1] or array.dtype.kind not in "biuf":
            raise UsageError(
                f"The expected {name!r} is {array.dtype.name} of the shape {array.shape}, but "
                f"the samples give {ends[-1]:,} numbers. Save one output for each sample."
            )
        for part, call, piece in zip(parts, calls, np.split(array.ravel(), ends[:-1]), strict=True):
            part[name] = piece.reshape(call[name].shape).astype(call[name].dtype)
    return parts
