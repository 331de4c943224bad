"""What every test suite provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from firstwords.core.errors import InputError
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.results.types import TaskResult


@dataclass(frozen=True, kw_only=True)
class SuiteOptions:
    """`limit` takes the first items of each subset. The last three are for single kinds."""

    limit: int | None = None
    encoding: str = "utf-8"
    measure: str | None = None
    spillover: int = 2
    contexts: str | None = None

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise InputError(f"--limit is {self.limit}; use 1 or more.")


@dataclass(frozen=True, kw_only=True)
class Suite(ABC):
    name: str
    limit: int | None

    @abstractmethod
    def check(self, scorer: Scorer) -> None:
        """Raise now whatever would stop `run`."""

    @abstractmethod
    def run(self, scorer: Scorer) -> list[TaskResult]:
        """The result at the scoring's own temperature and, after a sweep, that at the best."""

    def item_texts(self) -> list[list[str]]:
        """For each item, the sentences that a corpus should not hold."""
        return []

    @cached_property
    def word_count(self) -> int:
        return sum(len(text.split()) for item in self.item_texts() for text in item)

    def result(self, scorer: Scorer, **fields: Any) -> TaskResult:
        settings = {**vars(scorer.scoring), "reduction": scorer.reduction()}
        return TaskResult(**{"task": self.name, "limit": self.limit, **settings, **fields})
