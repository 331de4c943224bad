"""BabyLM's reading measure: how much surprisal adds to regressions on de Varda et al.'s data."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np

from firstwords.core.console import progress
from firstwords.core.errors import InputError
from firstwords.core.tables.table import Table
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.results.stats.estimators import (
    Floats,
    NestedRegression,
    compare_fits,
    complete_rows,
)
from firstwords.results.stats.item_statistics import ItemStatistics, Metric
from firstwords.results.types import TaskResult
from firstwords.text.corpus.lines import normalize

from .suite import Suite, SuiteOptions

EYE_TRACKING = ("RTfirstfix", "RTfirstpass", "RTgopast", "RTrightbound")
SELF_PACED = "self_paced_reading_time"
COVARIATES = ("Subtlex_log10", "length", "context_length")
# The self-paced regression has 17 coefficients.
LEAST_ROWS = 30


@dataclass(frozen=True, kw_only=True)
class BabyLmReading(Suite):
    """`previous` has the word before each, or None if that is its sentence's first."""

    words: list[Stimulus]
    previous: list[Stimulus | None]
    numbers: dict[str, Floats]

    def check(self, scorer: Scorer) -> None:
        scorer.as_reader().check(self._stimuli())

    def run(self, scorer: Scorer) -> list[TaskResult]:
        stimuli, surprisals = self._stimuli(), {}
        with progress(f"Scoring {self.name}", len(stimuli)) as advance:
            for stimulus, scored in zip(stimuli, scorer.as_reader().score(stimuli), strict=True):
                surprisals[stimulus] = -float(scored.total("sum")[0])
                advance(len(surprisals), "")
        own = np.array([surprisals[word] for word in self.words])
        before = np.array([surprisals[word] if word else np.nan for word in self.previous])
        fits = self.fits(own, before)
        measures = {name: 100 * fit.share_explained for name, fit in fits.items()}
        subsets = {
            "eye_tracking": fmean(measures[name] for name in EYE_TRACKING),
            "self_paced": measures[SELF_PACED],
        }
        rows = [
            {
                "item": word.prefix,
                "word": word.text,
                "surprisal": surprisals[word],
                "previous_surprisal": surprisals[previous] if previous else None,
            }
            for word, previous in zip(self.words, self.previous, strict=True)
        ]
        fields = {"subsets": subsets, "details": measures, "rows": rows, "items": len(rows)}
        metric = Metric("reading_gain", np.hstack([fit.terms[:, 1:] for fit in fits.values()]))
        texts = [word.joined()[0] for word in self.words]
        fields["_item_statistics"] = ItemStatistics.of(metric, self._sentences(), "sentence", texts)
        score = fmean(subsets.values())
        return [self.result(scorer, metric="r2_gain", score=score, reduction="sum", **fields)]

    def fits(self, surprisals: Floats, previous: Floats) -> dict[str, NestedRegression]:
        """For each measure, with self-paced reading last."""
        common = [self.numbers[name] for name in COVARIATES]
        baselines = dict.fromkeys(EYE_TRACKING, common)
        baselines[SELF_PACED] = [*common, _lengths(self.previous), previous]
        return {
            name: compare_fits(self.numbers[name], _with_pairs(terms), [surprisals])
            for name, terms in baselines.items()
        }

    def item_texts(self) -> list[list[str]]:
        """Its sentences: each word comes with all that stands before it."""
        contexts = {normalize(word.prefix) for word in self.words}
        texts = dict.fromkeys(normalize(word.joined()[0]) for word in self.words)
        return [[text] for text in texts if text not in contexts]

    def _sentences(self) -> list[int]:
        """A new one begins wherever the context stops growing."""
        sizes = [len(word.prefix) for word in self.words]
        return np.cumsum(np.diff(sizes, prepend=0) <= 0).tolist()

    def _stimuli(self) -> list[Stimulus]:
        return [*self.words, *filter(None, self.previous)]


def read_reading(name: str, table: Table, options: SuiteOptions) -> BabyLmReading:
    table = Table(table.name, table.columns, table.records[: options.limit])
    columns = (*COVARIATES, *EYE_TRACKING, SELF_PACED)
    numbers = {column: np.array(table.numbers(column)) for column in columns}
    contexts, sentences = table.labels("item", default=""), table.labels("sentence", default="")
    words, previous = [], []
    for n, word in enumerate(table.labels("word")):
        # BabyLM's copy has lost a context that is the word "None".
        context = contexts[n] or sentences[n].partition(" ")[0]
        earlier, _, last = context.rpartition(" ")
        place = table.records[n].place
        words.append(Stimulus(word, context, place))
        # BabyLM's own prev_word column has no comma either.
        previous.append(Stimulus(last.rstrip(","), earlier, place) if earlier else None)
    if (usable := complete_rows(*numbers.values(), _lengths(previous)).sum()) < LEAST_ROWS:
        raise InputError(
            f"{table.name}: the regressions need {LEAST_ROWS} complete rows, and have {usable}. "
            "Give more, or raise --limit."
        )
    return BabyLmReading(
        name=name, limit=options.limit, words=words, previous=previous, numbers=numbers
    )


def _lengths(words: Sequence[Stimulus | None]) -> Floats:
    return np.array([len(word.text) if word else np.nan for word in words])


def _with_pairs(terms: Sequence[Floats]) -> list[Floats]:
    return [*terms, *(a * b for a, b in combinations(terms, 2))]
