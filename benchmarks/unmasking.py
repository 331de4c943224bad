"""Runs what the given folder lacks of the study in docs/unmasking.md, and draws its figure."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import firstwords

FIGURE = Path(__file__).parents[1] / "docs" / "unmasking.svg"
TITLES = ("Zorro, PLL", "Zorro, holistic", "QAMR, F1", "SRL, F1")
SETTINGS = ("childes", "wikipedia", "wikipedia, then books")
COLOUR = "#0072b2"


def main(folder: str) -> None:
    result = firstwords.study("unmasking", folder, scale="laptop", jobs=2)
    print(result)
    differences = result.comparison.comparisons
    tasks = dict.fromkeys(row.task for row in differences)
    figure, panels = plt.subplots(
        1, len(tasks), figsize=(8, 2), layout="constrained", sharex=True, sharey=True
    )
    for axes, task, title in zip(panels, tasks, TITLES, strict=True):
        rows = [row for row in differences if row.task == task]
        for setting, row in zip(SETTINGS, rows, strict=True):
            axes.plot(row.interval, [setting] * 2, color=COLOUR)
            axes.plot(row.difference, setting, "o", color=COLOUR)
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set_title(title, size=10)
        axes.set(ylim=(len(SETTINGS) - 0.5, -0.5))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("unmasking removal minus 80-10-10, in points, with 95% intervals", size=10)
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(FIGURE, metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1])
