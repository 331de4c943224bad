"""What each curriculum costs in training speed, and the tagger's accuracy.

With a folder as its argument, it instead trains each one briefly on the mix.
"""

import sys
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from machine import corpora, corpus_paths, hardware, print_row

import firstwords
from firstwords.pretraining.curricula.tagger import Tagger
from firstwords.pretraining.data import prepare_training_data
from firstwords.pretraining.learner import new_learner, new_train_step, with_curriculum
from firstwords.pretraining.recipe import read_recipe, resolve, with_size
from firstwords.text.conllu import read_conllu
from firstwords.text.corpus.sources import find_sources
from firstwords.text.corpus.word_classes import LETTERS, letter_of

TURNS, STEPS_A_TURN, SHORT_RUN_STEPS = 30, 3, 100
SOURCES = "childes_na,gutenberg_children,wikipedia"
CURRICULA: dict[str, dict[str, Any]] = {
    "None": {},
    "None, on passages": {"unit": "passage"},
    "`as-given`": {"order": "as-given"},
    "`reversed`": {"order": "reversed"},
    "`source-by-source`": {"order": {"kind": "source-by-source", "sources": SOURCES}},
    "`contextualizer`": {"order": "contextualizer"},
    "Its control": {"order": {"kind": "contextualizer", "repack": False}},
    "`source-difficulty`": {"order": {"kind": "source-difficulty", "sources": SOURCES}},
    "`unigram-perplexity`": {"order": "unigram-perplexity"},
    "`own-perplexity`": {"order": {"kind": "own-perplexity", "refresh_share": 0.5}},
    "`token-id`": {"vocabulary": "token-id"},
    "`word-class`": {"vocabulary": "word-class"},
    "`both`": {"vocabulary": "both"},
    "`sequential`": {"objective": "sequential"},
    "`multitask`": {"objective": "multitask"},
    "`staged`": {"objective": "staged"},
}


def changes(curriculum: dict[str, Any]) -> dict[str, Any]:
    """Inputs are blocks, as in CLIMB, so that their lengths hardly depend on the order."""
    section = {"order": "shuffled", **curriculum}
    return {"data.unit": section.pop("unit", "block"), "curriculum": section}


def stepping(curriculum: dict[str, Any]) -> Callable[[float], tuple[int, float]]:
    """Takes a few steps at a share of the run, and gives their tokens and seconds."""
    recipe = resolve(
        with_size(read_recipe("climb"), "laptop"), {**changes(curriculum), "train.threads": 1}
    )
    data = prepare_training_data(find_sources(corpus_paths("mix")), recipe)
    sampler, learner = data.sampler, new_learner(recipe, data.tokenizer)
    train_step = new_train_step(with_curriculum(learner, recipe, data), recipe, torch.device("cpu"))

    def turn(progress: float) -> tuple[int, float]:
        tokens, started, first = 0, time.perf_counter(), int(progress * sampler.steps)
        for step in range(first, first + STEPS_A_TURN):
            train_step.step(batch := sampler.batch(step), step, sampler.steps)
            tokens += len(batch.ids)
        return tokens, time.perf_counter() - started

    turn(0)
    return turn


def costs() -> None:
    contenders = {name: stepping(curriculum) for name, curriculum in CURRICULA.items()}
    turns = np.array([[turn(n / TURNS) for turn in contenders.values()] for n in range(TURNS)])
    speeds = turns[..., 0].sum(0) / turns[..., 1].sum(0)
    by_turn = turns[..., 0] / turns[..., 1]
    quartiles = np.quantile(by_turn / by_turn[:, :1], [0.25, 0.75], axis=0).T
    print_row(["Curriculum", "Tokens/s", "Against none"], header=True)
    for name, speed, (low, high) in zip(contenders, speeds, quartiles, strict=True):
        print_row([name, f"{speed:,.0f}", f"{speed / speeds[0]:.2f} ({low:.2f}-{high:.2f})"])


def tagger_accuracy() -> None:
    folder = corpora().parent / "eval/ud_english_ewt"
    dev, test = (
        [s.tagged_words("upos") for s in read_conllu(folder / f"en_ewt-ud-{part}.conllu")]
        for part in ("dev", "test")
    )
    gold = [LETTERS.index(letter_of(tag)) for _, tag in chain(*test)]
    right = Tagger(dev).tag([[word for word, _ in sentence] for sentence in test]) == gold
    print(f"\nTagger: {right.mean():.1%} of {len(right):,} test words, trained on the dev file.")


def short_runs(folder: Path) -> None:
    print_row(["Curriculum", "Words seen", "Held-out loss"], header=True)
    for number, (name, curriculum) in enumerate(CURRICULA.items()):
        how = {"recipe": "climb", "size": "laptop", "set": changes(curriculum)}
        run = firstwords.train(
            corpus_paths("mix"), folder / str(number), steps=SHORT_RUN_STEPS, **how
        )
        print_row([name, f"{run.words_seen:,}", f"{run.held_out_loss:.2f}"])


if __name__ == "__main__":
    print(hardware(), end="\n\n")
    if sys.argv[1:]:
        short_runs(Path(sys.argv[1]))
    else:
        costs()
        tagger_accuracy()
