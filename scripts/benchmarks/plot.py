"""The README's plot: write speed against the peers."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_MODES = ["in memory", "durable, queued", "durable, a sync per block"]


def plot_peers(figures: list[dict[str, Any]], file: Path) -> None:
    figure = Figure(figsize=(10, 2.7), layout="constrained")
    for axes, mode in zip(figure.subplots(1, len(_MODES), sharex=True), _MODES, strict=True):
        speeds = {
            one["name"]: one["value"]
            for one in figures
            if one["section"].startswith(f"Against peers: standard, {mode},") and one["name"] != "lead"
        }
        names = sorted(speeds, key=speeds.__getitem__)
        colours = ["#1f6feb" if name == "shardstore" else "#b6bdc6" for name in names]
        axes.bar_label(
            axes.barh(names, [speeds[name] for name in names], color=colours), fmt="%.2f", padding=3
        )
        axes.set_title(mode, loc="right", fontsize=11)
        axes.set(xlabel="million writes a second", xmargin=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(file, dpi=100)
