"""BabyLM's reading measure: the variance that surprisal explains in de Varda et al.'s data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np

from firstwords.core.display import counted
from firstwords.core.errors import InputError
from firstwords.core.runs import Run
from firstwords.core.tables.columns import Columns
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
MIN_ROWS = 30


@dataclass(frozen=True, kw_only=True)
class BabyLmReading(Suite):
    """The percentage of residual variance in reading times that surprisal explains.

    The score is the mean of two parts: eye tracking (four measures) and self-paced reading.

    Attributes:
        words: Each word, with the sentence so far as its prefix.
        previous: The word before each one, or None if that word starts its sentence.
        data: The reading times and the covariates, by column.
    """

    words: list[Stimulus]
    previous: list[Stimulus | None]
    data: dict[str, Floats]

    def run(self, scorer: Scorer) -> list[TaskResult]:
        texts = zip(self.stimuli(), self.scored(scorer.for_surprisal()), strict=True)
        surprisals = {stimulus: -float(text.total("sum")[0]) for stimulus, text in texts}
        current = np.array([surprisals[word] for word in self.words])
        before = np.array([surprisals[word] if word else np.nan for word in self.previous])
        fits = self.fits(current, before)
        measures = {name: 100 * fit.partial_r2 for name, fit in fits.items()}
        eye_tracking = fmean(measures[name] for name in EYE_TRACKING)
        subsets = {"eye_tracking": eye_tracking, "self_paced": measures[SELF_PACED]}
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
        # A new sentence begins wherever the context stops growing.
        sentence_ids = np.cumsum(np.diff([len(w.prefix) for w in self.words], prepend=0) <= 0)
        items = [word.joined()[0] for word in self.words]
        fields["_item_statistics"] = ItemStatistics.of(metric, sentence_ids, "sentence", items)
        return [self.result(scorer, metric="r2_gain", score=fmean(subsets.values()), **fields)]

    def fits(self, surprisals: Floats, previous: Floats) -> dict[str, NestedRegression]:
        """Fit each measure with and without surprisal. Self-paced reading comes last."""
        common = [self.data[name] for name in COVARIATES]
        baselines = dict.fromkeys(EYE_TRACKING, common)
        baselines[SELF_PACED] = [*common, _lengths(self.previous), previous]
        return {
            name: compare_fits(self.data[name], _with_interactions(terms), [surprisals])
            for name, terms in baselines.items()
        }

    def as_in_the_evaluator(self) -> "BabyLmReading":
        """Leave out a previous word whose context is the word "None", which pandas has lost."""
        previous = [word if word and word.prefix != "None" else None for word in self.previous]
        return replace(self, previous=previous)

    def size(self) -> str:
        return counted(len(self.words), "item")

    def contents(self) -> object:
        return [[word.joined() for word in self.words], [v.tolist() for v in self.data.values()]]

    def item_texts(self) -> list[list[str]]:
        """Return the whole sentences, which are the texts that no later word has as its context."""
        contexts = {normalize(word.prefix) for word in self.words}
        texts = dict.fromkeys(normalize(word.joined()[0]) for word in self.words)
        return [[text] for text in texts if text not in contexts]

    def stimuli(self) -> list[Stimulus]:
        return [*self.words, *filter(None, self.previous)]


def read_reading(
    name: str, file: Path, columns: Columns, options: SuiteOptions, run: Run | None
) -> BabyLmReading:
    """Build the suite from BabyLM's table, which has a row per word."""
    table = replace(columns.table, records=columns.table.records[: options.limit])
    for column in ("item", "word", *(measures := (*COVARIATES, *EYE_TRACKING, SELF_PACED))):
        columns.take(column)
    data = {column: np.array(table.numbers(column)) for column in measures}
    contexts, sentences = table.labels("item", default=""), table.labels("sentence", default="")
    words, previous = [], []
    for n, word in enumerate(table.labels("word")):
        # BabyLM's copy has lost a context that is the word "None".
        context = contexts[n] or sentences[n].partition(" ")[0]
        earlier, _, last = context.rpartition(" ")
        place = table.records[n].place
        words.append(Stimulus(word, context, place))
        # BabyLM's current prev_word column has no comma either.
        previous.append(Stimulus(last.rstrip(","), earlier, place) if earlier else None)
    if (usable := complete_rows(*data.values(), _lengths(previous)).sum()) < MIN_ROWS:
        raise InputError(
            f"{table.name}: the regressions need {MIN_ROWS} complete rows, and have {usable}. "
            "Give more rows, or raise --limit."
        )
    if constant := [
        column
        for column in (*EYE_TRACKING, SELF_PACED)
        if np.nanmin(data[column]) == np.nanmax(data[column])
    ]:
        raise InputError(f"{table.name}: {constant[0]} is the same in every row. Give the times.")
    return BabyLmReading(name=name, limit=options.limit, words=words, previous=previous, data=data)


def _lengths(words: Sequence[Stimulus | None]) -> Floats:
    return np.array([len(word.text) if word else np.nan for word in words])


def _with_interactions(terms: Sequence[Floats]) -> list[Floats]:
    """Return the predictors, and the product of each pair of them."""
    return [*terms, *(a * b for a, b in combinations(terms, 2))]
