"""Selects lines of a corpus: deduplication, mixing ratios, word budgets and shards."""

import heapq
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError

from .prepared import Mask, PreparedCorpus
from .sentences import Separator
from .settings import CorpusSettings

# A longer document is probably a file without blank lines, so it is divided into segments.
WHOLE_DOCUMENT_WORDS, SEGMENT_WORDS = 100_000, 1000
DIVIDED = "documents too long to take whole, divided"

Ints = NDArray[np.int64]


class Selection(NamedTuple):
    """For each sentence, whether it is kept and its new document index; and what was dropped."""

    kept: Mask
    documents: NDArray[Any]
    changes: Counter[str]


class Lines:
    """A view of a corpus by line. Its arrays have one entry per line.

    `starts` has the index of each line's first sentence, and `words` counts as `wc -w` does.
    """

    def __init__(self, corpus: PreparedCorpus) -> None:
        self.corpus, self.starts = corpus, np.flatnonzero(corpus.separators >= Separator.LINE)
        spaced_words = corpus.words - (corpus.separators == Separator.NOTHING)
        self.words = np.add.reduceat(spaced_words, self.starts, dtype=np.int64)
        self.documents, self.sources = corpus.documents[self.starts], corpus.sources[self.starts]

    def repeated(self, unit: str) -> Mask:
        """Mark the lines that repeat an earlier line or, for `documents`, an earlier document.

        Lines are compared by a 64-bit hash. With 100 million lines, about one corpus in a few
        thousand has a collision.
        """
        texts = (line for _, line in self.corpus.lines() if line)
        hashes = np.fromiter(map(hash, texts), np.int64, len(self.starts))
        if unit == "lines":
            return _is_repeat(hashes)
        firsts = np.flatnonzero(np.diff(self.documents, prepend=-1))
        parts = (hashes[a:b] for a, b in zip(firsts, [*firsts[1:], None], strict=True))
        return _is_repeat(np.array([hash(part.tobytes()) for part in parts]))[self.documents]

    def units(self, among: Mask, longest: int) -> tuple[Ints, int]:
        """Group the lines in `among` into the units that are kept or dropped whole.

        A unit is a document, or a segment of one that has over `longest` words. Returns each line's
        unit index, and the number of documents that were divided.
        """
        words, documents = self.words[among], self.documents[among]
        is_long = np.bincount(documents, words) > longest
        segments = (np.cumsum(words) - words) // max(min(SEGMENT_WORDS, longest // 10), 1)
        is_first = np.diff(documents, prepend=-1) != 0
        is_first |= is_long[documents] & (np.diff(segments, prepend=0) != 0)
        return np.cumsum(is_first) - 1, int(is_long.sum())

    def selection(self, kept: Mask, gaps: Mask, changes: Counter[str]) -> Selection:
        """Expand masks of lines to sentences. A new document starts after each line in `gaps`."""
        counts = np.diff(self.starts, append=len(self.corpus.words))
        documents = self.documents + np.cumsum(gaps, dtype=np.int32)
        return Selection(np.repeat(kept, counts), np.repeat(documents, counts), changes)


def _is_repeat(values: Ints) -> Mask:
    repeated = np.ones(len(values), bool)
    repeated[np.unique(values, return_index=True)[1]] = False
    return repeated


def select(corpus: PreparedCorpus, settings: CorpusSettings) -> Selection:
    """Drop duplicates, and then sample documents to meet `mix` and `max_words`."""
    lines, changes = Lines(corpus), Counter[str]()
    unique = np.ones(len(lines.words), bool)
    if unit := settings.drop_duplicates:
        unique = ~lines.repeated(unit)
        changes[f"duplicate {unit}: words dropped"] = int(lines.words[~unique].sum())
    kept, rng = unique.copy(), np.random.default_rng(settings.seed)
    for among, quota in _quotas(lines, unique, settings):
        for longest in (WHOLE_DOCUMENT_WORDS, quota // 2):
            units, divided = lines.units(among, longest)
            sizes = np.bincount(units, lines.words[among]).astype(np.int64)
            taken = fill(sizes, quota, rng)
            if sizes[taken].sum() >= quota / 2:
                break
        if not taken.any():
            raise InputError(f"No line fits in a quota of {quota:,} words. Raise --max-words.")
        kept[among] = taken[units]
        changes[DIVIDED] += 0 if taken.all() else divided
    changes["beyond the ratio or budget: words dropped"] = int(lines.words[unique & ~kept].sum())
    return lines.selection(kept, unique & ~kept, changes)


def fill(sizes: NDArray[Any], quota: int, rng: np.random.Generator) -> Mask:
    """Take items in random order up to a total size of `quota`, skipping those that do not fit."""
    order, taken = rng.permutation(len(sizes)), np.zeros(len(sizes), bool)
    while len(order := order[sizes[order] <= quota]):
        count = np.searchsorted(np.cumsum(sizes[order]), quota, side="right")
        taken[order[:count]] = True
        quota -= int(sizes[order[:count]].sum())
        order = order[count:]
    return taken


def _quotas(lines: Lines, unique: Mask, settings: CorpusSettings) -> list[tuple[Mask, int]]:
    """Return groups of lines, each with the number of words to take from it."""
    names, ratio, budget = lines.corpus.source_names, np.array(settings.ratio), settings.max_words
    if not settings.mix:
        return [(unique, budget)] if budget else []
    if len(ratio) != len(names):
        listed = ", ".join(names if len(names) <= 12 else [*names[:12], "..."])
        raise InputError(
            f"--mix {settings.mix} has {len(ratio)} shares, and the corpus has {len(names)} "
            f"sources: {listed}. Give a path and a share for each."
        )
    shares, words = ratio / ratio.sum(), np.bincount(lines.sources, lines.words * unique)
    max_total = float((words / shares).min())
    if budget and budget > max_total + 1e-6:
        scarcest = int((words / shares).argmin())
        raise InputError(
            f"With --mix {settings.mix}, the {words[scarcest]:,.0f} words of {names[scarcest]} "
            f"allow only {int(max_total):,} words in all. Lower --max-words, or change --mix."
        )
    quotas = (shares * (budget or max_total) + 1e-6).astype(int).tolist()
    return [(unique & (lines.sources == number), quota) for number, quota in enumerate(quotas)]


def shard(corpus: PreparedCorpus, settings: CorpusSettings) -> Selection:
    """Select one of several disjoint shards with about equal words from each source.

    Source by source, in random order, each document goes to the shard that has the fewest words.
    """
    lines, count = Lines(corpus), settings.shards
    longest = min(WHOLE_DOCUMENT_WORDS, int(lines.words.sum()) // count)
    units, divided = lines.units(np.ones(len(lines.words), bool), longest)
    sizes, sources = np.bincount(units, lines.words), np.zeros(units[-1] + 1, int)
    if len(sizes) < count:
        raise InputError(f"The corpus is too small for {count} shards. Lower --shards.")
    sources[units] = lines.sources
    shuffle_keys = np.random.default_rng(settings.seed).random(len(sizes))
    shards, loads = np.zeros(len(sizes), int), [(0.0, number) for number in range(1, count + 1)]
    for unit in np.lexsort((shuffle_keys, sources)).tolist():
        load, shards[unit] = loads[0]
        heapq.heapreplace(loads, (load + sizes[unit], loads[0][1]))
    kept = shards[units] == settings.shard
    return lines.selection(kept, ~kept, Counter({DIVIDED: divided}))
