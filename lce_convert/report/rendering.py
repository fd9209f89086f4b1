"""The report as plain text."""

from lce_convert.common.diagnostics import WARNINGS, Diagnostic
from lce_convert.common.text import counted, plain, size, table
from lce_convert.report.data import Findings, Layer, Verification

SMALL = 64  # bytes: shapes, axes and other constants that are not weights
LONGEST_NAME = 40


def render(report: Findings, *, explain: bool = False) -> str:
    declines = _declines(report) if explain else ""
    sections = [_passes(report), _layers(report), _losses(report), declines]
    closing = [f"Runs on: {plain(report.runtime)}"]
    if report.verification:
        closing.append(_verification(report.verification))
        if report.verification.settings:
            closing.append(f"Ran on: {', '.join(report.verification.settings)}")
    return "\n\n".join(filter(None, [*sections, "\n".join(closing)]))


def in_words(diagnostic: Diagnostic) -> str:
    joint = " " if diagnostic.code in WARNINGS else "; "
    return joint.join(filter(None, (diagnostic.cause, diagnostic.cure)))


def _passes(report: Findings) -> str:
    rows = [
        (result.name, ", ".join(f"{n} x {what}" for what, n in result.changes.items()))
        for result in report.passes
    ]
    return table([(name, done or "nothing to do") for name, done in rows], "<<") if rows else ""


def _layers(report: Findings) -> str:
    def summed(title: str, total: int, layers: list[Layer]) -> tuple[str, ...]:
        ideal = f"{sum(layer.ideal_bytes for layer in layers):,}" if layers else ""
        return title, "", "", f"{total:,}", ideal, ""

    rows: list[tuple[str, ...]] = [("layer", "stored", "computed", "bytes", "ideal", "")]
    for x in (layer for layer in report.layers if not _is_trivial(layer)):
        name = x.name if len(x.name) <= LONGEST_NAME else "..." + x.name[3 - LONGEST_NAME :]
        rows.append((name, x.stored, x.computed, f"{x.bytes:,}", f"{x.ideal_bytes:,}", x.advice))
    if rest := list(filter(_is_trivial, report.layers)):
        rows.append(
            summed(f"({counted(len(rest), 'small one')})", sum(x.bytes for x in rest), rest)
        )
    parts = ", ".join(f"{n:,} for {what}" for what, n in report.overhead_parts.items())
    rows.append((*summed("(graph overhead)", report.overhead, [])[:-1], parts))
    rows.append(summed("total", report.size, report.layers))
    return table(rows, "<<<>><")


def _is_trivial(layer: Layer) -> bool:
    is_weight = layer.stored in ("1 bit", "shared", "float32")
    return layer.bytes < SMALL and not layer.advice and not is_weight


def _losses(report: Findings) -> str:
    rows = [
        (x.pass_name, x.layer, size(x.bytes_before), size(x.bytes_after), f"{x.error:.2e}")
        for x in report.losses
    ]
    titles = "lossy pass", "layer", "before", "after", "relative error"
    return table([titles, *rows], "<<>>>") if rows else ""


def _declines(report: Findings) -> str:
    rows = [(decline.pass_name, decline.layer, decline.reason) for decline in report.declines]
    titles = "declined by", "layer", "why"
    return table([titles, *rows], "<<<") if rows else "No rewrite was declined."


def _verification(result: Verification) -> str:
    calls = f"{counted(result.calls, 'call')} on {result.inputs} inputs"
    parts = [calls, f"largest error {result.error:.1e}"]
    if result.tolerance is not None:
        parts[-1] += f" (tolerance {result.tolerance:g})"
    if result.lossy and result.top1_agreement is not None:
        parts.append(f"top-1 agreement {result.top1_agreement:.1%}")
    if result.sign_flips:
        parts.append(f"{counted(result.sign_flips, 'sign')} flipped by rounding")
    is_proof = result.tolerance is not None and result.is_telling
    return f"{'Verified' if is_proof else 'Compared'}: {', '.join(parts)}"
