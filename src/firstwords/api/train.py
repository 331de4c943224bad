"""`firstwords.train`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import torch

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import write_bytes
from firstwords.core.locations import StrPath, as_list
from firstwords.core.runs import Run
from firstwords.core.settings import dump, flatten
from firstwords.core.torchrun import is_main_process
from firstwords.evaluation.scoring.settings import Scoring
from firstwords.evaluation.suites.suite import Suite
from firstwords.hub.card import model_card
from firstwords.pretraining.callback import EvalSchedule
from firstwords.pretraining.recipe import Recipe
from firstwords.pretraining.run import Pretraining
from firstwords.pretraining.starting_point import settle_sizes
from firstwords.results.types import TrainResult
from firstwords.text.corpus.build import build_corpus
from firstwords.text.corpus.sources import files_of, find_sources, fingerprint
from firstwords.training.device import choose_device
from firstwords.training.loggers import require_loggers
from firstwords.training.settings import BUDGET_KEYS

from . import pages
from .corpus_options import CorpusOptions, corpus_values, prepared_language
from .evaluate import open_scorer, run_suites


def train(
    corpus: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    size: str | None = None,
    set: Mapping[str, Any] | None = None,
    seed: int | None = None,
    steps: int | str | None = None,
    words: int | str | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    init: StrPath | None = None,
    tokenizer: StrPath | None = None,
    teachers: StrPath | Sequence[StrPath] = (),
    eval: StrPath | Sequence[StrPath] = (),
    limit: int | None = None,
    eval_every: int | str | None = None,
    milestones: str | Sequence[int | str] | None = None,
    track: str | None = None,
    device: str | None = None,
    **options: Unpack[CorpusOptions],
) -> TrainResult:
    """Read a corpus, fit a tokenizer, pre-train, export to `out/model`, and score.

    The arguments are the flags of `firstwords train`; `set` maps dotted keys to values.
    The same call on the same folder resumes the run.
    """
    named: dict[str, Any] = {
        "size": size,
        "seed": seed,
        "init": init,
        "tokenizer": tokenizer,
        "teachers": teachers,
    }
    named |= {"steps": steps, "words": words, "epochs": epochs, "minutes": minutes}
    named |= {"milestones": milestones, "track": track}
    changes = recipe_changes(corpus, set or {}, named, options)
    tests = EvalSchedule.read(eval, limit, eval_every)
    chosen_device = choose_device(device)
    run = Run(Path(out).expanduser())
    run.require_unused()

    # The caller's random numbers are not ours to reseed.
    with torch.random.fork_rng(devices=[]):
        sizes, start = settle_sizes(recipe, changes)
        require_loggers(sizes[0].train.mirrors)
        reading = sizes[0].corpus
        sources = find_sources(as_list(corpus), reading.by_age)
        job = Pretraining(run, sizes, start, sources, fingerprint(files_of(sources)))
        job.require_same_run()
        if run.finished():
            if reading.remove_if or reading.adds:
                job.require_same_text(build_corpus(sources, reading))
            say(f"{run.folder} is finished already.")
        else:
            flags: dict[str, Any] = {"recipe": run.recipe, "eval": as_list(eval), "limit": limit}
            flags |= {"eval_every": eval_every, "out": "NEW"}
            job.train(tests, chosen_device, pages.command_line("train", as_list(corpus), flags))
        result = _report(run, job.stored(), tests.suites if is_main_process() else (), device)
    pages.refresh_page(run.folder)
    return result


def recipe_changes(
    corpus: StrPath | Sequence[StrPath],
    changes: Mapping[str, Any],
    flags: Mapping[str, Any],
    options: Mapping[str, Any],
) -> dict[str, Any]:
    """By dotted keys: the `changes`, and over them the flags and the corpus's options."""
    if sum(flags.get(budget) is not None for budget in BUDGET_KEYS) > 1:
        raise InputError("Give only one of --steps, --words, --epochs and --minutes.")
    given = {
        **{name: flags.get(name) for name in ("size", "seed")},
        "distill.teachers": list(map(str, as_list(flags.get("teachers") or ()))) or None,
        "init": flags.get("init") and str(flags["init"]),
        "tokenizer.source": flags.get("tokenizer") and str(flags["tokenizer"]),
        **{f"corpus.{name}": value for name, value in corpus_values(options).items()},
        **{f"train.{name}": flags.get(name) for name in (*BUDGET_KEYS, "milestones", "track")},
    }
    whole = flatten({"corpus": prepared_language(as_list(corpus))}) | flatten(changes)
    whole |= {key: value for key, value in given.items() if value is not None}
    if any(map(callable, whole.values())):
        raise InputError(
            "A recipe cannot store a function. Name it, as in 'my_module:is_passive', or give it "
            "to firstwords.prepare and train on the result."
        )
    return whole


def _report(run: Run, recipe: Recipe, suites: Sequence[Suite], device: str | None) -> TrainResult:
    """Score the export, not the model in memory, since the export is what people will use."""
    scorer = open_scorer(run.folder, Scoring(), device)
    results = run_suites(scorer, suites, run.results)
    record = run.record()
    card = model_card(scorer.model, dump(recipe), record, results)
    # A card that its owner has edited, or that has scores already, stays as it is.
    plain = model_card(scorer.model, dump(recipe), record, []).encode()
    readme = run.model / "README.md"
    if results and readme.is_file() and readme.read_bytes() == plain:
        write_bytes(readme, card.encode())
    return TrainResult(
        run=run.folder, parameters=scorer.model.parameters, results=results, **record["totals"]
    )
