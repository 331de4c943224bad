"""Draws docs/quality.svg from the table of laptop_quality.py in docs/benchmarks.md."""

import re
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

DOCS = Path(__file__).parents[1] / "docs"
LINES = {
    "laptop": ("the default", "#0072b2"),
    "laptop-v1": ("laptop-v1", "#009e73"),
    "babyberta": ("BabyBERTa's recipe", "#d55e00"),
}


class Panel(NamedTuple):
    corpus: str
    title: str
    minutes: list[int]
    published: float
    note: str


PANELS = [
    Panel("sample", "BLiMP, from 9M words", [5, 15, 60], 65.1, "BabyLM's GPT-2, on other text"),
    Panel("childes", "Zorro, from 6M words", [1, 4, 15], 78.0, "BabyBERTa, on other text"),
]


def minutes_and_scores(recipe: str, corpus: str) -> list[tuple[int, float]]:
    page = (DOCS / "benchmarks.md").read_text("utf-8")
    rows = re.findall(rf"^\| `{recipe}` \| {corpus} \|(.*)", page, re.MULTILINE)
    return [(int(row[0]), float(row[5] + row[6])) for row in (row.split("|") for row in rows)]


def draw(axes: Axes, panel: Panel) -> None:
    """Draw a dot for each run, and a line through the means."""
    for recipe, (label, colour) in LINES.items():
        if points := minutes_and_scores(recipe, panel.corpus):
            times = sorted({minutes for minutes, _ in points})
            means = [fmean(score for minutes, score in points if minutes == t) for t in times]
            axes.plot(times, means, color=colour)
            axes.plot(*zip(*points, strict=True), "o", color=colour, markersize=4, label=label)
    axes.axhline(panel.published, color="grey", linestyle=":", linewidth=1)
    where = (panel.minutes[0], panel.published)
    axes.annotate(panel.note, where, (0, 3), textcoords="offset points", color="grey", size=8)
    axes.set_xscale("log")
    axes.set_xticks(panel.minutes, list(map(str, panel.minutes)))
    axes.minorticks_off()
    axes.margins(0.08)
    axes.set_title(panel.title, size=10)
    axes.set(xlabel="minutes of training on two cores")
    axes.spines[["top", "right"]].set_visible(False)


def main() -> None:
    figure, both = plt.subplots(1, 2, figsize=(7.6, 3.2), layout="constrained")
    for axes, panel in zip(both, PANELS, strict=True):
        draw(axes, panel)
    both[0].set_ylabel("% correct (chance: 50)")
    figure.legend(
        *both[1].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(DOCS / "quality.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
