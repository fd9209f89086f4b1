"""The charts of the benchmarks page."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

Points = Sequence[tuple[float, float]]  # bytes, and an accuracy or an error


def draw(panels: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """Our figures as shares of LCE's, with a bar for each model."""
    figure = Figure(figsize=(12, 4.6), layout="constrained")
    for axes, (title, ratios) in zip(
        figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True
    ):
        bars = axes.barh(list(ratios), list(ratios.values()), color="#3b7dd8")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.axvline(1, color="#999999", linewidth=1, zorder=0)
        reach = 1.25 * max(1, *ratios.values())
        axes.set(title=title, xlim=(0, reach), xticks=[0, 1], xticklabels=["0", "LCE"])
        axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    _save(figure, path)


def draw_budgets(search: Points, singles: Points, lossless: float, path: Path) -> None:
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.axhline(100 * lossless, color="#999999", linewidth=1, label="with no lossy pass")
    for points, style, color, label in (
        (search, "o-", "#3b7dd8", "--max-size"),
        (singles, "x", "#c2571a", "one pass on every layer"),
    ):
        sizes, accuracies = zip(*sorted(points), strict=True)
        axes.plot(
            [n / 1e3 for n in sizes], [100 * a for a in accuracies], style, color=color, label=label
        )
    axes.set(xlabel="File size, KB", ylabel="Test accuracy, %")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    _save(figure, path)


def draw_errors(panels: Mapping[str, Mapping[str, Points]], path: Path) -> None:
    """Each tool's files by their size and error, with a panel for each model."""
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    styles = ("o-", "#3b7dd8"), ("s", "#c2571a"), ("^", "#3a8a4d")
    for axes, (title, tools) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for (label, points), (style, color) in zip(tools.items(), styles, strict=True):
            sizes, errors = zip(*sorted(points), strict=True)
            axes.plot([n / 1e6 for n in sizes], errors, style, color=color, label=label)
        axes.set(title=title, xlabel="File size, MB", ylabel="Error", xlim=0, ylim=0)
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
