"""What each choice in the default recipe is worth: equal time on the sample, with it undone.

The variants first take steps in turns, so that a slow spell of the machine hits them all alike.
Each then gets the steps that fit the recipe's time. Only the turns need an idle machine.

The arguments are a folder for the runs and, optionally, the numbers of some of the `CHOICES`. The
same command goes on after an interruption.
"""

import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from machine import corpus_paths, hardware, print_row

import firstwords
from firstwords.core.files import read_json, write_json
from firstwords.pretraining.data import read_tokens, training_data
from firstwords.pretraining.learner import SourceModels, new_train_step
from firstwords.pretraining.recipe import read_recipe, resolve, with_size
from firstwords.text.corpus.build import build_corpus
from firstwords.text.corpus.settings import CorpusSettings
from firstwords.text.corpus.sources import find_sources
from firstwords.training.device import choose_device

RECIPE, SIZE, CORPUS, STEPS, TURNS = "laptop", "small", "sample", 1200, 15
HELD_OUT_SENTENCES = 4000
CHOICES: dict[str, dict[str, Any]] = {
    "The recipe": {},
    "Another seed": {"seed": 1},
    "AdamW for Muon": {
        "train.optimizer": "adamw",
        "train.lr": 3e-3,
        "train.row_wise_lr_factor": 1.7,
    },
    "AdamW for the tables' RMSprop": {"train.row_wise_lr_factor": None},
    "8,192 tokens in the vocabulary": {"tokenizer.vocab_size": 8192},
    "No stems": {"model.stems": False},
    "With case variants": {"tokenizer.case_variants": True},
    "Lower case": {"tokenizer.lowercase": True},
    "Quotation marks around speech": {"corpus.bare_speech": False},
    "Passages only": {"data.unit": "passage"},
    "Sentences only": {"data.unit": "sentence"},
    "Separate tables for input and output": {"model.tied": False},
    "No spelling": {"model.spelling": False},
    "No token shift": {"model.token_shift": False},
    "No value residual or gates": {"model.value_residual": False, "model.gated": False},
    "4,000 negatives": {"objective.rivals": 4000},
}


def stepping(changes: dict[str, Any]) -> Callable[[int], float]:
    """Return a function that takes a step on one core, and gives its seconds."""
    changes = {**changes, "train.steps": STEPS, "train.threads": 1}
    recipe = resolve(with_size(read_recipe(RECIPE), SIZE), changes)
    tokens = read_tokens(find_sources(corpus_paths(CORPUS)), recipe)
    sampler, learner = (
        training_data(tokens, recipe).sampler,
        SourceModels(None, {}).learner(recipe, tokens),
    )
    train_step = new_train_step(learner, recipe, choose_device("cpu"))

    def step(number: int) -> float:
        with train_step.running(is_trial=True):
            started = time.perf_counter()
            train_step.step(sampler.batch(number), number, STEPS)
            return time.perf_counter() - started

    step(0)
    return step


def steps_in_equal_time() -> dict[str, int]:
    contenders = [stepping(changes) for changes in CHOICES.values()]
    seconds = np.array([[step(turn + 1) for step in contenders] for turn in range(TURNS)])
    speeds = np.median(seconds[:, :1] / seconds, axis=0)
    return {
        name: STEPS if "seed" in CHOICES[name] else round(STEPS * speed)
        for name, speed in zip(CHOICES, speeds, strict=True)
    }


def bits_per_byte(run: Path, bare_speech: bool) -> float:
    """Of a regular sample of the run's held-out sentences, with a byte for each one's end."""
    settings = CorpusSettings(bare_speech=bare_speech)
    held_out = build_corpus(find_sources(corpus_paths(CORPUS)), settings).held_out_sentences()
    sentences = held_out[:: max(len(held_out) // HELD_OUT_SENTENCES, 1)]
    nats = -sum(score.logprob for score in firstwords.score(run, sentences))
    return nats / math.log(2) / sum(len(sentence.encode()) + 1 for sentence in sentences)


def main(folder: Path, numbers: list[int]) -> None:
    print(hardware(), end="\n\n")
    if not (timed := folder / "steps.json").exists():
        write_json(timed, steps_in_equal_time())
    print_row(["Change", "Steps", "Bits per byte", "BLiMP"], header=True)
    for number in numbers or range(len(CHOICES)):
        name, changes = list(CHOICES.items())[number]
        how = {"recipe": RECIPE, "size": SIZE, "steps": read_json(timed)[name], "set": changes}
        done = firstwords.train(corpus_paths(CORPUS), folder / str(number), threads=1, **how)
        (blimp,) = firstwords.evaluate(done.run, "blimp_filtered", limit=100).results
        bits = bits_per_byte(done.run, changes.get("corpus.bare_speech", True))
        print_row([name, f"{done.steps:,}", f"{bits:.3f}", f"{blimp.score:.1f}"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(map(int, sys.argv[2:])))
