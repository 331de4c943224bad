"""The base class of test suites, and the options for reading one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from firstwords.core.errors import InputError, suggestion
from firstwords.core.fingerprints import value_fingerprint
from firstwords.evaluation.scoring.scorer import ScoredText, Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.evaluation.scoring.stimulus_files import is_utf8
from firstwords.results.types import TaskResult
from firstwords.text.rewriting import Rewriter

METRICS = ("accuracy", "margin")


@dataclass(frozen=True, kw_only=True)
class SuiteOptions:
    """The options for reading a suite. `firstwords.evaluate` describes them."""

    limit: int | None = None
    encoding: str = "utf-8"
    measure: str | None = None
    spillover: int = 2
    contexts: str | None = None
    good: str | None = None
    bad: tuple[str, ...] = ()
    metric: str | None = None
    regions: tuple[str, ...] = ()
    contrast: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise InputError(f"--limit is {self.limit}; use 1 or more.")
        if self.metric not in (None, *METRICS):
            raise InputError(f"--metric is {self.metric}. {suggestion(str(self.metric), METRICS)}")

    @property
    def named_columns(self) -> list[str]:
        return list(filter(None, [self.good, *self.bad]))

    def given(self) -> list[str]:
        """Name the options that are not at their default, but for `limit`, which all suites use."""
        same = {"limit", "encoding"} if is_utf8(self.encoding) else {"limit"}
        defaults = vars(SuiteOptions())
        return [k for k, value in vars(self).items() if k not in same and value != defaults[k]]


@dataclass(frozen=True, kw_only=True)
class Suite(ABC):
    """A test of a language model.

    A suite is of one of two sorts. By default it needs each word's surprisal given the words before
    it, and scores through `scorer.for_surprisal()`, which hides later words from a masked model.
    One that needs a score for each whole text, by any method, sets `scores_whole_texts`.

    Attributes:
        name: The name of its results.
        limit: The most items that were read from each subset.
        options_used: The fields of `SuiteOptions`, besides `limit`, that affect this suite. `eval`
            refuses an option that none of its suites uses.
        rewrite: The `Rewriter.variant` of any rewriting of its texts.
        scores_whole_texts: Whether it takes `holistic` scoring, `--reduction` and `--sweep`.
            Its `run` must then honour `scorer.scoring.reduction` and `scorer.sweep`.
    """

    scores_whole_texts: ClassVar[bool] = False

    name: str
    limit: int | None
    options_used: frozenset[str] = frozenset()
    rewrite: str = ""

    @abstractmethod
    def stimuli(self) -> list[Stimulus]:
        """Return every text that the suite scores."""

    @abstractmethod
    def size(self) -> str:
        """Say how much was read, as in `40 items in 2 subsets`."""

    @abstractmethod
    def contents(self) -> object:
        """Return, as plain values, the texts, answers, measurements and grouping of the items.

        Names of files and subsets are left out: a renamed test is the same test.
        """

    @cached_property
    def fingerprint(self) -> str:
        return value_fingerprint(self.contents())

    def rewritten(self, rewrite: Rewriter) -> "Suite":
        """Return the suite that scores its sentences as they are after rewriting."""
        raise InputError(
            f"--rewrite changes whole sentences, and {self.name} scores parts of them. Rewrite "
            "its file instead."
        )

    def check(self, scorer: Scorer) -> None:
        """Raise now whatever would stop `run`."""
        (scorer if self.scores_whole_texts else scorer.for_surprisal()).check(self.stimuli())

    def scored(self, scorer: Scorer) -> Iterator[ScoredText]:
        """Score the stimuli in order, and show the progress."""
        return scorer.score_with_progress(self.stimuli(), f"Scoring {self.name}")

    @abstractmethod
    def run(self, scorer: Scorer) -> list[TaskResult]:
        """Return the result and, after a sweep, a second one at the best temperature."""

    def item_texts(self) -> list[list[str]]:
        """Return each item's sentences, for finding test items that occur in a training corpus."""
        return []

    @cached_property
    def word_count(self) -> int:
        return sum(len(text.split()) for item in self.item_texts() for text in item)

    def result(self, scorer: Scorer, **fields: Any) -> TaskResult:
        """Build a result from the suite's name, the scorer's settings and these fields.

        Args:
            scorer: The scorer that was used.
            **fields: Fields of `TaskResult`. Required are `metric` (the score's label, such as
                `spearman`), `score`, `items` and `rows`, a mapping for each item, in which reports
                look for the keys `subset` and `item`, or a function that yields those. Give
                `reduction` unless it was `sum`. Give `_item_statistics` for `compare` to resample
                the items, and not only the seeds.
        """
        settings = {**vars(scorer.scoring), "reduction": "sum", "subsets": {}}
        fields.setdefault("items_fingerprint", self.fingerprint)
        variants = (fields.get("variant"), self.rewrite, scorer.unigrams.variant)
        fields["variant"] = "+".join(filter(None, variants))
        return TaskResult(**{"task": self.name, "limit": self.limit, **settings, **fields})
