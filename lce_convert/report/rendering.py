"""The report as plain text."""

import re
import shlex

from lce_convert.common.text import counted, plain, size, table
from lce_convert.report.data import (
    Accuracy,
    Budget,
    Expected,
    Findings,
    Firmware,
    Layer,
    Verification,
)

SMALL = 64  # bytes: shapes, axes and other constants that are not weights
LONGEST_NAME = 40
OTHER_ROUNDING = "Integer kernels may round a value one step otherwise, as onnxruntime's do"
# What a rule's name means to someone who has not read the pass.
_CHANGES = {
    "fuse step": "sign recognized",
    "fuse hint": "marked sign recognized",
    "fuse straight through": "straight-through estimator simplified",
    "cancel rescaling": "scaling of a sign removed",
}


def render(report: Findings, *, explain: bool = False) -> str:
    declines = _declines(report) if explain else ""
    firmware = report.firmware
    layers = _shares(report, firmware) if firmware and firmware.layers else _layers(report)
    sections = [_passes(report), layers, _losses(report), declines, _budget(report.budget)]
    closing = [f"Runs on: {plain(report.runtime)}."]
    closing += _memory(firmware) if firmware else []
    if result := report.verification:
        closing.append(_verification(result))
        closing += _end_to_end(result)
        closing += [f"Ran on: {_settings(result.settings)}."] if result.settings else []
        closing += [_expected(result.expected)] if result.expected else []
        closing += _accuracy(result.accuracy, report.budget) if result.accuracy else []
    return "\n\n".join(filter(None, [_headline(report), *sections, "\n".join(closing)]))


def _headline(report: Findings) -> str:
    result = report.verification
    if not (result and result.mostly_differs):
        return ""
    return (
        f"The outputs differ from the source's for {1 - (result.end_to_end_agreement or 0):.0%} of "
        f"the samples, by up to {result.end_to_end_error:.1e} of the largest output."
    )


def figure(accuracy: Accuracy, value: float | None) -> str:
    return f"{value:.1%}" if accuracy.metric == "accuracy" else f"{value:.4g}"


def _passes(report: Findings) -> str:
    rows = [
        (
            result.name,
            ", ".join(f"{n} x {_CHANGES.get(what, what)}" for what, n in result.changes.items()),
        )
        for result in report.passes
    ]
    cells = [(name, done or "nothing to do") for name, done in rows]
    return table([("step", "changes"), *cells], "<<") if rows else ""


def _layers(report: Findings) -> str:
    def summed(title: str, total: int, layers: list[Layer]) -> tuple[str, ...]:
        ideal = f"{sum(layer.ideal_bytes for layer in layers):,}" if layers else ""
        return title, "", "", f"{total:,}", ideal, ""

    rows: list[tuple[str, ...]] = [("layer", "stored as", "computed as", "bytes", "at best", "")]
    cut = [_cut(layer.name) for layer in report.layers]
    for x in (layer for layer in report.layers if not _is_trivial(layer)):
        name = x.name if cut.count(_cut(x.name)) > 1 else _cut(x.name)
        rows.append((name, x.stored, x.computed, f"{x.bytes:,}", f"{x.ideal_bytes:,}", x.advice))
    if rest := list(filter(_is_trivial, report.layers)):
        rows.append(
            summed(f"({counted(len(rest), 'small layer')})", sum(x.bytes for x in rest), rest)
        )
    parts = ", ".join(f"{n:,} for {what}" for what, n in report.overhead_parts.items())
    rows.append(summed("(graph overhead)", report.overhead, []))
    rows.append(summed("total", report.size, report.layers))
    return table(rows, "<<<>><") + (f"\nThe overhead, in bytes, is {parts}." if parts else "")


def _shares(report: Findings, firmware: Firmware) -> str:
    """The table of layers for C."""
    known = {layer.name: (layer.stored, layer.computed, layer.advice) for layer in report.layers}
    rows = [("layer", "stored as", "computed as", "flash", "RAM", "")]
    cut, total = [_cut(x.name) for x in firmware.layers], firmware.flash_bytes or 0
    for x in firmware.layers:
        stored, computed, advice = known.get(x.name, ("", "", ""))
        name = x.name if cut.count(_cut(x.name)) > 1 else _cut(x.name)
        rows.append((name, stored, computed, f"{x.flash:,}", f"{x.ram:,}", advice))
    rows.append(
        ("(shared code)", "", "", f"{total - sum(x.flash for x in firmware.layers):,}", "", "")
    )
    rows.append(("total", "", "", f"{total:,}", f"{firmware.ram_bytes:,}", ""))
    return table(rows, "<<<>><")


def _memory(firmware: Firmware) -> list[str]:
    lines = [
        f"Memory: the weights take {firmware.weight_bytes:,} bytes of flash, and a call needs "
        f"{firmware.ram_bytes:,} bytes of static RAM."
    ]
    if firmware.input_bytes and firmware.ram_by_rows_bytes:
        lines.append(
            f"With the input that is {firmware.ram_bytes + firmware.input_bytes:,} bytes, or "
            f"{firmware.ram_by_rows_bytes:,} if it comes row by row."
        )
    if firmware.peak:
        where = " to ".join(
            plain(_cut(name)) for name in dict.fromkeys([firmware.peak[0], firmware.peak[-1]])
        )
        lines.append(
            f"The peak of RAM is in {where}. The code's flash is estimated for a Cortex-M4."
        )
    return lines


def _cut(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else "..." + name[3 - LONGEST_NAME :]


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
    rows = [(decline.pass_name, decline.layer, decline.text) for decline in report.declines]
    titles = "declined by", "layer", "why"
    return table([titles, *rows], "<<<") if rows else "No rewrite was declined."


def _verification(result: Verification) -> str:
    inputs = "your samples" if result.inputs == "given" else "seeded random inputs"
    parts = [
        f"in {counted(result.calls, 'call')} on {inputs}, the largest error was {result.error:.1e}"
    ]
    if result.tolerance is not None:
        parts[-1] += f" (tolerance {result.tolerance:g})"
    if result.lossy and result.top1_agreement is not None:
        parts.append(
            f"The top class was the same in {result.top1_agreement:.1%} of cases (top-1 agreement)"
        )
    if result.lossy and result.cosine is not None:
        parts.append(f"The embeddings' mean cosine with the source's was {result.cosine:.4f}")
    if result.unsteady_calls:
        calls = counted(result.unsteady_calls, "call")
        parts.append(f"That leaves out {calls} in which the source differs as far from itself")
    if result.hard_calls:
        parts.append(f"No fault showed in {counted(result.hard_calls, 'call')} on hard inputs")
    if result.on_integer_kernels:
        parts.append(OTHER_ROUNDING)
    elif result.sign_flips:
        parts.append(f"Rounding flipped {counted(result.sign_flips, 'sign')}")
    is_proof = result.tolerance is not None and result.is_telling and not result.mostly_differs
    against = f" against {result.against}" if result.against else ""
    return f"{'Verified' if is_proof else 'Compared'}{against}: {'. '.join(parts)}."


def _expected(found: Expected) -> str:
    return (
        f"Your saved outputs: of {counted(found.samples, 'sample')}, "
        f"{found.source_agreement:.1%} agree for the source and {found.agreement:.1%} for the "
        f"file, whose largest error was {found.error:.1e}."
    )


def _end_to_end(result: Verification) -> list[str]:
    """A report before version 4 lacks it."""
    if result.end_to_end_error is None:
        return []
    error = f"the largest error was {result.end_to_end_error:.1e} of the largest output"
    if result.end_to_end_agreement is None:
        return [f"End to end: {error}."]
    return [f"End to end: {result.end_to_end_agreement:.1%} of the samples agree, and {error}."]


def _settings(settings: list[str]) -> str:
    text = ", ".join(settings)
    return re.sub(
        r"([^,]+) with XNNPACK, ?\1 without XNNPACK", r"\1 with and without XNNPACK", text
    )


def _budget(budget: Budget | None) -> str:
    if budget is None:
        return ""
    passes = plain(shlex.quote(budget.passes))
    limits = [
        f"{n:,} bytes{of}" for n, of in ((budget.limit, ""), (budget.ram_limit, " of RAM")) if n
    ]
    lines = [f"The file fits in {' and '.join(limits)} with:", f"    --passes {passes}"]
    if budget.latency is not None:
        lines.append(f"Its latency here is {budget.latency:.2f} times that without a limit.")
    return "\n".join(lines)


def _accuracy(found: Accuracy, budget: Budget | None) -> list[str]:
    def both(source: float | None, file: float | None) -> str:
        return f"{figure(found, source)} for the source and {figure(found, file)} for the file"

    samples = counted(found.samples, "sample") + (
        f" of the output {found.output!r}" if found.output else ""
    )
    lines = [f"{found.metric.capitalize()}: {both(found.source, found.file)}, on {samples}."]
    if found.unseen_samples:
        lines.append(
            f"The search used {found.samples - found.unseen_samples:,} of those samples. "
            f"On the other {found.unseen_samples:,}, it is "
            f"{both(found.unseen_source, found.unseen_file)}."
        )
    elif budget and budget.stride:
        lines.append("The search used those same samples, so the file may do worse on others.")
    return lines
