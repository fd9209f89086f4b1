"""The report of a conversion: the file's survey, and what the stages said."""

from collections.abc import Sequence

from lce_convert.common.diagnostics import STAYS_FLOAT, Code, Diagnostic, Log
from lce_convert.common.text import counted
from lce_convert.firmware import footprint
from lce_convert.firmware.plan import Plan
from lce_convert.firmware.program import bytes_of
from lce_convert.report.data import Budget, Firmware, Layer, PassResult
from lce_convert.report.report import Report
from lce_convert.report.survey import survey


def assemble(
    content: bytes,
    logs: Sequence[Log],
    passes: Sequence[Log],
    budget: Budget | None,
    in_c: Plan | None,
) -> Report:
    """A conversion's report. Each of `passes` has a row, as has any log that counted a change."""
    diagnostics = diagnostics_in(logs, budget)
    report = _completed(survey(content, diagnostics), diagnostics, logs, passes)
    report.budget = budget
    if in_c:
        report.runtime = _processors_for(in_c)
        report.firmware = Firmware(
            footprint.weight_bytes(in_c),
            footprint.ram_bytes(in_c),
            footprint.flash_bytes(in_c),
            footprint.shares(in_c),
            footprint.peak(in_c),
            sum(map(bytes_of, in_c.inputs.values())),
            footprint.ram_by_rows(in_c),
        )
    return report


def of_saved_model(size: int, log: Log) -> Report:
    layers = [Layer(x.layer, "float16", "lookup", x.bytes_after, x.bytes_after) for x in log.losses]
    overhead = size - sum(layer.bytes for layer in layers)
    report = Report(size, overhead, "TensorFlow with TFRA", layers)
    return _completed(report, log.diagnostics, [log], [log])


def _processors_for(plan: Plan) -> str:
    if not plan.fits_16_bits:
        return "any processor of 32 bits or more that has a C99 compiler"
    return "any processor that has a C99 compiler; on an AVR, the weights take RAM as well as flash"


def diagnostics_in(logs: Sequence[Log], budget: Budget | None) -> list[Diagnostic]:
    noted = [diagnostic for log in logs for diagnostic in log.diagnostics]
    if unpacked := {d.layer: d for d in noted if d.code in STAYS_FLOAT}:
        first = next(iter(unpacked.values()))
        cause = f"{counted(len(unpacked), 'low-bit layer')} stayed unpacked."
        example = f"For {first.layer!r}: {first.text}."
        noted.append(Diagnostic(Code.UNPACKED_LAYERS, first.pass_name, "", f"{cause} {example}"))
    if budget and budget.calls and not budget.stride:
        cause = "The lossy passes were chosen on random inputs, which may mislead."
        noted.append(Diagnostic(Code.SEEDED_SEARCH, "max_size", "", cause, "Give --data."))
    return noted


def _completed(
    report: Report, diagnostics: Sequence[Diagnostic], logs: Sequence[Log], passes: Sequence[Log]
) -> Report:
    report.passes = [PassResult(x.pass_name, x.changes) for x in logs if x.changes or x in passes]
    report.losses = [loss for log in logs for loss in log.losses]
    report.diagnostics = list(diagnostics)
    return report
