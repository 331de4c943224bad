"""Trains each published recipe at its laptop size, for about five minutes, and scores it.

The argument is a folder for the runs. The same command goes on after an interruption.
"""

import sys
from pathlib import Path
from typing import Any

from machine import corpus_paths, hardware, print_row

import firstwords

MINUTES = 5
RECIPES = ["ltg-bert", "elc-bert", "gpt-bert", "boot-bert", "opt", "gpt2", "roberta", "t5"]


def train_and_print(label: str, run: Path, **how: Any) -> None:
    how |= {"clean": "none", "eval": ["zorro", "blimp"], "limit": 100}
    result = firstwords.train(corpus_paths("mix"), run, minutes=MINUTES, **how)
    counts = (result.parameters, result.steps, result.train_seconds, result.words_seen)
    print_row(
        [
            label,
            *(f"{n:,.0f}" for n in (*counts, result.tokens_seen / result.train_seconds)),
            result.results[0].method,
            *(f"{task.score:.1f}" for task in result.results),
        ]
    )


def main(folder: Path) -> None:
    print(hardware(), end="\n\n")
    counts = ["Parameters", "Steps", "Seconds", "Words seen", "Tokens/s"]
    print_row(["Recipe", *counts, "Method", "Zorro", "BLiMP"], header=True)
    for name in RECIPES:
        train_and_print(f"`{name}`", folder / name, recipe=name, size="laptop")
    teacher, llama = folder / "teacher", {"recipe": "baby-llama"}
    train_and_print("`baby-llama`'s teacher", teacher, size="laptop-teacher", **llama)
    train_and_print("`baby-llama`", folder / "baby-llama", size="laptop", teachers=teacher, **llama)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
