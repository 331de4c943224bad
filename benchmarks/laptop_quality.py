"""The default recipe's scores after so many minutes, and on childes those of `laptop-v1`.

    python benchmarks/laptop_quality.py runs/ sample-5

The same command goes on after an interruption.
"""

import argparse
from pathlib import Path
from statistics import fmean

from machine import corpus_paths, hardware, print_row
from race import multiply_rate

import firstwords

# The first pairs of each paradigm served to choose the recipe's settings.
TUNED_ON = 100
# childes gets one core, as BabyBERTa does in babyberta_full.py.
CORES = {"childes": 1, "sample": 2}
SUITES = {"childes": "zorro", "sample": "blimp_filtered"}
# Recipe, corpus, minutes and seed.
RUNS = {
    **{f"childes-{minutes}": ("laptop", "childes", minutes, 0) for minutes in (1, 4)},
    **{f"childes-15-{seed}": ("laptop", "childes", 15, seed) for seed in range(3)},
    **{f"childes-15-v1-{seed}": ("laptop-v1", "childes", 15, seed) for seed in range(3)},
    **{f"sample-{minutes}": ("laptop", "sample", minutes, 0) for minutes in (5, 60)},
}


def on_the_other_pairs(result: firstwords.TaskResult) -> float:
    by_paradigm: dict[str, list[float]] = {}
    for row in result.rows:
        if row["item"] > TUNED_ON:
            by_paradigm.setdefault(row["subset"], []).append(row["correct"])
    return 100 * fmean(map(fmean, by_paradigm.values()))


def measure(run: Path) -> None:
    recipe, corpus, minutes, seed = RUNS[run.name]
    cores, suite = CORES[corpus], SUITES[corpus]
    done = firstwords.train(
        corpus_paths(corpus),
        run,
        recipe=recipe,
        minutes=minutes,
        seed=seed,
        threads=cores,
        eval=suite,
    )
    counts = (f"{count:,.0f}" for count in (done.train_seconds, done.parameters, done.words_seen))
    score = f"{on_the_other_pairs(done.results[0]):.1f}"
    print_row([f"`{recipe}`", corpus, cores, minutes, seed, *counts, f"`{suite}`", score])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs go")
    parser.add_argument("runs", nargs="*", help=f"some of {', '.join(RUNS)}; by default, all")
    given = parser.parse_args()
    print(f"{hardware()}; {multiply_rate(500) / 1e9:.0f} GFLOP/s in fp32", end="\n\n")
    design = ["Recipe", "Corpus", "Cores", "Minutes", "Seed"]
    counts = ["Seconds", "Parameters", "Words seen"]
    print_row([*design, *counts, "Test", "Score"], header=True)
    for name in given.runs or RUNS:
        measure(given.folder / name)


if __name__ == "__main__":
    main()
