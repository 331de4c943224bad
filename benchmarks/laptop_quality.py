"""The default recipe's scores after so many minutes, beside the first release's and `babyberta`'s.

    git worktree add ../release 8c34b52
    python benchmarks/laptop_quality.py runs/ sample-5
    python benchmarks/laptop_quality.py runs/release sample-15 --release ../release/src

The same command goes on after an interruption.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

from machine import corpus_paths, environment, hardware, print_row
from race import multiply_rate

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


def measure(run: Path, release: Path | None) -> None:
    """Train with this version or with the release, and score with this version."""
    recipe, corpus, minutes, seed = RUNS[run.name]
    command = [sys.executable, "-m", "firstwords", "train", *map(str, corpus_paths(corpus))]
    command += [f"--recipe={recipe}", f"--minutes={minutes}", f"--seed={seed}", f"--out={run}"]
    done = json.loads(subprocess.check_output([*command, "--json"], env=environment(release)))
    suite = "blimp_filtered" if corpus == "sample" else "zorro"
    (result,) = firstwords.evaluate(run, suite, method=METHODS[recipe]).results
    score = f"{on_the_other_pairs(result):.1f}"
    name = f"`{recipe}-v1`" if release and recipe != "babyberta" else f"`{recipe}`"
    counts = (f"{done[key]:,.0f}" for key in ("train_seconds", "parameters", "words_seen"))
    scores = [score, ""] if suite == "zorro" else ["", score]
    print_row([name, corpus, minutes, seed, *counts, *scores])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs go")
    parser.add_argument("runs", nargs="*", help=f"some of {', '.join(RUNS)}; by default, all")
    parser.add_argument("--release", type=Path, help="the src/ folder of a release to train with")
    given = parser.parse_args()
    print(f"{hardware()}; {multiply_rate(500) / 1e9:.0f} GFLOP/s in fp32", end="\n\n")
    counts = ["Seconds", "Parameters", "Words seen"]
    print_row(["Recipe", "Corpus", "Minutes", "Seed", *counts, "Zorro", "BLiMP"], header=True)
    for name in given.runs or RUNS:
        measure(given.folder / name, given.release)


if __name__ == "__main__":
    main()
