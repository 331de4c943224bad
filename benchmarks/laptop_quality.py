"""The default recipe's scores after so many minutes, beside `babyberta`'s.

The arguments are a folder for the runs and, optionally, the names of some of the `RUNS`. The same
command goes on after an interruption. It draws docs/quality.svg once the curve's runs are there.
"""

import sys
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt
from machine import corpus_paths, hardware, print_row

import firstwords

# The first pairs of each paradigm served to choose the recipe's settings.
TUNED_ON = 100
# Recipe, corpus, minutes and seed.
RUNS = {
    **{f"laptop-15-{seed}": ("laptop", "childes", 15, seed) for seed in range(3)},
    **{f"laptop-{minutes}": ("laptop", "childes", minutes, 0) for minutes in (1, 4)},
    **{f"babyberta-{minutes}": ("babyberta", "childes", minutes, 0) for minutes in (1, 4, 15)},
    "encoder-15": ("laptop-encoder", "childes", 15, 0),
    "laptop-mix-60": ("laptop", "mix", 60, 0),
}


def on_the_other_pairs(result: firstwords.TaskResult) -> float:
    by_paradigm: dict[str, list[float]] = {}
    for row in result.rows:
        if row["item"] > TUNED_ON:
            by_paradigm.setdefault(row["subset"], []).append(row["correct"])
    return 100 * fmean(map(fmean, by_paradigm.values()))


def measure(folder: Path, name: str) -> float:
    recipe, corpus, minutes, seed = RUNS[name]
    how = {"recipe": recipe, "minutes": minutes, "seed": seed}
    suites = ["zorro", "blimp"] if corpus == "mix" else ["zorro"]
    done = firstwords.train(corpus_paths(corpus), folder / name, eval=suites, **how)
    scores = [on_the_other_pairs(result) for result in done.results]
    counts = (done.train_seconds, done.parameters, done.words_seen)
    print_row([recipe, corpus, seed, *(f"{n:,.0f}" for n in counts), *(f"{s:.1f}" for s in scores)])
    return scores[0]


def draw(zorro: dict[str, float]) -> None:
    figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
    for recipe, colour in (("laptop", "#0072b2"), ("babyberta", "#d55e00")):
        points = [(RUNS[n][2], s) for n, s in zorro.items() if RUNS[n][:2] == (recipe, "childes")]
        times = sorted({minutes for minutes, _ in points})
        means = [fmean(score for minutes, score in points if minutes == time) for time in times]
        axes.plot(times, means, color=colour)
        axes.plot(*zip(*points, strict=True), "o", color=colour, markersize=4)
        axes.text(15.4, means[-1], recipe, color=colour, va="center")
    axes.axhline(78, color="grey", linestyle=":", linewidth=1)
    axes.text(18, 77.4, "published BabyBERTa,\non other text", color="grey", ha="right", va="top")
    axes.set(xlabel="minutes of training on two cores", ylabel="Zorro, % correct")
    axes.set(xlim=(0, 18), ylim=(50, None), xticks=[1, 4, 15])
    axes.spines[["top", "right"]].set_visible(False)
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(Path(__file__).parents[1] / "docs" / "quality.svg", metadata={"Date": None})


def main(folder: Path, names: list[str]) -> None:
    print(hardware(), end="\n\n")
    counts = ["Seconds", "Parameters", "Words seen"]
    print_row(["Recipe", "Corpus", "Seed", *counts, "Zorro", "BLiMP"], header=True)
    zorro = {name: measure(folder, name) for name in names or RUNS}
    if zorro.keys() >= {name for name, run in RUNS.items() if run[1] == "childes"}:
        draw(zorro)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
