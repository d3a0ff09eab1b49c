"""The page's pictures."""

from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

_STYLES = {
    "New labels alone": ("#777777", ":"),
    "MULTIpLE": ("#e69f00", "--"),
    "IMTL": ("#d55e00", "-"),
    "Adjusted IMTL": ("#cc79a7", "-."),
    "Validated IMTL": ("#56b4e9", "-"),
    "Own normal, validated IMTL": ("#0072b2", "-"),
}


def accuracy(trials: pl.DataFrame, along: str, label: str, path: Path) -> None:
    """A panel for each plant, with a line for each of the main methods."""
    plants = trials.partition_by("plant", as_dict=True)
    figure = Figure(figsize=(8, 3.7), layout="constrained")
    panels = figure.subplots(1, len(plants), sharey=True)
    for axes, ((plant,), rows) in zip(panels, plants.items(), strict=True):
        for method, (colour, line) in _STYLES.items():
            means = rows.filter(method=method).group_by(along).agg(pl.mean("recall")).sort(along)
            steps = means[along].cast(pl.String).to_list()
            axes.plot(steps, 100 * means["recall"], line, color=colour, marker="o", label=method)
        axes.set(title=plant, xlabel=label)
        axes.grid(axis="y", color="#e5e5e5")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Accuracy, %")
    entries = panels[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)
