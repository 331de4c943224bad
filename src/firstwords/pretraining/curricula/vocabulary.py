"""CLIMB's vocabulary curricula: tokens that are not open yet stand as the unknown token."""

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
    @abstractmethod
    def hides(self, ids: Ints, classes: NDArray[Any], size: int, share: float) -> NDArray[np.bool_]:
        """`classes` are the tokens' word classes, and `size` is the vocabulary's."""


@dataclass(frozen=True, kw_only=True)
class ByTokenId(GrowingVocabulary):
    """BPE numbers its pieces from the commonest to the rarest."""

    def hides(self, ids: Ints, classes: NDArray[Any], size: int, share: float) -> NDArray[np.bool_]:
        return ids > share * size


@dataclass(frozen=True, kw_only=True)
class ByWordClass(GrowingVocabulary):
    needs_classes = True

    def hides(self, ids: Ints, classes: NDArray[Any], size: int, share: float) -> NDArray[np.bool_]:
        return classes > share * (len(NAMES) - 1)


@dataclass(frozen=True, kw_only=True)
class ByBoth(GrowingVocabulary):
    """Class by class, and within a class by id. The original never opens the last class."""

    needs_classes = True

    def hides(self, ids: Ints, classes: NDArray[Any], size: int, share: float) -> NDArray[np.bool_]:
        return classes.astype(np.int64) * size + ids > share * len(NAMES) * size
