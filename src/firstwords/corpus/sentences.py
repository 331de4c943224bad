"""Reads plain text: a blank line ends a document, and a line holds whole sentences."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import regex
import sentencex

from ..files import read_lines
from ..settings import BelowOne

# Longer lines are split a window at a time, which keeps time and memory linear.
WINDOW_CHARACTERS = 10_000
_UNSPACED_SCRIPTS = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)


@dataclass(frozen=True, kw_only=True)
class CorpusSettings:
    encoding: str = "utf-8"
    split_sentences: bool = True
    language: str = "en"
    held_out: BelowOne = 0.01


class Sentence(NamedTuple):
    text: str
    source: int
    document: int
    line: int


def normalize(text: str) -> str:
    """Composed accents and single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_unspaced(text: str) -> bool:
    """Whether the text is in a script that does not put spaces between words."""
    return not text.isascii() and _UNSPACED_SCRIPTS.search(text) is not None


def read_sentences(files: Sequence[Path], settings: CorpusSettings) -> Iterator[Sentence]:
    """Every sentence, in order. Documents and non-blank lines are numbered through the corpus."""
    document = line = -1
    for source, path in enumerate(files):
        in_document = False
        for _, raw in read_lines(path, settings.encoding):
            if not raw or raw.isspace():
                in_document = False
                continue
            document += not in_document
            line += 1
            in_document = True
            for text in _split_line(raw, settings):
                if text := normalize(text):
                    yield Sentence(text, source, document, line)


def _split_line(line: str, settings: CorpusSettings) -> Iterator[str]:
    start = 0
    while len(line) - start > WINDOW_CHARACTERS:
        window = line[start : start + WINDOW_CHARACTERS]
        # The last sentence may go on past the window, so the next window starts with it.
        whole = _split(window, settings)[:-1]
        if sum(map(len, whole)) < WINDOW_CHARACTERS // 10:
            whole = [window[: window.rfind(" ") + 1] or window]
        yield from whole
        start += sum(map(len, whole))
    yield from _split(line[start:], settings)


def _split(text: str, settings: CorpusSettings) -> list[str]:
    """Pieces that join to `text`. A word is never cut, so word counts stay those of the file."""
    if not settings.split_sentences:
        return [text]
    sentences = sentencex.segment(settings.language, text)
    pieces, start, end = [], 0, 0
    for sentence in sentences[:-1]:
        end = text.find(sentence, end) + len(sentence)
        edge = text[end - 1 : end + 1]
        if start < end < len(text) and (edge != edge.strip() or is_unspaced(sentence)):
            pieces.append(text[start:end])
            start = end
    return [*pieces, text[start:]]
