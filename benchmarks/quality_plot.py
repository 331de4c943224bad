"""Draws docs/quality.svg from two tables in docs/benchmarks.md: the default's and BabyBERTa's."""

from statistics import fmean

from figures import BLUE, DOCS, ORANGE, row_of_panels, save
from matplotlib.axes import Axes

# BabyLM 2026's GPT-2 baseline, on `blimp_filtered`.
PUBLISHED_BLIMP = 65.1


def table(heading: str) -> list[dict[str, str]]:
    """Return the rows of the first table under a heading."""
    section = (DOCS / "benchmarks.md").read_text("utf-8").partition(f"\n## {heading}\n")[2]
    lines = section[section.index("\n|") :].strip().partition("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def draw_default(axes: Axes, corpus: str) -> None:
    """Draw a dot for each run, and a line through the means."""
    wanted = ("`laptop`", corpus)
    rows = [row for row in table("The default recipe") if (row["Recipe"], row["Corpus"]) == wanted]
    points = [(int(row["Minutes"]), float(row["Score"])) for row in rows]
    times = sorted({minutes for minutes, _ in points})
    means = [fmean(score for minutes, score in points if minutes == t) for t in times]
    axes.plot(times, means, color=BLUE)
    axes.plot(*zip(*points, strict=True), "o", color=BLUE, markersize=4, label="the default")


def draw_babyberta(axes: Axes) -> None:
    for method, style in (("holistic", "-"), ("PLL", "--")):
        rows = [row for row in table("BabyBERTa") if row[f"90-10, {method}"]]
        minutes, scores = ([float(r[key]) for r in rows] for key in ("Minutes", f"90-10, {method}"))
        axes.plot(minutes, scores, style, color=ORANGE, label=f"BabyBERTa as it trains, {method}")


def label(axes: Axes, title: str, cores: str, minutes: list[int]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(minutes, list(map(str, minutes)))
    axes.minorticks_off()
    axes.margins(0.08)
    axes.set_title(title, size=10)
    axes.set(xlabel=f"minutes of training on {cores}")


def main() -> None:
    figure, (blimp, zorro) = row_of_panels(2, (7.6, 3.2))
    draw_default(blimp, "sample")
    blimp.axhline(PUBLISHED_BLIMP, color="grey", linestyle=":", linewidth=1)
    note, where = "BabyLM's GPT-2, on other text", (5, PUBLISHED_BLIMP)
    blimp.annotate(note, where, (0, 3), textcoords="offset points", color="grey", size=8)
    label(blimp, "BLiMP, from 9M words", "two cores", [5, 15, 60])
    blimp.set_ylabel("% correct (chance: 50)")

    draw_default(zorro, "childes")
    draw_babyberta(zorro)
    label(zorro, "Zorro, from 6M words", "one core", [1, 4, 15, 60, 240])
    legend = zorro.get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    save(figure, DOCS / "quality.svg")


if __name__ == "__main__":
    main()
