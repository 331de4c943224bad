"""Draws docs/quality.svg from the table of laptop_quality.py in docs/benchmarks.md."""

import re
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {"laptop-v1": "#0072b2", "babyberta": "#d55e00"}
PUBLISHED = 78.0


def minutes_and_zorro(recipe: str) -> list[tuple[int, float]]:
    page = (DOCS / "benchmarks.md").read_text()
    rows = re.findall(rf"^\| `{recipe}` \| childes \|(.*)", page, re.MULTILINE)
    return [(int(cells[0]), float(cells[5])) for cells in (row.split("|") for row in rows)]


def main() -> None:
    figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    for recipe, colour in COLOURS.items():
        points = minutes_and_zorro(recipe)
        times = sorted({minutes for minutes, _ in points})
        means = [fmean(score for minutes, score in points if minutes == time) for time in times]
        axes.plot(times, means, color=colour)
        axes.plot(*zip(*points, strict=True), "o", color=colour, markersize=4)
        axes.text(15.4, means[-1], recipe, color=colour, va="center")
    axes.axhline(PUBLISHED, color="grey", linestyle=":", linewidth=1)
    note = "published BabyBERTa: 260,000 steps, on other text"
    axes.text(0.2, PUBLISHED + 0.4, note, color="grey", va="bottom", size=9)
    axes.set(xlabel="minutes of training on two cores", ylabel="Zorro, % correct (chance: 50)")
    axes.set(xlim=(0, 18), xticks=[1, 4, 15])
    axes.spines[["top", "right"]].set_visible(False)
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(DOCS / "quality.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
