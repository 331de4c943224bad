"""Runs what the given folder lacks of the study in docs/unmasking.md, and draws its figure."""

import sys

from figures import BLUE, DOCS, row_of_panels, save

import firstwords

TITLES = ("Zorro, PLL", "Zorro, holistic", "QAMR, F1", "SRL, F1")
SETTINGS = ("childes", "wikipedia", "wikipedia, then books")


def main(folder: str) -> None:
    result = firstwords.study("unmasking", folder, scale="laptop", jobs=2)
    print(result)
    differences = result.comparison.comparisons
    tasks = dict.fromkeys(row.task for row in differences)
    figure, panels = row_of_panels(len(tasks), (8, 2), sharex=True, sharey=True)
    for axes, task, title in zip(panels, tasks, TITLES, strict=True):
        rows = [row for row in differences if row.task == task]
        for setting, row in zip(SETTINGS, rows, strict=True):
            axes.plot(row.interval, [setting] * 2, color=BLUE)
            axes.plot(row.difference, setting, "o", color=BLUE)
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set_title(title, size=10)
        axes.set(ylim=(len(SETTINGS) - 0.5, -0.5))
    figure.supxlabel("unmasking removal minus 80-10-10, in points, with 95% intervals", size=10)
    save(figure, DOCS / "unmasking.svg")


if __name__ == "__main__":
    main(sys.argv[1])
