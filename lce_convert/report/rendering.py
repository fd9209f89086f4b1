"""The report as plain text."""

from lce_convert.report.data import Layer, Report, Verification
from lce_convert.text import counted, plain, size, table

SMALL = 64  # bytes: shapes, axes and other constants that are not weights
LONGEST_NAME = 40


def render(report: Report, *, explain: bool = False) -> str:
    sections = [
        _passes(report),
        _layers(report),
        _losses(report),
        _declines(report) if explain else "",
    ]
    closing = [f"Runs on: {plain(report.runtime)}"]
    if report.verification:
        closing.append(_verification(report.verification))
    return "\n\n".join(filter(None, [*sections, "\n".join(closing)]))


def _passes(report: Report) -> str:
    rows = [
        (
            result.name,
            ", ".join(f"{count} x {what}" for what, count in result.changes.items())
            or "nothing to do",
        )
        for result in report.passes
    ]
    return table(rows, "<<") if rows else ""


def _layers(report: Report) -> str:
    shown = [layer for layer in report.layers if not _is_trivial(layer)]
    rest = [layer for layer in report.layers if _is_trivial(layer)]
    rows = [("layer", "stored", "computed", "bytes", "ideal", "")]
    for layer in shown:
        name = (
            layer.name
            if len(layer.name) <= LONGEST_NAME
            else "..." + layer.name[3 - LONGEST_NAME :]
        )
        rows.append(
            (
                name,
                layer.stored,
                layer.computed,
                f"{layer.bytes:,}",
                f"{layer.ideal_bytes:,}",
                layer.advice,
            )
        )
    if rest:
        small, ideal = sum(layer.bytes for layer in rest), sum(layer.ideal_bytes for layer in rest)
        rows.append(
            (f"({counted(len(rest), 'small one')})", "", "", f"{small:,}", f"{ideal:,}", "")
        )
    rows.append(("(graph overhead)", "", "", f"{report.overhead:,}", "", ""))
    rows.append(
        (
            "total",
            "",
            "",
            f"{report.size:,}",
            f"{sum(layer.ideal_bytes for layer in report.layers):,}",
            "",
        )
    )
    return table(rows, "<<<>><")


def _is_trivial(layer: Layer) -> bool:
    return (
        layer.bytes < SMALL
        and not layer.advice
        and layer.stored not in ("1 bit", "shared", "float32")
    )


def _losses(report: Report) -> str:
    rows = [
        (x.pass_name, x.layer, size(x.bytes_before), size(x.bytes_after), f"{x.error:.2e}")
        for x in report.losses
    ]
    return (
        table([("lossy pass", "layer", "before", "after", "relative error"), *rows], "<<>>>")
        if rows
        else ""
    )


def _declines(report: Report) -> str:
    rows = [(decline.pass_name, decline.layer, decline.reason) for decline in report.declines]
    return (
        table([("declined by", "layer", "why"), *rows], "<<<")
        if rows
        else "No rewrite was declined."
    )


def _verification(result: Verification) -> str:
    parts = [
        f"{counted(result.calls, 'call')} on {result.inputs} inputs",
        f"largest error {result.error:.1e}",
    ]
    if result.tolerance is not None:
        parts[-1] += f" (tolerance {result.tolerance:g})"
    if result.lossy and result.top1_agreement is not None:
        parts.append(f"top-1 agreement {result.top1_agreement:.1%}")
    if result.sign_flips:
        parts.append(f"{counted(result.sign_flips, 'sign')} flipped by rounding")
    return f"{'Compared' if result.tolerance is None else 'Verified'}: {', '.join(parts)}"
