"""`firstwords.train`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..console import say
from ..corpus.sources import find_sources, fingerprint
from ..errors import InputError
from ..files import write_bytes
from ..hub.card import model_card
from ..hub.export import export
from ..hub.load import load
from ..hub.locate import load_tokenizer
from ..locations import StrPath, as_list
from ..models.language_model import LanguageModel
from ..objectives.objective import Learner
from ..recipe import Recipe, read_recipe, resolve
from ..results import TrainResult
from ..runs import Run
from ..scoring.scorer import Scorer
from ..settings import dump, flatten
from ..tasks.minimal_pairs import check_suite
from ..tasks.pair_files import Suite
from ..tokenizer.tokenizer import Tokenizer
from ..training.device import choose_device
from ..training.loop import Loop
from ..training.step import Stepper
from .evaluate import open_scorer, read_suites, run_suites
from .material import Material, prepare_material
from .starting_point import first_model, settle_recipe

TOTALS = ("steps", "words_seen", "tokens_seen", "train_seconds", "held_out_loss")


def train(
    corpus: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    set: Mapping[str, Any] | None = None,
    seed: int | None = None,
    steps: int | str | None = None,
    words: int | str | None = None,
    epochs: float | None = None,
    init: StrPath | None = None,
    tokenizer: StrPath | None = None,
    eval: StrPath | Sequence[StrPath] = (),
    limit: int | None = None,
    device: str | None = None,
    encoding: str | None = None,
) -> TrainResult:
    """Read a corpus, fit a tokenizer, pre-train, export to `out/model`, and score.

    The arguments are the flags of `firstwords train`; `set` maps dotted keys to values.
    The same call on the same folder resumes the run.
    """
    if sum(budget is not None for budget in (steps, words, epochs)) > 1:
        raise InputError("Give only one of --steps, --words and --epochs.")
    flags = {
        "seed": seed,
        "init": init and str(init),
        "tokenizer.source": tokenizer and str(tokenizer),
        "corpus.encoding": encoding,
        "train.steps": steps,
        "train.words": words,
        "train.epochs": epochs,
    }
    changes = {**flatten(set or {}), **{k: v for k, v in flags.items() if v is not None}}
    files = find_sources(as_list(corpus))
    suites = read_suites(eval, limit)
    chosen_device = choose_device(device)
    run = Run(Path(out).expanduser())
    run.require_unused()

    # The caller's random numbers are not ours to reseed.
    with torch.random.fork_rng(devices=[]):
        settled, start = settle_recipe(recipe, changes)
        text_id = fingerprint(files)
        _require_same_run(run, settled, text_id)
        if run.finished():
            say(f"{run.folder} is finished already.")
        else:
            _pretrain(run, settled, start, files, text_id, suites, chosen_device)
        return _report(run, settled, suites, device)


def _require_same_run(run: Run, recipe: Recipe, text_id: str) -> None:
    if run.started():
        label = "the corpus's fingerprint"
        # Resolving the stored recipe again fills in any setting that is newer than the run.
        stored = dump(resolve(read_recipe(run.recipe)))
        run.require_same(
            {label: run.record()["corpus"]["fingerprint"], **stored},
            {label: text_id, **dump(recipe)},
        )


def _given_tokenizer(run: Run, recipe: Recipe, start: LanguageModel | None) -> Tokenizer | None:
    if run.started() and (run.tokenizer / "tokenizer_config.json").is_file():
        return load_tokenizer(run.folder)
    if start:
        return start.tokenizer
    return load_tokenizer(recipe.tokenizer.source) if recipe.tokenizer.source else None


def _pretrain(
    run: Run,
    recipe: Recipe,
    start: LanguageModel | None,
    files: Sequence[Path],
    text_id: str,
    suites: Sequence[Suite],
    device: torch.device,
) -> None:
    material = prepare_material(files, text_id, recipe, _given_tokenizer(run, recipe, start))
    model = first_model(recipe, material.tokenizer, start)
    learner = recipe.objective.learner(model, load)
    _rehearse(learner, material, suites)

    with run.locked():
        # Another process may have come and gone while the text was prepared.
        _require_same_run(run, recipe, text_id)
        if not run.started():
            corpus = {"fingerprint": text_id, "files": [file.name for file in files]}
            run.start(dump(recipe), corpus={**corpus, **material.corpus.summary})
        run.update(status="training", device=device.type)
        material.tokenizer.save(run.tokenizer)
        steps = material.plan.steps
        say(f"Training {model.parameters:,} parameters for {steps:,} steps on {device.type}.")
        stepper = Stepper(learner, recipe.train, device, recipe.seed)
        tally = Loop(stepper, material.plan, material.held_out, run).train()
        run.update(totals={name: getattr(tally, name) for name in TOTALS})
        export(model, run.model, model_card(model, dump(recipe), run.record(), []))
        run.update(status="finished")


def _rehearse(learner: Learner, material: Material, suites: Sequence[Suite]) -> None:
    """Meet now, before anything is written, the errors that would otherwise come later."""
    learner.examples(material.plan.inputs.batch(np.arange(1)), np.random.default_rng(0), 0.0)
    for suite in suites:
        check_suite(Scorer(learner.model), suite)


def _report(run: Run, recipe: Recipe, suites: Sequence[Suite], device: str | None) -> TrainResult:
    """Score the export, not the model in memory, since the export is what people will use."""
    scorer = open_scorer(run.folder, None, device)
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
