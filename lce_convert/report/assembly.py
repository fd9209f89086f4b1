"""The report of a conversion: the file's survey, and what the stages said."""

from collections.abc import Sequence

from lce_convert.common.diagnostics import STAYS_FLOAT, WARNINGS, Code, Diagnostic, Log
from lce_convert.common.text import counted
from lce_convert.firmware.sources import Sources
from lce_convert.report.data import Budget, Decline, Firmware, Layer, PassResult
from lce_convert.report.rendering import in_words
from lce_convert.report.report import Report
from lce_convert.report.survey import survey


def assemble(
    content: bytes,
    logs: Sequence[Log],
    passes: Sequence[Log],
    budget: Budget | None,
    in_c: Sources | None,
) -> Report:
    """Each of `passes` has a row, and any other log has one if it counted a change."""
    diagnostics = diagnostics_in(logs, budget)
    report = _completed(survey(content, diagnostics), diagnostics, logs, passes)
    report.budget = budget
    if in_c:
        report.runtime = "any processor that has a C99 compiler"
        report.firmware = Firmware(in_c.weight_bytes, in_c.ram_bytes)
    return report


def of_saved_model(size: int, log: Log) -> Report:
    layers = [Layer(x.layer, "float16", "lookup", x.bytes_after, x.bytes_after) for x in log.losses]
    overhead = size - sum(layer.bytes for layer in layers)
    report = Report(size, overhead, "TensorFlow with TFRA", layers)
    return _completed(report, log.diagnostics, [log], [log])


def diagnostics_in(logs: Sequence[Log], budget: Budget | None) -> list[Diagnostic]:
    noted = [diagnostic for log in logs for diagnostic in log.diagnostics]
    if unpacked := {d.layer: d for d in noted if d.code in STAYS_FLOAT}:
        first = next(iter(unpacked.values()))
        cause = f"{counted(len(unpacked), 'binary layer')} stayed unpacked."
        example = f"For {first.layer!r}: {in_words(first)}."
        noted.append(Diagnostic(Code.UNPACKED_LAYERS, first.pass_name, "", f"{cause} {example}"))
    if budget and budget.calls and not budget.stride:
        cause = "The lossy passes were chosen on random inputs, which may mislead."
        noted.append(Diagnostic(Code.SEEDED_SEARCH, "max_size", "", cause, "Give --data."))
    return noted


def add(report: Report, diagnostic: Diagnostic) -> None:
    report.diagnostics.append(diagnostic)
    if diagnostic.code in WARNINGS:
        report.warnings.append(in_words(diagnostic))
    else:
        reason = "binary, but computed in float: " * (diagnostic.code in STAYS_FLOAT)
        reason += in_words(diagnostic)
        report.declines.append(Decline(diagnostic.pass_name, diagnostic.layer, reason))


def forget(report: Report, pass_name: str) -> None:
    """The warnings of one step, which is about to run again."""
    stale = [each for each in report.diagnostics if each.pass_name == pass_name]
    report.diagnostics = [each for each in report.diagnostics if each not in stale]
    report.warnings = [text for text in report.warnings if text not in map(in_words, stale)]


def _completed(
    report: Report, diagnostics: Sequence[Diagnostic], logs: Sequence[Log], passes: Sequence[Log]
) -> Report:
    report.passes = [PassResult(x.pass_name, x.changes) for x in logs if x.changes or x in passes]
    report.losses = [loss for log in logs for loss in log.losses]
    for diagnostic in diagnostics:
        add(report, diagnostic)
    return report
