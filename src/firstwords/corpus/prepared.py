"""A corpus that has been read once: its sentences in one file, with their boundaries."""

import hashlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from filelock import FileLock

from ..errors import InputError
from ..files import read_json, replacing, write_json
from ..locations import cache_folder
from .held_out import choose_held_out
from .sentences import CorpusSettings, is_unspaced, read_sentences

# Raise this whenever the same files and settings would give other cached contents.
CACHE_VERSION = 1
BATCH_CHARACTERS = 500_000


def cached(kind: str, key: object, make: Callable[[Path], None]) -> Path:
    """The cache's folder for `key`, filled by `make` on first use."""
    name = hashlib.sha256(repr((CACHE_VERSION, key)).encode()).hexdigest()[:16]
    folder = cache_folder() / kind / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                with replacing(folder) as partial:
                    partial.mkdir()
                    make(partial)
    return folder


class PreparedCorpus:
    """The arrays have one entry per sentence."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary: dict[str, int] = read_json(folder / "summary.json")
        self.words = np.load(folder / "words.npy", mmap_mode="r")
        self.documents = np.load(folder / "documents.npy", mmap_mode="r")
        self.sources = np.load(folder / "sources.npy", mmap_mode="r")
        self.unspaced = np.load(folder / "unspaced.npy", mmap_mode="r")
        self.held_out = np.load(folder / "held_out.npy", mmap_mode="r")

    def batches(self) -> Iterator[list[str]]:
        with (self.folder / "sentences.txt").open(encoding="utf-8") as file:
            while lines := file.readlines(BATCH_CHARACTERS):
                yield [line[:-1] for line in lines]

    def training_batches(self) -> Iterator[list[str]]:
        return self._part(held_out=False)

    def held_out_sentences(self) -> list[str]:
        return [sentence for batch in self._part(held_out=True) for sentence in batch]

    def _part(self, held_out: bool) -> Iterator[list[str]]:
        first = 0
        for batch in self.batches():
            chosen = self.held_out[first : first + len(batch)] == held_out
            yield list(compress(batch, chosen.tolist()))
            first += len(batch)


def prepare(files: Sequence[Path], fingerprint: str, settings: CorpusSettings) -> PreparedCorpus:
    key = (fingerprint, settings)
    return PreparedCorpus(cached("corpora", key, lambda folder: _write(files, settings, folder)))


def _write(files: Sequence[Path], settings: CorpusSettings, folder: Path) -> None:
    columns = {name: array("i") for name in ("words", "characters", "documents", "sources")}
    unspaced = array("b")
    lines = 0
    with (folder / "sentences.txt").open("w", encoding="utf-8") as out:
        for sentence in read_sentences(files, settings):
            out.write(sentence.text + "\n")
            columns["words"].append(sentence.text.count(" ") + 1)
            columns["characters"].append(len(sentence.text))
            columns["documents"].append(sentence.document)
            columns["sources"].append(sentence.source)
            unspaced.append(is_unspaced(sentence.text))
            lines = sentence.line + 1
    if not lines:
        names = str(files[0]) + (f" and {len(files) - 1} more" if files[1:] else "")
        raise InputError(f"The corpus is empty: there are no words in {names}. Give some text.")

    arrays = {name: np.frombuffer(column, dtype=np.int32) for name, column in columns.items()}
    held_out = choose_held_out(arrays["documents"], arrays.pop("characters"), settings.held_out)
    for name, values in arrays.items():
        np.save(folder / f"{name}.npy", values)
    np.save(folder / "unspaced.npy", np.frombuffer(unspaced, dtype=bool))
    np.save(folder / "held_out.npy", held_out)
    summary = {
        "documents": int(arrays["documents"][-1]) + 1,
        "lines": lines,
        "sentences": len(held_out),
        "words": int(arrays["words"].sum()),
        "held_out_words": int(arrays["words"][held_out].sum()),
    }
    write_json(folder / "summary.json", summary)
