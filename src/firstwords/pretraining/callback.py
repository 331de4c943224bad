"""What happens between steps: milestones, learning curves, and a curriculum's new ranking."""

from collections.abc import Sequence

from firstwords.core.files import write_bytes
from firstwords.core.runs import Run
from firstwords.core.settings import dump
from firstwords.core.torchrun import is_main_process
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.suites.suite import Suite
from firstwords.hub.card import model_card
from firstwords.hub.export import export
from firstwords.training.state import TrainingState

from .curricula.learner import CurriculumLearner
from .data import TrainingData
from .objectives.objective import Learner
from .recipe import Recipe
from .tracks import milestones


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
