"""Finds test sentences in a corpus, however either side was tokenised or split into sentences.

Texts are compared by their keys: their letters and digits, in lower case and without accents.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
import regex
from numpy.typing import NDArray

from .lines import normalize
from .prepared import Mask, PreparedCorpus
from .sentences import split_sentences

# A shorter key counts only as whole sentences, since it could be any common phrase.
ANCHOR = 24
# A longer key is looked for in overlapping parts, so a corrected typo does not hide it.
PART = 2 * ANCHOR
# A run remembers so much of the start of each of its sentences, if they have the fewest.
REMEMBERED, FEWEST_REMEMBERED = 40, 16

Hashes = NDArray[np.uint64]
_BRACKETS = regex.compile(r"-[LR][RSC]B-")
_IGNORED = regex.compile(r"[^\p{L}\p{N}\n]+")
_IGNORED_ASCII = bytes(n for n in range(128) if not (chr(n).isalnum() or chr(n) == "\n"))
_FACTOR = 0x9E3779B97F4A7C15


def text_keys(texts: Sequence[str]) -> list[str]:
    joined = _BRACKETS.sub("", "\n".join(text.replace("\n", " ") for text in texts))
    joined = unicodedata.normalize("NFKD", joined).casefold()
    keys = joined.encode(errors="ignore").translate(None, _IGNORED_ASCII).decode().split("\n")
    return [key if key.isascii() else _IGNORED.sub("", key) for key in keys][: len(texts)]


def find_sentences(corpus: PreparedCorpus, tests: Sequence[str]) -> tuple[Mask, int]:
    """Mark the corpus's sentences that overlap a test text, and count the texts that were found."""
    keys = text_keys(tests)
    short = {key for key in keys if 0 < len(key) < ANCHOR}
    # A passage is looked for by its sentences too.
    by_text = [
        {key, *(part for each in (key, *_sentence_keys(text)) for part in _parts(each))}
        for key, text in zip(keys, tests, strict=True)
    ]
    parts: dict[str, set[str]] = {}
    for part in (part for each in by_text for part in each if ANCHOR <= len(part) <= PART):
        parts.setdefault(part[:ANCHOR], set()).add(part)
    anchors = np.unique(_window_hashes("".join(parts))[::ANCHOR])
    marked, found, before, done = np.zeros(len(corpus.words), bool), set[str](), list[str](), 0
    for batch in corpus.batches():
        # A text may begin in the batch before, in up to one sentence for each of its characters.
        own, first = before + text_keys(batch), done - len(before)
        for number, (key, following) in enumerate(zip(own, [*own[1:], ""], strict=True), first):
            for whole, count in ((key, 1), (key + following, 2 if key and following else 0)):
                if count and whole in short:
                    marked[number : number + count] = True
                    found.add(whole)
        text, ends = "".join(own), np.cumsum(list(map(len, own)))
        for start in np.flatnonzero(_is_among(_window_hashes(text), anchors)).tolist():
            for part in parts.get(text[start : start + ANCHOR], ()):
                if text.startswith(part, start):
                    low, high = first + np.searchsorted(ends, [start + 1, start + len(part)])
                    marked[low : high + 1] = True
                    found.add(part)
        before, done = own[-PART:], done + len(batch)
    return marked, sum(not found.isdisjoint(each) for each in by_text)


def sentence_hashes(corpus: PreparedCorpus) -> Hashes:
    """Hash the starts of the training sentences, by which a test set can be checked later."""
    hashes, done = [np.zeros(0, np.uint64)], 0
    for batch in corpus.batches():
        training = compress(batch, (~corpus.held_out[done : done + len(batch)]).tolist())
        keys = [key for key in text_keys(list(training)) if len(key) >= FEWEST_REMEMBERED]
        hashes.append(start_hashes(keys))
        done += len(batch)
    return np.unique(np.concatenate(hashes))


def start_hashes(keys: Sequence[str]) -> Hashes:
    codes = np.array(keys, f"U{REMEMBERED}").view(np.uint32).reshape(-1, REMEMBERED)
    return codes.astype(np.uint64) @ np.full(REMEMBERED, _FACTOR, np.uint64).cumprod()


def _sentence_keys(text: str) -> list[str]:
    return text_keys(split_sentences(normalize(text))) if len(text) > PART else []


def _parts(key: str) -> Iterator[str]:
    if len(key) >= ANCHOR:
        yield from (key[start : start + PART] for start in range(0, len(key) - PART, ANCHOR))
        yield key[-PART:]


def _window_hashes(text: str) -> Hashes:
    """Hash each `ANCHOR` consecutive characters, from windows of 3 that are doubled three times."""
    codes, factor = np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.uint64), _FACTOR
    hashes = (codes[:-2] << np.uint64(42)) + (codes[1:-1] << np.uint64(21)) + codes[2:]
    for width in (3, 6, 12):
        hashes = hashes[:-width] * np.uint64(factor) + hashes[width:]
        factor = factor**2 % 2**64
    return hashes * np.uint64(_FACTOR)


def _is_among(hashes: Hashes, known: Hashes) -> Mask:
    """Compare by the top 24 bits alone. The caller checks what this finds."""
    table, shift = np.zeros(2**24, bool), np.uint64(40)
    table[known >> shift] = True
    return table[hashes >> shift]
