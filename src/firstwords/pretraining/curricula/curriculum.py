"""A recipe's `curriculum` section, and the kinds that it can name."""

from dataclasses import dataclass, field
from typing import Annotated

from firstwords.core.settings import Registry

from .class_tasks import Multitask, Sequential, Staged, TokensOnly
from .contextualizer import Contextualizer
from .easiest_first import ByOwnPerplexity, BySource, ByUnigramPerplexity
from .order import AsGiven, Order, Reversed, Shuffled, SourceBySource
from .vocabulary import ByBoth, ByTokenId, ByWordClass, GrowingVocabulary, WholeVocabulary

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
CLASS_PLANS: Registry[TokensOnly] = Registry(
    TokensOnly,
    {"none": TokensOnly, "sequential": Sequential, "multitask": Multitask, "staged": Staged},
)


@dataclass(frozen=True, kw_only=True)
class Curriculum:
    """A tagger learns from the `treebank`, for text that has no word classes of its own."""

    order: Annotated[Order, ORDERS] = field(default_factory=Shuffled)
    vocabulary: Annotated[WholeVocabulary, VOCABULARIES] = field(default_factory=WholeVocabulary)
    objective: Annotated[TokensOnly, CLASS_PLANS] = field(default_factory=TokensOnly)
    treebank: str | None = None

    @property
    def needs_classes(self) -> bool:
        return self.vocabulary.needs_classes or bool(self.objective.spans())

    @property
    def changes_steps(self) -> bool:
        """Whether it does more than choose batches beforehand."""
        hides = isinstance(self.vocabulary, GrowingVocabulary)
        return hides or self.needs_classes or isinstance(self.order, ByOwnPerplexity)
