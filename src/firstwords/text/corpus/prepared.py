"""A corpus that has been read once: its sentences in one file, with their boundaries."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.core.files import read_json, write_json
from firstwords.core.fingerprints import fingerprint

from .lines import BREAK, CHUNK_CHARACTERS, in_chunks, tagged
from .sentences import SENTENCE, Opens, Split, split_chunk
from .settings import SplittingSettings
from .workers import in_parallel

Mask = NDArray[np.bool_]
# The number of a source, and some of its lines.
Chunk = tuple[int, list[str]]
WORD_COUNTS = "word_counts.json"


class PreparedCorpus:
    """The arrays have one entry per sentence. Equal contents have an equal `fingerprint`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        about = read_json(folder / "about.json")
        self.summary: dict[str, int] = about["summary"]
        self.source_names: list[str] = about["sources"]
        self.changes: dict[str, int] = about["changes"]
        self.fingerprint: str = about["fingerprint"]
        self.opens, self.words = self._array("opens"), self._array("words")
        self.characters, self.unspaced = self._array("characters"), self._array("unspaced")
        self.documents, self.sources = self._array("documents"), self._array("sources")
        self.held_out = self._array("held_out")

    @cached_property
    def spaced_words(self) -> NDArray[np.int32]:
        """As `wc -w` counts them. In `words`, a sentence with no space before it starts one."""
        return self.words - (self.opens == Opens.NOTHING)

    @cached_property
    def line_starts(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.opens >= Opens.LINE)

    @property
    def tagged_share(self) -> float:
        """Of the characters, those that have a word class."""
        letters = (self.folder / "classes.txt").stat().st_size - len(self.words)
        return letters / int(self.characters.sum(dtype=np.int64))

    def batches(self) -> Iterator[list[str]]:
        return self._batches("sentences.txt")

    def sentences(self) -> Iterator[str]:
        return chain.from_iterable(self.batches())

    def classes(self) -> Iterator[str]:
        """A letter for each character of a sentence, or none if the corpus gave it no tags."""
        return chain.from_iterable(self._batches("classes.txt"))

    def held_out_sentences(self) -> list[str]:
        return [sentence for batch in self._part(held_out=True) for sentence in batch]

    def tokenizer_words(self) -> Counter[str]:
        """Those of the training text or, after rearing, of the text as it was before."""
        if (self.folder / WORD_COUNTS).exists():
            return Counter(read_json(self.folder / WORD_COUNTS))
        counts: Counter[str] = Counter()
        for batch in self._part(held_out=False):
            counts.update(" ".join(batch).split())
        return counts

    def pass_on_word_counts(self, folder: Path) -> None:
        """So that what is made from a reared corpus keeps its tokenizer."""
        if (self.folder / WORD_COUNTS).exists():
            shutil.copyfile(self.folder / WORD_COUNTS, folder / WORD_COUNTS)

    def lines(
        self, kept: Mask | None = None, documents: NDArray[Any] | None = None
    ) -> Iterator[tuple[int, str]]:
        """Each line's source, and the line with its `kept` sentences. Breaks part `documents`."""
        documents = self.documents if documents is None else documents
        columns = (_each(array) for array in (self.opens, self.sources, documents))
        rows = zip(self.sentences(), self.classes(), *columns, strict=True)
        texts: list[str] = []
        letters: list[str] = []
        last_source, last_document = 0, None
        for (text, classes, opens, source, document), is_kept in zip(
            rows, _each(np.ones(len(documents), bool) if kept is None else kept), strict=True
        ):
            if opens >= Opens.LINE and texts:
                yield last_source, _line(texts, letters)
                texts, letters = [], []
            if not is_kept:
                continue
            if document != last_document and last_document is not None:
                yield last_source, BREAK
            space = " " * (bool(texts) and opens != Opens.NOTHING)
            texts.append(space + text)
            letters.append(classes and classes[0] * len(space) + classes)
            last_source, last_document = source, document
        if texts:
            yield last_source, _line(texts, letters)

    def _array(self, name: str) -> NDArray[Any]:
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))

    def _batches(self, name: str) -> Iterator[list[str]]:
        with (self.folder / name).open(encoding="utf-8") as file:
            while lines := file.readlines(CHUNK_CHARACTERS):
                yield [line[:-1] for line in lines]

    def _part(self, held_out: bool) -> Iterator[list[str]]:
        first = 0
        for batch in self.batches():
            chosen = self.held_out[first : first + len(batch)] == held_out
            yield list(compress(batch, chosen.tolist()))
            first += len(batch)


def _each(array: NDArray[Any], at_once: int = 2**16) -> Iterator[Any]:
    parts = (array[first : first + at_once].tolist() for first in range(0, len(array), at_once))
    return chain.from_iterable(parts)


def _line(texts: list[str], letters: list[str]) -> str:
    return tagged("".join(texts), "".join(letters))


def chunks_of(source: int, lines: Iterable[str]) -> Iterator[Chunk]:
    return ((source, chunk) for chunk in in_chunks(lines))


def write_corpus(
    folder: Path,
    names: Sequence[str],
    chunks: Iterable[Chunk],
    settings: SplittingSettings,
    changes: Counter[str],
) -> None:
    """`changes` may grow while the chunks are read. A source without text is left out."""
    facts, counts = _write_sentences(folder, chunks, settings)
    if not counts:
        listed = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
        why = "".join(f" {what.capitalize()}: {count:,}." for what, count in (+changes).items())
        raise InputError(
            f"The corpus is empty: there are no words in {listed}.{why} Give some text."
        )

    arrays = {name: facts[name] for name in SENTENCE.names or ()}
    opens, words = arrays["opens"], arrays["words"]
    arrays["documents"] = np.cumsum(opens == Opens.DOCUMENT, dtype=np.int32) - 1
    arrays["sources"] = np.repeat(np.arange(len(counts), dtype=np.int32), list(counts.values()))
    held_out = choose_held_out(arrays["documents"], arrays["characters"], settings.held_out)
    for name, values in {**arrays, "held_out": held_out}.items():
        np.save(folder / f"{name}.npy", values)
    spaced_words = words - (opens == Opens.NOTHING)
    summary = {
        "documents": int(arrays["documents"][-1]) + 1,
        "lines": int(np.count_nonzero(opens >= Opens.LINE)),
        "sentences": len(held_out),
        "words": int(spaced_words.sum()),
        "held_out_words": int(spaced_words[held_out].sum()),
    }
    about = {"summary": summary, "sources": [names[number] for number in counts]}
    about |= {"changes": +changes, "fingerprint": fingerprint(sorted(folder.iterdir()))}
    write_json(folder / "about.json", about)


def _write_sentences(
    folder: Path, chunks: Iterable[Chunk], settings: SplittingSettings
) -> tuple[NDArray[Any], Counter[int]]:
    """The sentences' facts, and their number in each source."""
    facts, counts, ended = bytearray(), Counter[int](), True
    with (folder / "sentences.txt").open("wb") as text, (folder / "classes.txt").open("wb") as tags:
        for source, split in in_parallel(partial(_split, settings), chunks):
            if split.facts:
                if ended or source not in counts:
                    split.facts[0] = Opens.DOCUMENT
                text.write(split.text)
                tags.write(split.classes)
                facts += split.facts
                counts[source] += len(split.facts) // SENTENCE.itemsize
            ended = split.ends_document
    return np.frombuffer(facts, SENTENCE), counts


def _split(settings: SplittingSettings, chunk: Chunk) -> tuple[int, Split]:
    return chunk[0], split_chunk(chunk[1], settings)


def choose_held_out(
    documents: NDArray[np.int32], sizes: NDArray[np.int32], share: float
) -> NDArray[np.bool_]:
    """Mark whole documents that make up about `share` of the text, given each sentence's size.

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
