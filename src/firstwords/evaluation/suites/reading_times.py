"""Reading times of running text: how much surprisal improves the log-likelihood of a regression."""

import re
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firstwords.core.console import say
from firstwords.core.display import counted
from firstwords.core.errors import InputError
from firstwords.core.runs import Run
from firstwords.core.tables.columns import Columns, one_spelling
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.results.stats.estimators import Floats, compare_fits, complete_rows
from firstwords.results.stats.item_statistics import ItemStatistics, Metric
from firstwords.results.types import TaskResult
from firstwords.text.corpus.lines import normalize
from firstwords.text.corpus.sentences import split_chunk
from firstwords.text.corpus.settings import SplittingSettings

from .suite import Suite, SuiteOptions

TIME = ("rt", "reading_time", "meanItemRT")
TEXT = ("item", "story", "text_id", "sentence_id")
POSITION = ("zone", "position", "word_number")


class Word(NamedTuple):
    """A word of a text, with its mean reading time over participants and its log frequency.

    Its repr is hashed into stored results, so the class and its fields must keep their names.
    """

    item: str
    position: int
    word: str
    time: float
    frequency: float


@dataclass(frozen=True, kw_only=True)
class ReadingTimes(Suite):
    """The gain in log-likelihood from adding surprisal to a regression on log reading times.

    Attributes:
        texts: The words of each text, in order.
        spillover: How many earlier words also contribute predictors.
        variant: The options that change the score, for the name of the result's files.
    """

    texts: list[list[Word]]
    spillover: int
    variant: str

    def run(self, scorer: Scorer) -> list[TaskResult]:
        surprisals: list[float] = []
        words = [word for text in self.texts for word in text]
        for text, scored in zip(self.texts, self.scored(scorer.for_surprisal()), strict=True):
            sizes = (len(Stimulus(word.word).joined()[0]) + 1 for word in text)
            surprisals += scored.surprisals([end - 1 for end in accumulate(sizes)])
        fit = compare_fits(*self.baseline(), self._with_spillover(np.array(surprisals)))
        gain, metric = fit.log_likelihood_gain, Metric("likelihood_gain", fit.terms)
        slopes = {f"slope_{lag}_back": slope for lag, slope in enumerate(fit.slopes)}
        result = self.result(
            scorer,
            metric="log_likelihood_gain",
            score=gain,
            items=fit.rows,
            left_out=len(words) - fit.rows,
            variant=self.variant,
            details={"gain_per_word": gain / fit.rows, "spillover": self.spillover, **slopes},
            rows=[_row(word, s) for word, s in zip(words, surprisals, strict=True)],
            _item_statistics=ItemStatistics.of(metric, (w.item for w in words), "text", words),
        )
        return [result]

    def baseline(self) -> tuple[Floats, list[Floats]]:
        """Return the log times, and the baseline predictors: position, length and frequency."""
        rows = [(w.time, w.position, len(w.word), w.frequency) for t in self.texts for w in t]
        times, positions, lengths, frequencies = np.array(rows).T
        lagged = [*self._with_spillover(lengths), *self._with_spillover(frequencies)]
        return np.log(times), [positions, *lagged]

    def _with_spillover(self, values: Floats) -> list[Floats]:
        """Return the values at each lag, with NaN where a lag reaches before the text's start."""
        before = np.concatenate([np.arange(len(text)) for text in self.texts])
        lags = range(self.spillover + 1)
        return [np.where(before >= lag, np.roll(values, lag), np.nan) for lag in lags]

    def size(self) -> str:
        words = counted(sum(map(len, self.texts)), "item")
        return f"{words} in {counted(len(self.texts), 'text')}"

    def contents(self) -> object:
        return [[(w.position, w.word, w.time, w.frequency) for w in text] for text in self.texts]

    def item_texts(self) -> list[list[str]]:
        split = split_chunk([stimulus.text for stimulus in self.stimuli()], SplittingSettings())
        return [[sentence] for sentence in split.text.decode().splitlines()]

    def stimuli(self) -> list[Stimulus]:
        return [
            Stimulus(" ".join(word.word for word in text), place=f"{self.name}, {text[0].item}")
            for text in self.texts
        ]


def read_reading_times(
    name: str, file: Path, columns: Columns, options: SuiteOptions, run: Run | None
) -> ReadingTimes:
    """Build the suite from a table with a row per word, or per word and participant."""
    if not 0 <= options.spillover <= 20:
        raise InputError(f"--spillover is {options.spillover}; use 0 to 20 words.")
    texts = [text[: options.limit] for text in _read_texts(columns, options.measure)]
    measure = [re.sub(r"\W", "_", options.measure)] if options.measure else []
    suite = ReadingTimes(
        name=name,
        limit=options.limit,
        options_used=frozenset({"measure", "spillover"}),
        texts=texts,
        spillover=options.spillover,
        variant="-".join([*measure, f"spillover{options.spillover}"]),
    )
    times, predictors = suite.baseline()
    usable, needed = times[complete_rows(times, *predictors)], 3 * len(predictors)
    if len(usable) < needed or not np.ptp(usable):
        raise InputError(
            f"{columns.table.name}: the regression needs {needed} words with varied times and "
            f"{options.spillover} words before them, and has {len(usable)}. "
            "Give more words, or lower --spillover."
        )
    return suite


def _read_texts(columns: Columns, measure: str | None) -> list[list[Word]]:
    """Group the rows by text and position, and average each word's reading times."""
    table, words = columns.table, list(map(normalize, columns.texts("word")))
    items = one_spelling(table.labels(columns.take(*TEXT, role="text")), table.name)
    measured = columns.take(*([measure] if measure else TIME), role="time", flag="--measure")
    times, positions = table.numbers(measured), columns.numbers(*POSITION)
    frequencies = _log_frequencies(columns, words)
    found: dict[str, dict[float, list[int]]] = {}
    for n, (place, _) in enumerate(table.records):
        if times[n] < 0 or not positions[n].is_integer():
            raise InputError(f"{place}: the position must be an integer, and the time 0 or more.")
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
                f"{table.name}: item {item} has no word at position {gap:g}, so its text is "
                "incomplete. Add the word, with an empty time."
            )
    return [[word(text[position]) for position in sorted(text)] for text in found.values()]


def _log_frequencies(columns: Columns, words: list[str]) -> list[float]:
    """Return the table's own log frequencies, or else English Zipf frequencies from wordfreq."""
    if (table := columns.table).find("log_frequency"):
        return columns.numbers("log_frequency")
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
