"""The report of a conversion: the file's survey, and what the passes said."""

from collections.abc import Sequence

from lce_convert.log import STAYS_FLOAT, Log
from lce_convert.report.data import PassResult, Report
from lce_convert.report.survey import survey
from lce_convert.text import counted


def assemble(content: bytes, logs: Sequence[Log]) -> Report:
    declines = [decline for log in logs for decline in log.declines]
    report = survey(content, declines)
    report.declines = declines
    report.passes = [
        PassResult(log.pass_name, log.changes) for log in logs if log.changes or log.was_requested
    ]
    report.losses = [loss for log in logs for loss in log.losses]
    report.warnings = warnings_in(logs)
    return report


def warnings_in(logs: Sequence[Log]) -> list[str]:
    warnings = [warning for log in logs for warning in log.warnings]
    for log in logs:
        if log.was_requested and not log.changes:
            why = (
                f" For layer {log.declines[0].layer!r}: {log.declines[0].reason}."
                if log.declines
                else ""
            )
            warnings.append(f"The pass {log.pass_name} changed nothing.{why}")
    unpacked = {
        d.layer: d.reason for log in logs for d in log.declines if d.reason.startswith(STAYS_FLOAT)
    }
    if unpacked:
        layer, reason = next(iter(unpacked.items()))
        warnings.append(
            f"{counted(len(unpacked), 'binary layer')} stayed unpacked. For {layer!r}: "
            f"{reason.removeprefix(STAYS_FLOAT)}."
        )
    return warnings
