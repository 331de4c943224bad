"""CLIMB's vocabulary curricula: tokens that are not admitted yet become the unknown token."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from firstwords.text.batches.inputs import Ints
from firstwords.text.corpus.word_classes import NAMES

from .pacing import Paced


@dataclass(frozen=True, kw_only=True)
class WholeVocabulary:
    """A recipe's `curriculum.vocabulary` section. This kind hides nothing."""

    needs_classes: ClassVar[bool] = False


@dataclass(frozen=True, kw_only=True)
class GrowingVocabulary(Paced, WholeVocabulary):
    """A vocabulary that is admitted gradually, by a pacing function."""

    @abstractmethod
    def hides(self, ids: Ints, classes: NDArray[Any], size: int, share: float) -> NDArray[np.bool_]:
        """Return which tokens are hidden while only `share` of the vocabulary is admitted.

        `classes` are the tokens' word classes, and `size` is the vocabulary's size.
        """


@dataclass(frozen=True, kw_only=True)
class ByTokenId(GrowingVocabulary):
    """Admits tokens in the order of their ids, which in BPE run from frequent to rare."""

    def hides(self, ids: Ints, classes: NDArray[Any], size: int, share: float) -> NDArray[np.bool_]:
        return ids > share * size


@dataclass(frozen=True, kw_only=True)
class ByWordClass(GrowingVocabulary):
    """Admits one word class (part of speech) after another, nouns first."""

    needs_classes = True

    def hides(self, ids: Ints, classes: NDArray[Any], size: int, share: float) -> NDArray[np.bool_]:
        return classes > share * (len(NAMES) - 1)


@dataclass(frozen=True, kw_only=True)
class ByBoth(GrowingVocabulary):
    """Admits class after class, each by token id. The original never admits the last class."""

    needs_classes = True

    def hides(self, ids: Ints, classes: NDArray[Any], size: int, share: float) -> NDArray[np.bool_]:
        return classes.astype(np.int64) * size + ids > share * len(NAMES) * size
