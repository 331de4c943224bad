"""What a pre-training run writes to its folder, and whether a command is the one that began it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from firstwords.core.console import say
from firstwords.core.files import format_csv, write_bytes
from firstwords.core.runs import Run, differences
from firstwords.core.settings import RESUMABLE_SETTINGS, dump, flatten
from firstwords.core.torchrun import is_main_process
from firstwords.core.user_code import import_stored_code
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.suites.suite import Suite
from firstwords.hub.card import model_card
from firstwords.hub.export import export
from firstwords.hub.locate import load_tokenizer
from firstwords.models.language_model import LanguageModel
from firstwords.results.types import TaskResult
from firstwords.text.corpus.overlap import find_overlap
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.corpus.sources import Source, files_of
from firstwords.text.tokenizer.tokenizer import Tokenizer
from firstwords.training.schedule import Schedule, TimeBudget
from firstwords.training.state import TrainingState

from .curricula.curriculum import CurriculumLearner
from .data import TrainingData
from .learner import SourceModels
from .objectives.objective import Learner
from .recipe import Recipe, read_recipe, resolve
from .tracks import milestones


@dataclass(frozen=True)
class PretrainingRun:
    """A run's folder, with the recipe's `sizes` and the corpus that the command asks for."""

    run: Run
    sizes: Sequence[Recipe]
    corpus_fingerprint: str

    @property
    def asked(self) -> Recipe:
        """The recipe before its size and steps were fitted to the budget."""
        return self.sizes[0]

    def stored_recipe(self) -> Recipe:
        """Read the run's recipe."""
        return self._resolve_stored(read_recipe(self.run.recipe))

    def _resolve_stored(self, values: Mapping[str, Any]) -> Recipe:
        """Resolve a stored recipe, which fills in any setting that is newer than it."""
        # Resolving imports the recipe's kinds, and not the functions that select its corpus.
        import_stored_code({**values, "corpus": None}, self.run.recipe)
        return resolve(values, {"corpus.reading_version": stored_reading_version(values)})

    def resumed_recipe(self) -> Recipe:
        """Return the stored recipe, with the command's values for what a resume may change."""
        free = {name: getattr(self.asked.train, name) for name in RESUMABLE_SETTINGS}
        stored = self.stored_recipe()
        return replace(stored, train=replace(stored.train, **free))

    def require_same_run(self) -> None:
        """Accept the command that began the run, or the recipe that it stored, and nothing else."""
        if not self.run.started():
            return
        self.run.require_kind("train")
        record, label = self.run.record(), "the corpus's fingerprint"
        first_corpus = record["corpus"]["fingerprint"]
        self.run.require_same({label: first_corpus}, {label: self.corpus_fingerprint})
        stored, asked = dump(self.stored_recipe()), dump(self.asked)
        if differences(stored, asked):
            first = dump(self._resolve_stored(record["asked"])) if "asked" in record else stored
            self.run.require_same(first, asked)

    def require_same_text(self, corpus: PreparedCorpus) -> None:
        """Compare the cleaned text, which also depends on a user's function and on `add_from`."""
        label, stored = "the cleaned text's fingerprint", self.run.record()["corpus"]
        self.run.require_same({label: stored["text_fingerprint"]}, {label: corpus.fingerprint})

    def given_tokenizer(self, models: SourceModels) -> Tokenizer | None:
        """Return the tokenizer that the run must use, or None if one is to be fitted."""
        if self.run.started() and (self.run.tokenizer / "tokenizer_config.json").is_file():
            return load_tokenizer(self.run.folder)
        if models.init:
            return models.init.tokenizer
        if self.asked.tokenizer.source:
            return load_tokenizer(self.asked.tokenizer.source)
        return next((teacher.tokenizer for teacher in models.teachers.values()), None)

    def start(self, recipe: Recipe, data: TrainingData, corpus: dict[str, Any]) -> None:
        """Write the run's first files or, if they are there, compare them. Hold the lock first."""
        if self.run.started():
            # Another process may have come and gone while the text was prepared.
            self.require_same_run()
            self.run.require_same(dump(self.stored_recipe()), dump(recipe))
        else:
            asked = {} if self.sizes == [recipe] else {"asked": dump(self.asked)}
            corpus = {"fingerprint": self.corpus_fingerprint, **corpus}
            self.run.start(dump(recipe), corpus=corpus, **asked)
        self.require_same_text(data.corpus)
        data.tokenizer.save(self.run.tokenizer)

    def time_budget(self, recipe: Recipe, data: TrainingData) -> TimeBudget | None:
        """Return what keeps the run to `--minutes`, if its number of steps is free to change.

        It is not under a track, whose limits were checked for the steps as first planned.
        """
        minutes = self.asked.train.minutes
        if not (minutes and data.sampler.is_open_ended) or recipe.train.track:
            return None

        def store(schedule: Schedule) -> None:
            plans = {"train.steps": schedule.steps, "train.earlier_plans": schedule.earlier_plans}
            self.run.store_recipe(dump(resolve(dump(recipe), plans)))

        return TimeBudget(60 * minutes, store)

    def export(self, model: LanguageModel) -> None:
        """Write `model/` and, for a model that learns to mix its layers, the mixing weights."""
        export(model, self.run.model, self._card(model, []))
        cells = [
            [reader, source, weight]
            for reader, weights in enumerate(model.layer_weights(), 1)
            for source, weight in enumerate(weights)
            if not math.isnan(weight)
        ]
        if cells:
            table = format_csv([["reader", "source", "weight"], *cells])
            write_bytes(self.run.results / "layer_weights.csv", table.encode())

    def add_results_to_card(self, model: LanguageModel, results: Sequence[TaskResult]) -> None:
        """Put the scores in the exported model's card."""
        if results:
            self.run.update_card(self._card(model, []), self._card(model, results))

    def _card(self, model: LanguageModel, results: Sequence[TaskResult]) -> str:
        return model_card(model, dump(self.stored_recipe()), self.run.record(), results)


def stored_reading_version(recipe: Mapping[str, Any]) -> Any:
    """Return the version of the reading rules in a run's recipe. The first release stored none."""
    return flatten(recipe).get("corpus.reading_version", 1)


def describe_corpus(
    sources: Sequence[Source], data: TrainingData, suites: Sequence[Suite]
) -> dict[str, Any]:
    """Return the `corpus` entry of `run.json`, and warn of test items that are in the text."""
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


class PretrainingCallback:
    """Exports milestones, reranks a curriculum's inputs, and scores suites every so many words."""

    def __init__(
        self,
        run: Run,
        recipe: Recipe,
        learner: Learner | CurriculumLearner,
        data: TrainingData,
        suites: Sequence[Suite],
        eval_every: int | None,
    ) -> None:
        self.run, self.recipe, self.model, self.corpus = run, recipe, learner.model, data.corpus
        self.suites, self.eval_every, self.milestones = suites, eval_every, milestones(recipe.train)
        self.reranker = learner.reranker if isinstance(learner, CurriculumLearner) else None

    def is_due(self, seen: range, state: TrainingState) -> bool:
        if self.reranker and self.reranker.is_due(state.steps):
            return True
        return self._scores_are_due(seen) or any(words in seen for words in self.milestones)

    def on_step_end(self, seen: range, state: TrainingState) -> dict[str, float]:
        for words in self.milestones:
            if words in seen and is_main_process():
                self._save_milestone(words, state)
        if self.reranker and self.reranker.is_due(state.steps):
            self.reranker.refresh()
        suites = self.suites if self._scores_are_due(seen) else ()
        return {suite.name: suite.run(Scorer.of(self.model))[0].score for suite in suites}

    def _scores_are_due(self, seen: range) -> bool:
        every = self.eval_every
        return every is not None and (seen.stop - 1) // every > (seen.start - 1) // every

    def _save_milestone(self, words: int, state: TrainingState) -> None:
        # The age-of-acquisition suite takes its contexts from these sentences.
        if not self.run.held_out_text.exists():
            text = "".join(f"{sentence}\n" for sentence in self.corpus.held_out_sentences())
            write_bytes(self.run.held_out_text, text.encode())
        record = {**self.run.record(), "totals": {**state.totals(), "held_out_loss": None}}
        card = model_card(self.model, dump(self.recipe), record, [])
        export(self.model, self.run.milestone(words), card)
