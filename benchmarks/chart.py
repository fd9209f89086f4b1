"""Our figures as shares of LCE's, a bar a model."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def draw(panels: Mapping[str, Mapping[str, float]], path: Path) -> None:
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
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
