"""Chooses among a corpus's lines: duplicates, ratios, budgets and shards."""

import heapq
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError

from .prepared import Mask, PreparedCorpus
from .settings import CorpusSettings

# A longer document is a file without blank lines, and is taken in stretches of lines.
WHOLE_DOCUMENT_WORDS, STRETCH_WORDS = 100_000, 1000
DIVIDED = "documents too long to take whole, divided"

Ints = NDArray[np.int64]


class Selection(NamedTuple):
    """For each sentence, whether it stays, and the number of its document."""

    kept: Mask
    documents: NDArray[Any]
    changes: Counter[str]


class Lines:
    """The arrays have an entry for each line."""

    def __init__(self, corpus: PreparedCorpus) -> None:
        self.corpus, self.starts = corpus, corpus.line_starts
        self.words = np.add.reduceat(corpus.spaced_words, self.starts, dtype=np.int64)
        self.documents, self.sources = corpus.documents[self.starts], corpus.sources[self.starts]

    def repeated(self, unit: str) -> Mask:
        """The lines that came before or, by `documents`, whose whole document did."""
        texts = (line for _, line in self.corpus.lines() if line)
        # With 64 bits, two of 100 million lines collide in one corpus of a few thousand.
        hashes = np.fromiter(map(hash, texts), np.int64, len(self.starts))
        if unit == "lines":
            return _not_first(hashes)
        firsts = np.flatnonzero(np.diff(self.documents, prepend=-1))
        parts = (hashes[a:b] for a, b in zip(firsts, [*firsts[1:], None], strict=True))
        return _not_first(np.array([hash(part.tobytes()) for part in parts]))[self.documents]

    def units(self, among: Mask, longest: int) -> tuple[Ints, int]:
        """Number the documents of those lines, dividing longer ones. Also says how many were."""
        words, documents = self.words[among], self.documents[among]
        is_long = np.bincount(documents, words) > longest
        stretches = (np.cumsum(words) - words) // max(min(STRETCH_WORDS, longest // 10), 1)
        opens = np.diff(documents, prepend=-1) != 0
        opens |= is_long[documents] & (np.diff(stretches, prepend=0) != 0)
        return np.cumsum(opens) - 1, int(is_long.sum())

    def selection(self, kept: Mask, gaps: Mask, changes: Counter[str]) -> Selection:
        """A document ends where `gaps` has taken a part out of it."""
        counts = np.diff(self.starts, append=len(self.corpus.words))
        documents = self.documents + np.cumsum(gaps, dtype=np.int32)
        return Selection(np.repeat(kept, counts), np.repeat(documents, counts), changes)


def _not_first(values: Ints) -> Mask:
    repeated = np.ones(len(values), bool)
    repeated[np.unique(values, return_index=True)[1]] = False
    return repeated


def select(corpus: PreparedCorpus, settings: CorpusSettings) -> Selection:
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
            raise InputError(f"No line fits in a share of {quota:,} words. Raise --max-words.")
        kept[among] = taken[units]
        changes[DIVIDED] += divided * (not taken.all())
    changes["beyond the ratio or budget: words dropped"] = int(lines.words[unique & ~kept].sum())
    return lines.selection(kept, unique & ~kept, changes)


def fill(sizes: NDArray[Any], quota: int, rng: np.random.Generator) -> Mask:
    """Take items in a random order, passing over those that no longer fit."""
    order, taken = rng.permutation(len(sizes)), np.zeros(len(sizes), bool)
    while len(order := order[sizes[order] <= quota]):
        count = np.searchsorted(np.cumsum(sizes[order]), quota, side="right")
        taken[order[:count]] = True
        quota -= int(sizes[order[:count]].sum())
        order = order[count:]
    return taken


def _quotas(lines: Lines, unique: Mask, settings: CorpusSettings) -> list[tuple[Mask, int]]:
    """Groups of lines, each with the words to take from it."""
    names, ratio, budget = lines.corpus.source_names, np.array(settings.ratio), settings.max_words
    if not settings.mix:
        return [(unique, budget)] if budget else []
    if len(ratio) != len(names):
        raise InputError(
            f"--mix {settings.mix} has {len(ratio)} shares, and the corpus has {len(names)} "
            f"sources: {_listed(names)}. Give a path and a share for each."
        )
    shares, words = ratio / ratio.sum(), np.bincount(lines.sources, lines.words * unique)
    most = float((words / shares).min())
    if budget and budget > most + 1e-6:
        scarce = int((words / shares).argmin())
        raise InputError(
            f"At {settings.mix}, the {words[scarce]:,.0f} words of {names[scarce]} allow "
            f"{int(most):,} in all. Lower --max-words, or change --mix."
        )
    quotas = (shares * (budget or most) + 1e-6).astype(int).tolist()
    return [(unique & (lines.sources == number), quota) for number, quota in enumerate(quotas)]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + ", ..." * (len(names) > 12)


def shard(corpus: PreparedCorpus, settings: CorpusSettings) -> Selection:
    """Source by source, each document goes to the shard with the fewest words so far."""
    lines, count = Lines(corpus), settings.shards
    longest = min(WHOLE_DOCUMENT_WORDS, int(lines.words.sum()) // count)
    units, divided = lines.units(np.ones(len(lines.words), bool), longest)
    sizes, sources = np.bincount(units, lines.words), np.zeros(units[-1] + 1, int)
    if len(sizes) < count:
        raise InputError(f"The corpus cannot be cut into {count} parts. Lower --shards.")
    sources[units] = lines.sources
    chance = np.random.default_rng(settings.seed).random(len(sizes))
    shards, loads = np.zeros(len(sizes), int), [(0.0, number) for number in range(1, count + 1)]
    for unit in np.lexsort((chance, sources)).tolist():
        load, shards[unit] = loads[0]
        heapq.heapreplace(loads, (load + sizes[unit], loads[0][1]))
    kept = shards[units] == settings.shard
    return lines.selection(kept, ~kept, Counter({DIVIDED: divided}))
