"""A recipe's `curriculum` section, and the learner that applies it at each step."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from firstwords.core.settings import Registry
from firstwords.models.examples import Examples
from firstwords.pretraining.objectives.objective import Learner
from firstwords.text.batches.inputs import Batch, Ints
from firstwords.text.batches.sampler import BatchSampler
from firstwords.text.corpus.word_classes import OTHER
from firstwords.training.protocols import ParameterGroup

from .class_tasks import ClassTask, Multitask, Sequential, Staged, TokensOnly, WithClasses
from .easiest_first import ByOwnPerplexity, BySource, ByUnigramPerplexity, PacedSampler, Reranker
from .order import AsGiven, Contextualizer, Order, Reversed, Shuffled, SourceBySource
from .vocabulary import ByBoth, ByTokenId, ByWordClass, GrowingVocabulary, WholeVocabulary

# The name of the recipe's own objective among a step's tasks.
TOKENS = "tokens"

ORDERS: Registry[Order] = Registry(
    Order,
    {
        "shuffled": Shuffled,
        "as-given": AsGiven,
        "reversed": Reversed,
        "source-by-source": SourceBySource,
        "contextualizer": Contextualizer,
        "source-difficulty": BySource,
        "unigram-perplexity": ByUnigramPerplexity,
        "own-perplexity": ByOwnPerplexity,
    },
)
VOCABULARIES: Registry[WholeVocabulary] = Registry(
    GrowingVocabulary,
    {"none": WholeVocabulary, "token-id": ByTokenId, "word-class": ByWordClass, "both": ByBoth},
)
OBJECTIVE_CURRICULA: Registry[TokensOnly] = Registry(
    TokensOnly,
    {"none": TokensOnly, "sequential": Sequential, "multitask": Multitask, "staged": Staged},
)


@dataclass(frozen=True, kw_only=True)
class Curriculum:
    """A recipe's `curriculum` section: three independent curricula, which can be combined.

    To write a data curriculum, subclass `firstwords.extend.EasiestFirst` as a frozen, keyword-only
    dataclass, return a number for each input from `difficulty(inputs)`, and train with
    `--set curriculum.order=my_module:MyOrder`. Its docstring has an example. For an order that is
    not by difficulty, implement `Order.phase`. A vocabulary curriculum implements
    `GrowingVocabulary.hides`. A subclass's fields become keys of its section.

    Attributes:
        order: Which inputs each step trains on.
        vocabulary: Which tokens are still replaced by the unknown token.
        objective: Which word-class tasks are trained before or with the recipe's objective.
        treebank: A CoNLL-U file to train a tagger on, for text that has no word classes.
    """

    order: Annotated[Order, ORDERS] = field(default_factory=Shuffled)
    vocabulary: Annotated[WholeVocabulary, VOCABULARIES] = field(default_factory=WholeVocabulary)
    objective: Annotated[TokensOnly, OBJECTIVE_CURRICULA] = field(default_factory=TokensOnly)
    treebank: str | None = None

    @property
    def needs_classes(self) -> bool:
        """Whether every token of the corpus needs a word class."""
        return self.vocabulary.needs_classes or bool(self.objective.intervals())

    @property
    def changes_steps(self) -> bool:
        """Whether it needs a `CurriculumLearner`, and not just a batch sampler."""
        hides = isinstance(self.vocabulary, GrowingVocabulary)
        return hides or self.needs_classes or isinstance(self.order, ByOwnPerplexity)


@dataclass(frozen=True)
class TaskExamples:
    """The `StepExamples` of several tasks, each with its own masking of the same inputs."""

    tasks: Mapping[str, Examples]

    def __len__(self) -> int:
        return max(map(len, self.tasks.values()))

    @property
    def target_count(self) -> int:
        return sum(examples.target_count for examples in self.tasks.values())

    @property
    def sizes(self) -> Ints:
        return next(iter(self.tasks.values())).sizes

    def select(self, chosen: Ints) -> "TaskExamples":
        return TaskExamples({name: own.select(chosen) for name, own in self.tasks.items()})

    def split(self, max_tokens: int) -> list["TaskExamples"]:
        parts = ((name, part) for name, own in self.tasks.items() for part in own.split(max_tokens))
        return [TaskExamples({name: part}) for name, part in parts]


class CurriculumLearner(nn.Module):
    """Wraps a learner, to hide tokens, add word-class tasks and rerank the inputs.

    `classes` has a word class for each token of the corpus, if the curriculum needs them.
    """

    def __init__(
        self,
        learner: Learner,
        curriculum: Curriculum,
        sampler: BatchSampler,
        classes: NDArray[Any] | None,
    ) -> None:
        super().__init__()
        self.learner, self.curriculum, self.classes = learner, curriculum, classes
        self.model, order, phase = learner.model, curriculum.order, sampler.phases[0]
        self.tasks = nn.ModuleDict()
        if isinstance(curriculum.objective, WithClasses):
            width, lr = self.model.architecture.output_width, curriculum.objective.lr
            for interval in curriculum.objective.intervals():
                self.tasks[interval.classes] = ClassTask(interval, width, lr)
        self.reranker = None
        if isinstance(order, ByOwnPerplexity) and isinstance(phase, PacedSampler):
            self.reranker = Reranker(order, phase, learner.objective, self.model)
        self._is_ordinary = np.zeros(self.model.vocabulary.size, bool)
        self._is_ordinary[self.model.tokenizer.ordinary_ids] = True

    def examples(self, batch: Batch, rng: np.random.Generator, progress: float) -> TaskExamples:
        classes = np.full(len(batch.ids), OTHER, np.uint8)
        if self.classes is not None:
            classes[batch.is_text] = self.classes[batch.places]
        batch = replace(batch, ids=self._hide(batch.ids, classes, progress))
        # Made even when it is not trained on, since a masking may keep a history.
        own = self.learner.examples(batch, rng, progress)
        tasks = {TOKENS: own} if self.curriculum.objective.trains_tokens(progress) else {}
        for name, task in self.tasks.items():
            if isinstance(task, ClassTask) and task.is_active(progress):
                tasks[name] = task.examples(batch, classes, self.model.tokenizer, rng)
        if isinstance(self.curriculum.vocabulary, ByTokenId):
            # Masking has put in random tokens, which may not be admitted yet either.
            for name, each in tasks.items():
                tasks[name] = replace(each, inputs=self._hide(each.inputs, classes, progress))
        return TaskExamples(tasks)

    def forward(self, examples: TaskExamples) -> Tensor:
        losses = [
            self.learner(own) if name == TOKENS else self.tasks[name](self.learner.backbone, own)
            for name, own in examples.tasks.items()
        ]
        return torch.stack(losses).sum()

    def held_out_loss(self, examples: TaskExamples) -> Tensor:
        """Return the objective's own loss. Held-out examples are made with nothing hidden."""
        return self.learner.held_out_loss(examples.tasks[TOKENS])

    def parameter_groups(self) -> list[ParameterGroup]:
        """Give each word-class head an optimizer and a schedule of its own."""
        heads = [task for task in self.tasks.values() if isinstance(task, ClassTask)]
        own = [ParameterGroup([*head.parameters()], own_lr=head.own_lr) for head in heads]
        return [*self.learner.parameter_groups(), *own]

    def commit_examples(self) -> None:
        self.learner.commit_examples()

    def after_step(self, progress: float) -> None:
        self.learner.after_step(progress)

    def _hide(self, ids: Ints, classes: NDArray[Any], progress: float) -> Ints:
        """Replace the tokens that are not admitted yet by the unknown token."""
        vocabulary, tokenizer = self.curriculum.vocabulary, self.model.tokenizer
        if not isinstance(vocabulary, GrowingVocabulary):
            return ids
        is_hidden = vocabulary.hides(ids, classes, tokenizer.size, vocabulary.share(progress))
        return np.where(is_hidden & self._is_ordinary[ids], tokenizer.require("unk_token"), ids)
