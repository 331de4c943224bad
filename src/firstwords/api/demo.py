"""`firstwords demo`: a complete training run on a synthetic language, with no network."""

import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firstwords.core.console import say
from firstwords.core.display import text_table
from firstwords.core.files import atomic_replace
from firstwords.core.runs import Run
from firstwords.core.settings import flatten
from firstwords.pretraining.stored_recipe import read_stored_recipe
from firstwords.results.types import TrainResult
from firstwords.text.corpus.synthetic import write_language

from .train import train

# The default recipe, cut down. Compiling its kernels, or starting workers, would take longer
# than these few steps.
SETTINGS: dict[str, Any] = {
    "size": "tiny",
    "steps": 75,
    "threads": 1,
    "set": {"train.batch_tokens": 500, "train.compile": False, "train.log_steps": 5},
}


@dataclass(frozen=True)
class Demo:
    """The demo model's results before and after training. It prints as a table."""

    untrained: TrainResult
    trained: TrainResult

    def __str__(self) -> str:
        before, after = self.untrained.results[0], self.trained.results[0]
        rows = [["minimal pairs, % correct", "untrained", "trained"]]
        for name, score in after.subsets.items():
            rows.append([name, f"{before.subsets[name]:.1f}", f"{score:.1f}"])
        rows.append(["mean", f"{before.score:.1f}", f"{after.score:.1f}"])
        run, quoted = self.trained.run, shlex.quote(self.trained.run.as_posix())
        return (
            f"{text_table(rows, 1)}\n\n"
            "The text and the test pairs are synthetic, from a small grammar. No test sentence is\n"
            "in the training text. The scores show that the toolkit works, and say nothing about\n"
            "real language.\n\n"
            f"Open the report, {run / 'report.html'}, in a browser.\n"
            "Next, score a sentence, or train on your own text:\n"
            f'  echo "the dogs sleeps here ." | firstwords score {quoted} --by word\n'
            "  firstwords train my_texts/ --words 1M --out runs/mine"
        )


def demo(out: Path) -> Demo:
    """Evaluate a tiny default model on a synthetic language, before and after training it.

    Args:
        out: The run's folder. The corpus and the minimal pairs are also saved in `out/language`.

    Returns:
        The results of the untrained and of the trained model.
    """
    run = Run(out)
    run.require_unused()
    # The first release's demo trained the recipe `demo`, and its runs go on with that.
    is_old = run.started() and flatten(read_stored_recipe(run)).get("model.kind") == "roberta"
    settings = {"recipe": "demo"} if is_old else SETTINGS
    with tempfile.TemporaryDirectory() as scratch:
        corpus, suite = write_language(Path(scratch) / "language")
        say("Scoring an untrained model on a generated language.")
        untrained = train(
            corpus, Path(scratch) / "untrained", eval=suite, **settings | {"steps": 0}
        )
        say("\nNow training one.")
        trained = train(corpus, out, eval=suite, **settings)
    if not (out / "language").exists():
        with atomic_replace(out / "language") as partial:
            write_language(partial)
    return Demo(untrained, trained)
