"""The gain in log-likelihood that surprisal brings to the reading times of running text."""

import re
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from firstwords.core.console import progress, say
from firstwords.core.errors import InputError
from firstwords.core.tables.table import Table
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.results.stats.estimators import Floats, compare_fits, complete_rows
from firstwords.results.stats.item_statistics import ItemStatistics, Metric
from firstwords.results.types import TaskResult
from firstwords.text.corpus.sentences import split_chunk
from firstwords.text.corpus.settings import SplittingSettings

from .suite import Suite, SuiteOptions

TIME = ("rt", "reading_time", "meanItemRT")
TEXT = ("item", "story", "text_id", "sentence_id")
POSITION = ("zone", "position", "word_number")


class Word(NamedTuple):
    """`time` is the mean over its rows. `frequency` is a logarithm."""

    item: str
    position: int
    word: str
    time: float
    frequency: float


@dataclass(frozen=True, kw_only=True)
class ReadingTimes(Suite):
    texts: list[list[Word]]
    spillover: int
    variant: str

    def check(self, scorer: Scorer) -> None:
        scorer.as_reader().check(self._stimuli())

    def run(self, scorer: Scorer) -> list[TaskResult]:
        surprisals: list[float] = []
        words = [word for text in self.texts for word in text]
        with progress(f"Scoring {self.name}", len(words)) as advance:
            scores = scorer.as_reader().score(self._stimuli())
            for text, scored in zip(self.texts, scores, strict=True):
                sizes = (len(Stimulus(word.word).joined()[0]) + 1 for word in text)
                surprisals += scored.surprisals([end - 1 for end in accumulate(sizes)])
                advance(len(surprisals), "")
        fit = compare_fits(*self.baseline(), self._with_spillover(np.array(surprisals)))
        gain = fit.log_likelihood_gain
        slopes = {f"slope_{lag}_back": slope for lag, slope in enumerate(fit.slopes)}
        result = self.result(
            scorer,
            metric="log_likelihood_gain",
            score=gain,
            reduction="sum",
            items=fit.rows,
            left_out=len(words) - fit.rows,
            variant=self.variant,
            subsets={},
            details={"gain_per_word": gain / fit.rows, "spillover": self.spillover, **slopes},
            rows=[_row(word, s) for word, s in zip(words, surprisals, strict=True)],
            _item_statistics=ItemStatistics.of(
                Metric("likelihood_gain", fit.terms), (word.item for word in words), "text", words
            ),
        )
        return [result]

    def baseline(self) -> tuple[Floats, list[Floats]]:
        """The log times, and their predictors other than surprisal."""
        rows = [(w.time, w.position, len(w.word), w.frequency) for t in self.texts for w in t]
        times, positions, lengths, frequencies = np.array(rows).T
        lagged = [*self._with_spillover(lengths), *self._with_spillover(frequencies)]
        return np.log(times), [positions, *lagged]

    def _with_spillover(self, values: Floats) -> list[Floats]:
        """Each word's value, and those of the words before it in its own text."""
        before = np.concatenate([np.arange(len(text)) for text in self.texts])
        lags = range(self.spillover + 1)
        return [np.where(before >= lag, np.roll(values, lag), np.nan) for lag in lags]

    def item_texts(self) -> list[list[str]]:
        split = split_chunk([stimulus.text for stimulus in self._stimuli()], SplittingSettings())
        return [[sentence] for sentence in split.text.decode().splitlines()]

    def _stimuli(self) -> list[Stimulus]:
        return [
            Stimulus(" ".join(word.word for word in text), place=f"{self.name}, {text[0].item}")
            for text in self.texts
        ]


def read_reading_times(name: str, table: Table, options: SuiteOptions) -> ReadingTimes:
    if not 0 <= options.spillover <= 20:
        raise InputError(f"--spillover is {options.spillover}; use 0 to 20 words.")
    texts = [text[: options.limit] for text in _texts(table, options.measure)]
    measure = [re.sub(r"\W", "_", options.measure)] if options.measure else []
    suite = ReadingTimes(
        name=name,
        limit=options.limit,
        texts=texts,
        spillover=options.spillover,
        variant="-".join([*measure, f"spillover{options.spillover}"]),
    )
    times, predictors = suite.baseline()
    usable, needed = times[complete_rows(times, *predictors)], 3 * len(predictors)
    if len(usable) < needed or not np.ptp(usable):
        raise InputError(
            f"{table.name}: the regression needs {needed} words with varied times and "
            f"{options.spillover} words before them, and has {len(usable)}. "
            "Give more, or lower --spillover."
        )
    return suite


def _texts(table: Table, measure: str | None) -> list[list[Word]]:
    words, items = [" ".join(w.split()) for w in table.texts("word")], table.labels(*TEXT)
    advice = "Name the column of reading times with --measure."
    times = table.numbers(table.require(*([measure] if measure else TIME), advice=advice))
    positions, frequencies = table.numbers(*POSITION), _log_frequencies(table, words)
    found: dict[str, dict[float, list[int]]] = {}
    for n, (place, _) in enumerate(table.records):
        if times[n] < 0 or not positions[n].is_integer():
            raise InputError(f"{place}: give a whole position, and a time that is not negative.")
        rows = found.setdefault(items[n], {}).setdefault(positions[n], [])
        if rows and words[rows[0]] != words[n]:
            raise InputError(
                f"{place}: this position of item {items[n]} is {words[rows[0]]!r} in another row, "
                f"and {words[n]!r} here. Give each condition's text an item of its own."
            )
        rows.append(n)

    def word(rows: list[int]) -> Word:
        # Eye trackers write 0 for a word that was skipped.
        read, n = [times[row] for row in rows if times[row] > 0], rows[0]
        time = float(np.mean(read)) if read else np.nan
        return Word(items[n], int(positions[n]), words[n], time, frequencies[n])

    for item, text in found.items():
        if max(text) - min(text) != len(text) - 1:
            gap = next(p + 1 for p in sorted(text) if p + 1 not in text)
            raise InputError(
                f"{table.name}: item {item} has no word at position {gap:g}, so its text is not "
                "whole. Add the word, with an empty time."
            )
    return [[word(text[position]) for position in sorted(text)] for text in found.values()]


def _log_frequencies(table: Table, words: list[str]) -> list[float]:
    if table.find("log_frequency"):
        return table.numbers("log_frequency")
    from wordfreq import zipf_frequency

    known = {word: float(zipf_frequency(word, "en")) for word in set(words)}
    if sum(not frequency for frequency in known.values()) > 0.2 * len(known):
        raise InputError(
            f"{table.name} has many words that are not English. Add a log_frequency column."
        )
    say(f"{table.name} has no log_frequency column, so wordfreq's English frequencies are used.")
    return [known[word] for word in words]


def _row(word: Word, surprisal: float) -> dict[str, object]:
    time, frequency = (None if np.isnan(n) else n for n in (word.time, word.frequency))
    place = {"item": word.item, "position": word.position, "word": word.word}
    return {**place, "rt": time, "log_frequency": frequency, "surprisal": surprisal}
