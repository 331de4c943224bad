"""Stores a corpus on disk as sentences, with arrays that record its lines and documents."""

import json
import os
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.core.files import read_json, write_json
from firstwords.core.fingerprints import fingerprint

from .lines import BREAK, CHUNK_CHARACTERS, in_chunks, tagged
from .sentences import SENTENCE_RECORD, SentenceChunk, Separator, split_chunk
from .settings import SplittingSettings, Unit
from .workers import in_parallel

Mask = NDArray[np.bool_]
# A source's index, and some consecutive lines of it.
Chunk = tuple[int, list[str]]
SourceLines = Iterator[tuple[int, str]]
MIN_SOURCE_SHARE = 0.02
WORD_COUNTS, REWRITTEN_EXAMPLES = "word_counts.json", "rewritten.json"


class PreparedCorpus:
    """A corpus that has been read, cleaned and split. Its arrays have one entry per sentence.

    Its files are opened at once and stay open, so that it outlives the deletion of the cache.

    Attributes:
        summary: The totals of documents, lines, sentences, words and held-out words.
        source_names: The names of the sources that have text.
        changes: How much each rule changed or dropped.
        rewritten: A few sentences `before` and `after` rewriting, if they were rewritten.
        fingerprint: A hash that is equal for corpora with equal contents.
        separators: The `Separator` before each sentence.
        words: Each sentence's number of words. Unlike `wc -w`, this starts a new word at a sentence
            that follows another without a space.
        characters: Each sentence's number of characters.
        unspaced: Whether a sentence is in a script that has no spaces between words.
        documents: The index of each sentence's document.
        sources: The index of each sentence's source.
        held_out: Whether a sentence is in the validation set.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        about = read_json(folder / "about.json")
        self.summary: dict[str, int] = about["summary"]
        self.source_names: list[str] = about["sources"]
        self.changes: dict[str, int] = about["changes"]
        examples = folder / REWRITTEN_EXAMPLES
        self.rewritten: list[dict[str, str]] = read_json(examples) if examples.exists() else []
        self.fingerprint: str = about["fingerprint"]
        self.separators, self.words = self._array("opens"), self._array("words")
        self.characters, self.unspaced = self._array("characters"), self._array("unspaced")
        self.documents, self.sources = self._array("documents"), self._array("sources")
        self.held_out = self._array("held_out")
        self._texts = {
            name: (folder / name).open("rb") for name in ("sentences.txt", "classes.txt")
        }
        for file in self._texts.values():
            weakref.finalize(self, file.close)
        has_counts = about["has_word_counts"]
        self._word_counts = (folder / WORD_COUNTS).read_bytes() if has_counts else None

    @property
    def tagged_fraction(self) -> float:
        """The fraction of the characters that have a word class."""
        letters = os.fstat(self._texts["classes.txt"].fileno()).st_size - len(self.words)
        return letters / int(self.characters.sum(dtype=np.int64))

    def batches(self, name: str = "sentences.txt") -> Iterator[list[str]]:
        """Yield the sentences, or the lines of another of the corpus's files, in batches."""
        file, position = self._texts[name], 0
        while True:
            file.seek(position)  # another iterator may have moved it
            if not (block := file.read(CHUNK_CHARACTERS) + file.readline()):
                return
            position += len(block)
            yield block.decode().split("\n")[:-1]

    def sentences(self) -> Iterator[str]:
        return chain.from_iterable(self.batches())

    def classes(self) -> Iterator[str]:
        """Yield each sentence's class letters, one per character, or "" if it has no tags."""
        return chain.from_iterable(self.batches("classes.txt"))

    def sizes(self, unit: Unit) -> NDArray[Any]:
        """Return each sentence's size. Words are counted as by `wc -w`, and bytes are UTF-8's."""
        if unit == "words":
            return self.words - (self.separators == Separator.NOTHING)
        if unit == "characters":
            return self.characters
        return np.fromiter(map(len, map(str.encode, self.sentences())), np.int32, len(self.words))

    def held_out_sentences(self) -> list[str]:
        return list(compress(self.sentences(), _iterate(self.held_out)))

    def word_counts(self) -> Counter[str]:
        """Count the words of the training text, for fitting a tokenizer.

        After controlled rearing these are the counts from before it, so that all conditions share
        one tokenizer.
        """
        if self._word_counts:
            return Counter(json.loads(self._word_counts))
        counts, is_training = Counter[str](), _iterate(~self.held_out)
        for batch in self.batches():
            counts.update(" ".join(compress(batch, is_training)).split())
        return counts

    def copy_word_counts(self, folder: Path) -> None:
        """Copy any stored word counts, so that a derived corpus gets the same tokenizer."""
        if self._word_counts:
            (folder / WORD_COUNTS).write_bytes(self._word_counts)

    def lines(self, kept: Mask | None = None, documents: NDArray[Any] | None = None) -> SourceLines:
        """Rebuild the lines from the `kept` sentences, and yield (source index, line) pairs.

        A `BREAK` is yielded between documents. `documents` overrides the document indices.
        """
        documents = self.documents if documents is None else documents
        kept = np.ones(len(documents), bool) if kept is None else kept
        columns = map(_iterate, (self.separators, self.sources, documents, kept))
        rows = zip(self.sentences(), self.classes(), *columns, strict=True)
        line, letters, last_source, last_document = list[str](), list[str](), 0, None
        for text, classes, separator, source, document, is_kept in rows:
            if separator >= Separator.LINE and line:
                yield last_source, tagged("".join(line), "".join(letters))
                line, letters = [], []
            if not is_kept:
                continue
            if document != last_document and last_document is not None:
                yield last_source, BREAK
            if line and separator != Separator.NOTHING:
                text, classes = f" {text}", classes[:1] + classes
            line.append(text)
            letters.append(classes)
            last_source, last_document = source, document
        if line:
            yield last_source, tagged("".join(line), "".join(letters))

    def _array(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))


def _iterate(array: NDArray[Any], block: int = 2**16) -> Iterator[Any]:
    """Iterate over an array as Python scalars, converting a block at a time to bound memory."""
    parts = (array[first : first + block].tolist() for first in range(0, len(array), block))
    return chain.from_iterable(parts)


def chunks_of(source: int, lines: Iterable[str]) -> Iterator[Chunk]:
    return ((source, chunk) for chunk in in_chunks(lines))


def write_corpus(
    folder: Path,
    names: Sequence[str],
    chunks: Iterable[Chunk],
    settings: SplittingSettings,
    changes: Counter[str],
) -> None:
    """Split the chunks into sentences, and write the files that `PreparedCorpus` reads.

    `changes` may grow while the chunks are consumed. A source without text is left out.
    """
    records, counts = _write_sentences(folder, chunks, settings)
    if not counts:
        listed = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
        why = "".join(f" {what.capitalize()}: {count:,}." for what, count in (+changes).items())
        raise InputError(f"The corpus is empty: no words were found in {listed}.{why} Add text.")

    arrays = {name: records[name] for name in SENTENCE_RECORD.names or ()}
    separators = arrays["opens"]
    arrays["documents"] = np.cumsum(separators == Separator.DOCUMENT, dtype=np.int32) - 1
    arrays["sources"] = np.repeat(np.arange(len(counts), dtype=np.int32), list(counts.values()))
    held_out = choose_held_out(arrays["documents"], arrays["characters"], settings.held_out)
    if settings.reading_version >= 2:
        _hold_out_of_each_source(held_out, arrays, settings.held_out)
    for name, values in {**arrays, "held_out": held_out}.items():
        np.save(folder / f"{name}.npy", values)
    spaced_words = arrays["words"] - (separators == Separator.NOTHING)
    summary = {
        "documents": int(arrays["documents"][-1]) + 1,
        "lines": int(np.count_nonzero(separators >= Separator.LINE)),
        "sentences": len(held_out),
        "words": int(spaced_words.sum()),
        "held_out_words": int(spaced_words[held_out].sum()),
    }
    about: dict[str, Any] = {"summary": summary, "sources": [names[number] for number in counts]}
    about |= {"changes": +changes, "fingerprint": fingerprint(sorted(folder.iterdir()))}
    about |= {"has_word_counts": (folder / WORD_COUNTS).exists()}
    write_json(folder / "about.json", about)


def _write_sentences(
    folder: Path, chunks: Iterable[Chunk], settings: SplittingSettings
) -> tuple[NDArray[Any], Counter[int]]:
    """Write the sentences and their classes. Return their records and their count per source."""
    records, counts, ended = bytearray(), Counter[int](), True
    with (folder / "sentences.txt").open("wb") as text, (folder / "classes.txt").open("wb") as tags:
        for source, split in in_parallel(partial(_split, settings), chunks):
            if split.records:
                if ended or source not in counts:
                    split.records[0] = Separator.DOCUMENT
                text.write(split.text)
                tags.write(split.classes)
                records += split.records
                counts[source] += len(split.records) // SENTENCE_RECORD.itemsize
            ended = split.ends_document
    return np.frombuffer(records, SENTENCE_RECORD), counts


def _split(settings: SplittingSettings, chunk: Chunk) -> tuple[int, SentenceChunk]:
    return chunk[0], split_chunk(chunk[1], settings)


def _hold_out_of_each_source(held_out: Mask, arrays: dict[str, Any], share: float) -> None:
    """Choose again in each large source that got far less or far more than its share."""
    sizes, sources = arrays["characters"], arrays["sources"]
    totals, held = np.bincount(sources, sizes), np.bincount(sources, sizes * held_out)
    is_uneven = (held < share * totals / 2) | (held > 1.5 * share * totals)
    is_large = totals >= MIN_SOURCE_SHARE * totals.sum()
    for source in np.flatnonzero(is_uneven & is_large) if len(totals) > 1 else ():
        own = sources == source
        documents = arrays["documents"][own]
        held_out[own] = choose_held_out(documents - documents[0], sizes[own], share)


def choose_held_out(
    documents: NDArray[np.int32], sizes: NDArray[np.int32], share: float
) -> NDArray[np.bool_]:
    """Choose whole documents that are about `share` of the text, given each sentence's size.

    The choice ignores the run's seed, so that runs on one corpus can be compared. When every
    document is far too large, as in a file without blank lines, the corpus's end is held out.
    """
    document_sizes = np.bincount(documents, weights=sizes)
    wanted = share * document_sizes.sum()
    candidates = np.random.default_rng(0).permutation(len(document_sizes))
    candidates = candidates[document_sizes[candidates] <= 2 * wanted]
    reached = np.cumsum(document_sizes[candidates])
    chosen = candidates[: np.searchsorted(reached, wanted) + 1]
    if len(chosen) < len(document_sizes) and document_sizes[chosen].sum() >= wanted / 2:
        return np.isin(documents, chosen)
    return np.cumsum(sizes[::-1])[::-1] <= wanted
