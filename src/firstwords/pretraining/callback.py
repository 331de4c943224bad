"""What happens between steps: milestones, learning curves, and a curriculum's new ranking."""

from collections.abc import Sequence
from dataclasses import dataclass

from firstwords.api.evaluate import read_suites
from firstwords.core.errors import InputError
from firstwords.core.files import write_bytes
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.core.settings import PositiveCount, checked, dump
from firstwords.core.torchrun import is_main_process
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.suites.suite import Suite, SuiteOptions
from firstwords.hub.card import model_card
from firstwords.hub.export import export
from firstwords.models.language_model import LanguageModel
from firstwords.training.state import TrainingState

from .curricula.own_perplexity import Reranker
from .data import TrainingData
from .recipe import Recipe
from .tracks import milestones


@dataclass(frozen=True)
class EvalSchedule:
    """The suites are scored at the end, and each time that `every` more words have been seen."""

    suites: Sequence[Suite]
    every: int | None

    @classmethod
    def read(
        cls, names: StrPath | Sequence[StrPath], limit: int | None, every: int | str | None
    ) -> "EvalSchedule":
        suites = read_suites(names, SuiteOptions(limit=limit))
        if every is not None and not suites:
            raise InputError("--eval-every has nothing to score. Name a suite with --eval.")
        return cls(suites, checked(PositiveCount | None, every, "--eval-every"))


class PretrainingCallback:
    def __init__(
        self,
        run: Run,
        recipe: Recipe,
        model: LanguageModel,
        data: TrainingData,
        tests: EvalSchedule,
        reranker: Reranker | None,
    ) -> None:
        self.run, self.recipe, self.model, self.tests = run, recipe, model, tests
        self.corpus, self.reranker = data.corpus, reranker
        self.milestones = milestones(recipe.train)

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
        suites = self.tests.suites if self._scores_are_due(seen) else ()
        return {suite.name: suite.run(Scorer.of(self.model))[0].score for suite in suites}

    def _scores_are_due(self, seen: range) -> bool:
        every = self.tests.every
        return every is not None and (seen.stop - 1) // every > (seen.start - 1) // every

    def _save_milestone(self, words: int, state: TrainingState) -> None:
        # These are the contexts in which the learning of words is followed.
        if not self.run.held_out_text.exists():
            text = "".join(f"{sentence}\n" for sentence in self.corpus.held_out_sentences())
            write_bytes(self.run.held_out_text, text.encode())
        record = {**self.run.record(), "totals": {**state.totals(), "held_out_loss": None}}
        card = model_card(self.model, dump(self.recipe), record, [])
        export(self.model, self.run.milestone(words), card)
