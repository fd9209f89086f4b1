"""Whether a lossy file has lost more than its user would accept."""

from lce_convert.common.diagnostics import Code, Log
from lce_convert.errors import UsageError, VerificationError
from lce_convert.report.data import Accuracy, Verification
from lce_convert.report.rendering import figure
from lce_convert.verification.comparison import Comparison
from lce_convert.verification.output_kinds import Meaning

MOST_POINTS = 5  # of accuracy
MOST_CHANGED = 20  # percent of the answers
LARGE_ERROR = 0.1  # of a channel's largest value, or of the source's mean error
LARGE_DROP = 0.01  # in accuracy
_CURE = "Use gentler passes or a larger --max-size"


def check_limit(limit: float | None) -> None:
    if limit is not None and not (isinstance(limit, int | float) and 0 <= limit <= 100):
        raise UsageError(f"max_loss is {limit!r}. Give a percentage from 0 to 100.")


def judge(comparison: Comparison, result: Verification, limit: float | None, log: Log) -> None:
    """Warn of a lossy file's loss, or refuse it. Only the user's own samples can make it fail."""
    found = result.accuracy
    if result.lossy and result.inputs == "given":
        if too_much := excess(comparison, found, limit):
            raise VerificationError(f"{too_much} {_CURE}, or raise --max-loss.")
    if found and _is_much_worse(found):
        log.note(Code.ACCURACY_FELL, _change(found), f"{_CURE}.")
    elif result.lossy and not found and result.tolerance is None and result.error > LARGE_ERROR:
        _warn_of_the_error(comparison, result, log)


def excess(comparison: Comparison, found: Accuracy | None, limit: float | None) -> str:
    """What a lossy file has lost, in words, if that is more than the limit."""
    if found and found.metric == "accuracy":
        lost, what, most = found.source - found.file, _change(found), MOST_POINTS
    else:
        shares = (x.changed_answers(is_regression=bool(found)) for x in comparison.losses)
        lost, most = max(shares), MOST_CHANGED
        what = f"Lossy steps changed {lost:.1%} of the answers on your samples."
    most_lost = most if limit is None else limit
    if round(100 * lost, 9) <= most_lost:
        return ""
    return f"{what} That is more than --max-loss allows, which is {most_lost:g} points."


def how_to_see_the_accuracy(result: Verification) -> str:
    if result.accuracy:
        return ""
    flags = "--labels" if result.inputs == "given" else "--data and --labels"
    return f"Give {flags} to see the accuracy."


def _warn_of_the_error(comparison: Comparison, result: Verification, log: Log) -> None:
    kind = max(comparison.losses, key=lambda loss: loss.error).kind.kind
    if kind is Meaning.LABELS:
        cause = f"Lossy steps changed {result.error:.0%} of the labels."
        log.note(Code.LARGE_LOSS, cause, how_to_see_the_accuracy(result))
    elif kind is Meaning.EMBEDDINGS:
        cause = f"Lossy steps moved the embeddings by {result.error:.0%} of their length."
        log.note(Code.LARGE_LOSS, cause, f"{_CURE}, if that is too much.")
    else:
        cause = f"Lossy steps moved an output by {result.error:.0%} of its channel's largest value."
        log.note(Code.LARGE_LOSS, cause, how_to_see_the_accuracy(result))


def _change(found: Accuracy) -> str:
    before, after = figure(found, found.source), figure(found, found.file)
    return f"The {found.metric} went from {before} to {after}."


def _is_much_worse(found: Accuracy) -> bool:
    if found.metric == "accuracy":
        return found.file < found.source - LARGE_DROP
    return found.file > (1 + LARGE_ERROR) * found.source + 1e-3
