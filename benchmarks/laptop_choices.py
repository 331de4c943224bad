"""What each choice in the default recipe is worth: the same minutes on the mix, with it undone.

The argument is a folder for the runs. The same command goes on after an interruption.
"""

import math
import sys
from pathlib import Path
from typing import Any

from machine import corpus_paths, hardware, print_row

import firstwords
from firstwords.corpus.build import build_corpus
from firstwords.corpus.settings import CorpusSettings
from firstwords.corpus.sources import find_sources

MINUTES = 2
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
    print_row(["Change", "Words seen", "Bits per byte", "Zorro", "BLiMP"], header=True)
    for number, (name, changes) in enumerate(CHOICES.items()):
        how = {"size": "small", "minutes": MINUTES, "set": changes}
        done = firstwords.train(corpus_paths("mix"), folder / str(number), **how)
        tests = firstwords.evaluate(done.run, ["zorro", "blimp"], method="causal", limit=100)
        scores = (f"{result.score:.1f}" for result in tests.results)
        print_row([name, f"{done.words_seen:,}", f"{bits_per_byte(done.run, 'mix'):.3f}", *scores])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
