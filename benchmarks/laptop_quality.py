"""The default recipe's scores after so many minutes, beside `babyberta`'s.

The arguments are a folder for the runs and, optionally, the names of some of the `RUNS`. The same
command goes on after an interruption.
"""

import sys
from pathlib import Path
from statistics import fmean

from machine import corpus_paths, hardware, print_row

import firstwords

# The first pairs of each paradigm served to choose the recipe's settings.
TUNED_ON = 100
# Early in its training, BabyBERTa does better by its paper's holistic score than by PLL.
METHODS = {"laptop": "causal", "laptop-encoder": "pll", "babyberta": "holistic"}
# Recipe, corpus, minutes and seed.
RUNS = {
    **{f"laptop-15-{seed}": ("laptop", "childes", 15, seed) for seed in range(3)},
    **{f"laptop-{minutes}": ("laptop", "childes", minutes, 0) for minutes in (1, 4)},
    **{f"babyberta-{minutes}": ("babyberta", "childes", minutes, 0) for minutes in (1, 15)},
    "encoder-15": ("laptop-encoder", "childes", 15, 0),
    **{f"sample-{minutes}": ("laptop", "sample", minutes, 0) for minutes in (5, 15, 60)},
}


def on_the_other_pairs(result: firstwords.TaskResult) -> float:
    by_paradigm: dict[str, list[float]] = {}
    for row in result.rows:
        if row["item"] > TUNED_ON:
            by_paradigm.setdefault(row["subset"], []).append(row["correct"])
    return 100 * fmean(map(fmean, by_paradigm.values()))


def measure(folder: Path, name: str) -> None:
    recipe, corpus, minutes, seed = RUNS[name]
    how = {"recipe": recipe, "minutes": minutes, "seed": seed}
    done = firstwords.train(corpus_paths(corpus), folder / name, **how)
    suite = "blimp_filtered" if corpus == "sample" else "zorro"
    (result,) = firstwords.evaluate(done.run, suite, method=METHODS[recipe]).results
    score = f"{on_the_other_pairs(result):.1f}"
    counts = (f"{n:,.0f}" for n in (done.train_seconds, done.parameters, done.words_seen))
    print_row(
        [
            f"`{recipe}`",
            corpus,
            minutes,
            seed,
            *counts,
            *([score, ""] if suite == "zorro" else ["", score]),
        ]
    )


def main(folder: Path, names: list[str]) -> None:
    print(hardware(), end="\n\n")
    counts = ["Seconds", "Parameters", "Words seen"]
    print_row(["Recipe", "Corpus", "Minutes", "Seed", *counts, "Zorro", "BLiMP"], header=True)
    for name in names or RUNS:
        measure(folder, name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
