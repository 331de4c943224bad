"""`firstwords.train`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from ..console import say
from ..corpus.build import build_corpus
from ..corpus.overlap import find_overlap
from ..corpus.prepared import PreparedCorpus
from ..corpus.sources import Source, files_of, find_sources, fingerprint
from ..curricula.learner import CurriculumLearner
from ..errors import InputError
from ..files import table_rows, write_bytes
from ..hub.card import model_card
from ..hub.export import export
from ..hub.locate import load_tokenizer
from ..locations import StrPath, as_list
from ..models.language_model import LanguageModel
from ..objectives.objective import Learner
from ..recipe import Recipe, read_recipe, resolve
from ..results import TrainResult
from ..runs import Run
from ..scoring.scorer import Scorer
from ..scoring.settings import Scoring
from ..settings import dump, flatten
from ..tasks.suite import Suite
from ..tokenizer.tokenizer import Tokenizer
from ..training.device import choose_device
from ..training.loop import Loop
from ..training.step import Stepper
from .corpus_options import CorpusOptions, corpus_values, prepared_language
from .evaluate import open_scorer, run_suites
from .learning import load_teachers, new_learner, with_curriculum
from .material import Material, prepare_material
from .starting_point import settle_recipe
from .tracks import check_track
from .watch import Tests, TrainingWatch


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
    if sum(budget is not None for budget in (steps, words, epochs)) > 1:
        raise InputError("Give only one of --steps, --words and --epochs.")
    flags = {
        "size": size,
        "seed": seed,
        "distill.teachers": [str(teacher) for teacher in as_list(teachers)] or None,
        "init": init and str(init),
        "tokenizer.source": tokenizer and str(tokenizer),
        **{f"corpus.{name}": value for name, value in corpus_values(options).items()},
        "train.steps": steps,
        "train.words": words,
        "train.epochs": epochs,
        "train.milestones": milestones,
        "train.track": track,
    }
    changes = flatten({"corpus": prepared_language(as_list(corpus))}) | flatten(set or {})
    changes |= {key: value for key, value in flags.items() if value is not None}
    if any(map(callable, changes.values())):
        raise InputError(
            "A recipe cannot store a function. Name it, as in 'my_module:is_passive', or give it "
            "to firstwords.prepare and train on the result."
        )
    tests = Tests.read(eval, limit, eval_every)
    chosen_device = choose_device(device)
    run = Run(Path(out).expanduser())
    run.require_unused()

    # The caller's random numbers are not ours to reseed.
    with torch.random.fork_rng(devices=[]):
        settled, start = settle_recipe(recipe, changes)
        sources = find_sources(as_list(corpus), settled.corpus.by_age)
        text_id = fingerprint(files_of(sources))
        _require_same_run(run, settled, text_id)
        if run.finished():
            if settled.corpus.remove_if or settled.corpus.adds:
                _require_same_text(run, build_corpus(sources, settled.corpus))
            say(f"{run.folder} is finished already.")
        else:
            _pretrain(run, settled, start, sources, text_id, tests, chosen_device)
        return _report(run, settled, tests.suites, device)


def _require_same_run(run: Run, recipe: Recipe, text_id: str) -> None:
    if run.started():
        run.require_kind("train")
        label = "the corpus's fingerprint"
        # Resolving the stored recipe again fills in any setting that is newer than the run.
        stored = dump(resolve(read_recipe(run.recipe)))
        run.require_same(
            {label: run.record()["corpus"]["fingerprint"], **stored},
            {label: text_id, **dump(recipe)},
        )


def _require_same_text(run: Run, corpus: PreparedCorpus) -> None:
    """The same files and settings give other text if a function or `add_from` has changed."""
    label, stored = "the cleaned text's fingerprint", run.record()["corpus"]
    run.require_same({label: stored["text_fingerprint"]}, {label: corpus.fingerprint})


def _given_tokenizer(
    run: Run, recipe: Recipe, start: LanguageModel | None, teachers: Mapping[str, LanguageModel]
) -> Tokenizer | None:
    if run.started() and (run.tokenizer / "tokenizer_config.json").is_file():
        return load_tokenizer(run.folder)
    if start:
        return start.tokenizer
    if recipe.tokenizer.source:
        return load_tokenizer(recipe.tokenizer.source)
    return next((teacher.tokenizer for teacher in teachers.values()), None)


def _pretrain(
    run: Run,
    recipe: Recipe,
    start: LanguageModel | None,
    sources: Sequence[Source],
    text_id: str,
    tests: Tests,
    device: torch.device,
) -> None:
    teachers = load_teachers(recipe)
    tokenizer = _given_tokenizer(run, recipe, start, teachers)
    material = prepare_material(sources, recipe, tokenizer)
    check_track(recipe, material)
    learner = with_curriculum(
        new_learner(recipe, material.tokenizer, start, teachers), recipe, material
    )
    model = learner.model
    reranker = learner.reranker if isinstance(learner, CurriculumLearner) else None
    _rehearse(learner, material, tests.suites)
    corpus = _describe_corpus(sources, material, tests.suites)

    with run.locked():
        # Another process may have come and gone while the text was prepared.
        _require_same_run(run, recipe, text_id)
        if not run.started():
            run.start(dump(recipe), corpus={"fingerprint": text_id, **corpus})
        _require_same_text(run, material.corpus)
        stepper = Stepper(learner, recipe.train, device, recipe.seed)
        steps, precision = material.plan.steps, "bf16" if stepper.bf16 else "fp32"
        run.update(status="training", device=device.type, precision=precision)
        material.tokenizer.save(run.tokenizer)
        say(
            f"Training {model.parameters:,} parameters for {steps:,} steps "
            f"on {device.type}, in {precision}."
        )
        watch = TrainingWatch(run, recipe, model, material, tests, reranker)
        tally = Loop(stepper, material.plan, material.held_out, run, watch).train()
        run.update(totals=tally.totals())
        export(model, run.model, model_card(model, dump(recipe), run.record(), []))
        _save_layer_weights(model, run)
        run.update(status="finished")


def _describe_corpus(
    sources: Sequence[Source], material: Material, suites: Sequence[Suite]
) -> dict[str, Any]:
    corpus = material.corpus
    overlap = find_overlap(corpus, {suite.name: suite.item_texts() for suite in suites})
    for each in overlap:
        if each.found:
            say(f"Warning: {each}")
    return {
        "text_fingerprint": corpus.fingerprint,
        "files": [file.name for file in files_of(sources)],
        **corpus.summary,
        "tokens": len(material.plan.inputs.store.ids),
        "treebank_words": material.classes.treebank_words if material.classes else 0,
        "changes": corpus.changes,
        "overlap": list(map(vars, overlap)),
    }


def _save_layer_weights(model: LanguageModel, run: Run) -> None:
    cells = [
        [reader, source, weight]
        for reader, weights in enumerate(model.layer_weights(), 1)
        for source, weight in enumerate(weights)
        if not math.isnan(weight)
    ]
    if cells:
        table = table_rows([["reader", "source", "weight"], *cells])
        write_bytes(run.results / "layer_weights.csv", table.encode())


def _rehearse(
    learner: Learner | CurriculumLearner, material: Material, suites: Sequence[Suite]
) -> None:
    """Meet now, before anything is written, the errors that would otherwise come later."""
    learner.examples(material.plan.inputs.batch(np.arange(1)), np.random.default_rng(0), 0.0)
    for suite in suites:
        suite.check(Scorer.of(learner.model))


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
