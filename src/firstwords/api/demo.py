"""A whole run, offline, on a generated language."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from firstwords.core.console import say
from firstwords.core.display import text_table
from firstwords.core.files import atomic_replace
from firstwords.core.runs import Run
from firstwords.results.types import TrainResult
from firstwords.text.corpus.synthetic import write_language

from .train import train


@dataclass(frozen=True)
class Demo:
    untrained: TrainResult
    trained: TrainResult

    def __str__(self) -> str:
        before, after = self.untrained.results[0], self.trained.results[0]
        scores = [(name, before.subsets[name], after.subsets[name]) for name in after.subsets]
        rows = [
            [n, f"{a:.1f}", f"{b:.1f}"]
            for n, a, b in [*scores, ("mean", before.score, after.score)]
        ]
        run = self.trained.run
        return (
            f"{text_table([['minimal pairs, % correct', 'untrained', 'trained'], *rows], 1)}\n\n"
            "The text and the test pairs are synthetic, from a small grammar. No test sentence is\n"
            "in the training text. The scores show that the toolkit works, and say nothing about\n"
            "real language.\n\n"
            "Next, score a sentence, or train on your own text:\n"
            f'  echo "the dogs sleeps here ." | firstwords score {run} --by word\n'
            "  firstwords train my_texts/ --words 1M --out runs/mine"
        )


def demo(out: Path) -> Demo:
    run = Run(out)
    run.require_unused()
    with tempfile.TemporaryDirectory() as scratch:
        corpus, suite = write_language(Path(scratch) / "language")
        say("Scoring an untrained model on a generated language.")
        untrained = train(corpus, Path(scratch) / "untrained", recipe="demo", steps=0, eval=suite)
        say("\nNow training one.")
        trained = train(corpus, out, recipe="demo", eval=suite)
    if not (out / "language").exists():
        with atomic_replace(out / "language") as partial:
            write_language(partial)
    return Demo(untrained, trained)
