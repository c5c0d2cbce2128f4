"""The plot of a run's learning curves."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from raygraph.metrics import headline

# Fixed, since an automatic layout draws the figure twice.
_MARGINS = {"left": 0.08, "right": 0.98, "bottom": 0.14, "top": 0.95, "wspace": 0.25}


def plot_curves(path: Path, metrics: dict[str, Any]) -> None:
    epochs = metrics["epochs"]
    figure = Figure((9, 3.4))
    names = ["loss", *filter(None, [headline(epochs[0], "train") or headline(epochs[0], "val")])]
    (panels,) = figure.subplots(1, len(names), squeeze=False, gridspec_kw=_MARGINS)
    for axes, name in zip(panels, names, strict=True):
        for split in ("train", "val"):
            if f"{split}_{name}" in epochs[0]:
                values = [epoch[f"{split}_{name}"] for epoch in epochs]
                axes.plot([epoch["epoch"] for epoch in epochs], values, ".-", label=split)
        axes.axvline(metrics["best_epoch"], color="grey", linestyle=":", label="kept")
        axes.set(xlabel="epoch", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    figure.savefig(path, dpi=110)
