"""Selects lines of a corpus: deduplication, mixing ratios, budgets and shards."""

import heapq
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError

from .prepared import Mask, PreparedCorpus
from .sentences import Separator
from .settings import CorpusSettings, Unit

# A longer document is probably a file without blank lines, so it is divided into segments.
WHOLE_DOCUMENT_WORDS, SEGMENT_WORDS = 100_000, 1000
CHARACTERS_PER_WORD = 6
DIVIDED = "documents too long to take whole, divided"

Ints = NDArray[np.int64]


class Selection(NamedTuple):
    """For each sentence, whether it is kept and its new document index; and what was dropped."""

    kept: Mask
    documents: NDArray[Any]
    changes: Counter[str]


class Lines:
    """A view of a corpus by line. Its arrays have one entry per line.

    `starts` has the index of each line's first sentence, and `sizes` are in the `unit`.
    """

    def __init__(self, corpus: PreparedCorpus, unit: Unit = "words") -> None:
        self.corpus, self.starts = corpus, np.flatnonzero(corpus.separators >= Separator.LINE)
        self.sizes = np.add.reduceat(corpus.sizes(unit), self.starts, dtype=np.int64)
        per_word = 1 if unit == "words" else CHARACTERS_PER_WORD
        self.whole_document, self._segment = (
            per_word * WHOLE_DOCUMENT_WORDS,
            per_word * SEGMENT_WORDS,
        )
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

        A unit is a document, or a segment of one whose size is over `longest`. Returns each line's
        unit index, and the number of documents that were divided.
        """
        sizes, documents = self.sizes[among], self.documents[among]
        is_long = np.bincount(documents, sizes) > longest
        segments = (np.cumsum(sizes) - sizes) // max(min(self._segment, longest // 10), 1)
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
    lines, count, changes = Lines(corpus, settings.count), settings.count, Counter[str]()
    unique = np.ones(len(lines.sizes), bool)
    if unit := settings.drop_duplicates:
        unique = ~lines.repeated(unit)
        changes[f"duplicate {unit}: {count} dropped"] = int(lines.sizes[~unique].sum())
    kept, rng = unique.copy(), np.random.default_rng(settings.seed)
    for among, quota in _quotas(lines, unique, settings):
        for longest in (lines.whole_document, quota // 2):
            units, divided = lines.units(among, longest)
            sizes = np.bincount(units, lines.sizes[among]).astype(np.int64)
            taken = fill(sizes, quota, rng)
            if sizes[taken].sum() >= quota / 2:
                break
        if not taken.any():
            raise InputError(f"No line fits in a quota of {quota:,} {count}. Raise --max-words.")
        kept[among] = taken[units]
        changes[DIVIDED] += 0 if taken.all() else divided
    changes[f"beyond the ratio or budget: {count} dropped"] = int(lines.sizes[unique & ~kept].sum())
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
    """Return groups of lines, each with how much to take from it."""
    names, ratio, budget = lines.corpus.source_names, np.array(settings.ratio), settings.max_words
    if not settings.mix:
        return [(unique, budget)] if budget else []
    if len(ratio) != len(names):
        listed = ", ".join(names if len(names) <= 12 else [*names[:12], "..."])
        raise InputError(
            f"--mix {settings.mix} has {len(ratio)} shares, and the corpus has {len(names)} "
            f"sources: {listed}. Give a path and a share for each."
        )
    shares, sizes = ratio / ratio.sum(), np.bincount(lines.sources, lines.sizes * unique)
    max_total = float((sizes / shares).min())
    if budget and budget > max_total + 1e-6:
        scarcest = int((sizes / shares).argmin())
        raise InputError(
            f"With --mix {settings.mix}, the {sizes[scarcest]:,.0f} {settings.count} of "
            f"{names[scarcest]} allow only {int(max_total):,} {settings.count} in all. Lower "
            "--max-words, or change --mix."
        )
    quotas = (shares * (budget or max_total) + 1e-6).astype(int).tolist()
    return [(unique & (lines.sources == number), quota) for number, quota in enumerate(quotas)]


def shard(corpus: PreparedCorpus, settings: CorpusSettings) -> Selection:
    """Select one of several disjoint shards with about equally much of each source.

    Source by source, in random order, each document goes to the shard that has the least text.
    """
    lines, count = Lines(corpus, settings.count), settings.shards
    longest = min(lines.whole_document, int(lines.sizes.sum()) // count)
    units, divided = lines.units(np.ones(len(lines.sizes), bool), longest)
    sizes, sources = np.bincount(units, lines.sizes), np.zeros(units[-1] + 1, int)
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
