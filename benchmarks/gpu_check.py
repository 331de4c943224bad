"""Times a GPU's training step beside transformers', and runs a short recipe. It needs no data.

The argument is a folder for the results. `--on-cpu` rehearses all of it with a tiny model.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from machine import hardware
from transformers_models import transformers_model

import firstwords
from firstwords.models.language_model import new_model
from firstwords.pretraining.data import prepare_training_data
from firstwords.pretraining.learner import new_train_step
from firstwords.pretraining.recipe import read_recipe, resolve
from firstwords.text.corpus.sources import find_sources
from firstwords.text.corpus.synthetic import write_language
from firstwords.training.loop import prefetched
from firstwords.training.schedule import Schedule

ON_CPU = "--on-cpu" in sys.argv
DEVICE = torch.device("cpu" if ON_CPU else "cuda")
TINY = {"model.layers": 1, "model.width": 48, "model.feed_forward": 64, "train.batch_tokens": 512}
CHANGES: dict[str, Any] = {"train.compile": True, **(TINY if ON_CPU else {})}
WARM_UP, TURNS, STEPS, RECIPE_STEPS = (1, 1, 2, 4) if ON_CPU else (10, 5, 20, 400)


def seconds(step: Callable[[], object], count: int) -> float:
    wait = torch.cpu.synchronize if ON_CPU else torch.cuda.synchronize
    wait()
    started = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return time.perf_counter() - started


def speed(corpus: Path) -> dict[str, Any]:
    """Ours makes its batches as it goes, and samples its softmax.

    The baseline's batches are on the device already, and it has the whole softmax.
    """
    total = WARM_UP + TURNS * STEPS
    recipe = resolve(read_recipe("strict-small"), {**CHANGES, "train.steps": total})
    data = prepare_training_data(find_sources([corpus]), recipe)
    # The made-up language has few words, but the head must have its real size.
    size, methods = recipe.tokenizer.vocab_size, recipe.objective.methods
    model = new_model(recipe.model, data.tokenizer, methods, size)
    baseline = transformers_model(model).to(DEVICE).train()
    train_step = new_train_step(recipe.objective.learner(model), recipe, DEVICE)
    optimizer = torch.optim.AdamW(baseline.parameters(), 1e-4, fused=True)
    rows = (recipe.train.batch_tokens or 0) // recipe.max_length
    ids = torch.randint(size, (rows, recipe.max_length), device=DEVICE)

    def theirs() -> None:
        with train_step.runtime.autocast():
            loss = baseline(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    with prefetched(train_step, data.sampler, ahead=True) as prepare:
        numbers: Iterator[int] = iter(range(total))
        tokens = np.mean([len(data.sampler.batch(n).ids) for n in range(total)])

        def ours() -> None:
            train_step.run(prepare(next(numbers), Schedule.of(recipe.train, total)))

        compiling, _ = seconds(ours, WARM_UP), seconds(theirs, WARM_UP)
        turns = [
            (tokens * STEPS / seconds(ours, STEPS), ids.numel() * STEPS / seconds(theirs, STEPS))
            for _ in range(TURNS)
        ]
    return {
        "seconds_to_compile": compiling,
        "tokens_a_second": median(own for own, _ in turns),
        "transformers": median(other for _, other in turns),
        "ratios": [own / other for own, other in turns],
    }


def main(out: Path) -> None:
    if not (ON_CPU or torch.cuda.is_available()):
        sys.exit("PyTorch finds no CUDA device.")
    out.mkdir(parents=True, exist_ok=True)
    found: dict[str, Any] = {"machine": hardware(), "gpu": ON_CPU or torch.cuda.get_device_name()}

    def keep(**figures: Any) -> None:
        found.update(figures)
        (out / "gpu-check.json").write_text(json.dumps(found, indent=2))
        print(json.dumps(figures, indent=2), flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        corpus, suite = write_language(Path(scratch, "language"), pairs_per_paradigm=20)
        keep(speed=speed(corpus))
        how = {"recipe": "strict-small", "steps": RECIPE_STEPS, "device": DEVICE.type}
        # A few layers compile in a fraction of the time.
        changes = {"model.layers": 4, **CHANGES}
        done = firstwords.train(corpus, Path(scratch, "run"), set=changes, eval=suite, **how)
        facts = {
            key: getattr(done, key) for key in ("train_seconds", "tokens_seen", "held_out_loss")
        }
        keep(recipe={**facts, "synthetic_pairs": done.results[0].score})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
