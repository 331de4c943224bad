"""What each choice in `laptop-v1` is worth: equal time on the mix, with it undone.

The variants first take steps in turns, so that a slow spell of the machine hits them all alike.
Each then gets the steps that fit the recipe's time. Only the turns need an idle machine.

The argument is a folder for the runs. The same command goes on after an interruption.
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
from firstwords.pretraining.data import prepare_training_data
from firstwords.pretraining.learner import new_learner, new_train_step
from firstwords.pretraining.recipe import read_recipe, resolve, with_size
from firstwords.text.corpus.build import build_corpus
from firstwords.text.corpus.settings import CorpusSettings
from firstwords.text.corpus.sources import find_sources
from firstwords.training.device import choose_device

RECIPE, SIZE, STEPS, TURNS = "laptop-v1", "small", 300, 15
CHOICES: dict[str, dict[str, Any]] = {
    "The recipe": {},
    "Another seed": {"seed": 1},
    "AdamW for Muon": {"train.optimizer": "adamw", "train.lr": 3e-3},
    "The whole vocabulary for `rivals`": {"objective.rivals": None},
    "One table for input and output": {"model.tied": True},
    "No spelling": {"model.spelling": False},
    "No token shift, value residual or gates": {
        f"model.{name}": False for name in ("token_shift", "value_residual", "gated")
    },
    "GPT-BERT's hybrid objective, half masked": {
        "objective.kind": "hybrid",
        "objective.masked_share": 0.5,
        "objective.z_loss": 0,
        "objective.rivals": 500,
    },
    "4,096 tokens in the vocabulary": {"tokenizer.vocab_size": 4096},
    "Llama for `sprint`": {"model.kind": "llama", "model.feed_forward": 192},
}


def stepping(changes: dict[str, Any]) -> Callable[[int], float]:
    """Takes a step, and gives its seconds."""
    recipe = resolve(
        with_size(read_recipe(RECIPE), SIZE),
        {**changes, "train.steps": STEPS, "train.threads": 1},
    )
    data = prepare_training_data(find_sources(corpus_paths("mix")), recipe)
    train_step = new_train_step(new_learner(recipe, data.tokenizer), recipe, choose_device("cpu"))

    def step(number: int) -> float:
        started = time.perf_counter()
        train_step.step(data.sampler.batch(number), number, STEPS)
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


def bits_per_byte(run: Path, corpus: str) -> float:
    """Of the held-out sentences that fit any model here, with a byte for each one's end."""
    held_out = build_corpus(
        find_sources(corpus_paths(corpus)), CorpusSettings()
    ).held_out_sentences()
    sentences = [sentence for sentence in held_out if len(sentence) <= 300]
    nats = -sum(score.logprob for score in firstwords.score(run, sentences, method="causal"))
    return nats / math.log(2) / sum(len(sentence.encode()) + 1 for sentence in sentences)


def main(folder: Path) -> None:
    print(hardware(), end="\n\n")
    if not (timed := folder / "steps.json").exists():
        write_json(timed, steps_in_equal_time())
    print_row(["Change", "Steps", "Bits per byte", "Zorro", "BLiMP"], header=True)
    for number, (name, changes) in enumerate(CHOICES.items()):
        how = {"recipe": RECIPE, "size": SIZE, "steps": read_json(timed)[name], "set": changes}
        done = firstwords.train(corpus_paths("mix"), folder / str(number), **how)
        tests = firstwords.evaluate(done.run, ["zorro", "blimp"], method="causal", limit=100)
        scores = (f"{result.score:.1f}" for result in tests.results)
        print_row([name, done.steps, f"{bits_per_byte(done.run, 'mix'):.3f}", *scores])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
