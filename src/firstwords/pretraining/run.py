"""Takes a run from its text to its export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from firstwords.core.console import say
from firstwords.core.display import rough_duration
from firstwords.core.files import table_rows, write_bytes
from firstwords.core.runs import FREE_SETTINGS, Run, differences
from firstwords.core.settings import dump
from firstwords.core.torchrun import is_main_process
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.suites.suite import Suite
from firstwords.hub.card import model_card
from firstwords.hub.export import export
from firstwords.hub.locate import load_tokenizer
from firstwords.models.language_model import LanguageModel
from firstwords.text.corpus.overlap import find_overlap
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.corpus.sources import Source, files_of
from firstwords.text.tokenizer.tokenizer import Tokenizer
from firstwords.training.distributed import barrier, rank_zero_lock
from firstwords.training.loop import TrainingLoop
from firstwords.training.schedule import Schedule, TimeBudget

from .budget import fit_budget, time_a_step
from .callback import EvalSchedule, PretrainingCallback
from .curricula.learner import CurriculumLearner
from .data import TrainingData, read_tokens, training_data
from .learner import Models, load_teachers, new_train_step, with_curriculum
from .objectives.objective import Learner
from .recipe import Recipe, read_recipe, resolve
from .tracks import check_track


@dataclass(frozen=True)
class Pretraining:
    """`sizes` are the recipe as it was asked for, at each size that the budget may choose."""

    run: Run
    sizes: Sequence[Recipe]
    start: LanguageModel | None
    sources: Sequence[Source]
    text_id: str

    @property
    def asked(self) -> Recipe:
        return self.sizes[0]

    def stored(self) -> Recipe:
        """Resolving it again fills in any setting that is newer than the run."""
        return resolve(read_recipe(self.run.recipe))

    def require_same_run(self) -> None:
        """Either the command that began the run resumes it, or the recipe that it stored."""
        if not self.run.started():
            return
        self.run.require_kind("train")
        record, label = self.run.record(), "the corpus's fingerprint"
        self.run.require_same({label: record["corpus"]["fingerprint"]}, {label: self.text_id})
        stored, asked = dump(self.stored()), dump(self.asked)
        if differences(stored, asked):
            first = dump(resolve(record["asked"])) if "asked" in record else stored
            self.run.require_same(first, asked)

    def require_same_text(self, corpus: PreparedCorpus) -> None:
        """The same files and settings give other text if a function or `add_from` has changed."""
        label, stored = "the cleaned text's fingerprint", self.run.record()["corpus"]
        self.run.require_same({label: stored["text_fingerprint"]}, {label: corpus.fingerprint})

    def train(self, tests: EvalSchedule, device: torch.device, command: str) -> None:
        """The `command` that repeats the run is kept for its report."""
        run, is_new = self.run, not self.run.started()
        models = Models(self.start, load_teachers(self.asked))
        store = read_tokens(self.sources, self.asked, self._given_tokenizer(models))
        pace = None
        if is_new:
            recipe, pace = fit_budget(self.sizes, store, models, device)
            if not (pace or self.asked.train.has_length):
                pace = time_a_step(recipe, store, models, device)
        else:
            recipe = self._resumed()
        data = training_data(store, recipe)
        check_track(recipe, data)
        learner = with_curriculum(models.learner(recipe, store), recipe, data)
        _rehearse(learner, data, tests.suites)
        corpus = _describe_corpus(self.sources, data, tests.suites)
        train_step, model = new_train_step(learner, recipe, device), learner.model

        with rank_zero_lock(run):
            if is_main_process():
                self._begin(recipe, data, corpus)
            barrier()
            run.update(status="training", **train_step.runtime.to_dict(), command=command)
            steps = recipe.train.steps or data.sampler.steps
            say(
                f"Training {model.parameters:,} parameters for {steps:,} steps {train_step.runtime}."
                + (f" That will take {rough_duration(pace * steps)}." if pace else "")
            )
            reranker = learner.reranker if isinstance(learner, CurriculumLearner) else None
            callback = PretrainingCallback(run, recipe, model, data, tests, reranker)
            timer = self._timer(recipe, data) if is_new else None
            ahead = device.type == "cuda" and isinstance(learner, Learner) and not learner.history
            loop = TrainingLoop(
                train_step, data.sampler, data.held_out, run, callback, timer, ahead
            )
            run.update(totals=loop.train().totals())
            if is_main_process():
                export(model, run.model, model_card(model, dump(self.stored()), run.record(), []))
                _save_layer_weights(model, run)
            run.update(status="finished")

    def _resumed(self) -> Recipe:
        free = {name: getattr(self.asked.train, name) for name in FREE_SETTINGS}
        stored = self.stored()
        return replace(stored, train=replace(stored.train, **free))

    def _begin(self, recipe: Recipe, data: TrainingData, corpus: dict[str, Any]) -> None:
        run = self.run
        if run.started():
            # Another process may have come and gone while the text was prepared.
            self.require_same_run()
            run.require_same(dump(self.stored()), dump(recipe))
        else:
            asked = {} if self.sizes == [recipe] else {"asked": dump(self.asked)}
            run.start(dump(recipe), corpus={"fingerprint": self.text_id, **corpus}, **asked)
        self.require_same_text(data.corpus)
        data.tokenizer.save(run.tokenizer)

    def _timer(self, recipe: Recipe, data: TrainingData) -> TimeBudget | None:
        """A track's limit is checked for the plan as it stands, and so must not grow."""
        minutes = self.asked.train.minutes
        if not (minutes and data.sampler.is_open_ended) or recipe.train.track:
            return None

        def store(schedule: Schedule) -> None:
            settings = replace(
                recipe.train, steps=schedule.steps, earlier_plans=schedule.earlier_plans
            )
            self.run.store_recipe(dump(replace(recipe, train=settings)))

        return TimeBudget(60 * minutes, store)

    def _given_tokenizer(self, models: Models) -> Tokenizer | None:
        run = self.run
        if run.started() and (run.tokenizer / "tokenizer_config.json").is_file():
            return load_tokenizer(run.folder)
        if self.start:
            return self.start.tokenizer
        if self.asked.tokenizer.source:
            return load_tokenizer(self.asked.tokenizer.source)
        return next((teacher.tokenizer for teacher in models.teachers.values()), None)


def _describe_corpus(
    sources: Sequence[Source], data: TrainingData, suites: Sequence[Suite]
) -> dict[str, Any]:
    corpus = data.corpus
    overlap = find_overlap(corpus, {suite.name: suite.item_texts() for suite in suites})
    for each in overlap:
        if each.found:
            say(f"Warning: {each}")
    return {
        "text_fingerprint": corpus.fingerprint,
        "files": [file.name for file in files_of(sources)],
        **corpus.summary,
        "tokens": len(data.sampler.inputs.store.ids),
        "treebank_words": data.classes.treebank_words if data.classes else 0,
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
    learner: Learner | CurriculumLearner, data: TrainingData, suites: Sequence[Suite]
) -> None:
    """Meet now, before anything is written, the errors that would otherwise come later."""
    learner.examples(data.sampler.inputs.batch(np.arange(1)), np.random.default_rng(0), 0.0)
    for suite in suites:
        suite.check(Scorer.of(learner.model))
