"""Splits lines into sentences, recording the separators so that the lines can be rebuilt."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
import regex
import sentencex

from firstwords.text.scripts import is_unspaced

from .lines import Tagged, normalize
from .settings import SplittingSettings

WINDOW_CHARACTERS = 10_000
_UNSPACED_IN_VERSION_1 = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
# Unicode lists the marks that end sentences. It leaves out Tibetan's, and what people type in the
# place of the Ethiopic full stop, the Armenian full stop and the Greek question mark.
_SENTENCE_END = regex.compile(
    r"(?P<mark>(?![.!?])\p{Sentence_Terminal}|[\u0f0d\u0f0e]|\u1361\u1361|(?<=\p{Ethiopic} ?)::"
    r"|(?<=\p{Armenian}):(?= \p{Armenian})|(?<=\p{Greek}{2});(?= (?=\p{Lu})\p{Greek}))"
    r"[\p{Pe}\p{Pf}\"']*"
)
SENTENCE_RECORD = np.dtype(
    [("opens", np.int8), ("words", np.int32), ("characters", np.int32), ("unspaced", bool)]
)
_pack = struct.Struct("=bii?").pack


class Separator(IntEnum):
    """What separates a sentence from the one before it."""

    NOTHING = 0
    SPACE = 1
    LINE = 2
    DOCUMENT = 3


class SentenceChunk(NamedTuple):
    """The sentences of some lines, as the bytes that are written to disk.

    For each sentence, `text` and `classes` have one line and `records` has one `SENTENCE_RECORD`:
    its separator (stored as `opens`), its words, its characters, and whether its script is
    unspaced.
    """

    text: bytearray
    classes: bytearray
    records: bytearray
    ends_document: bool


def split_chunk(lines: list[str], settings: SplittingSettings) -> SentenceChunk:
    """Normalise the lines and split them into sentences. A blank line ends a document."""
    text, classes, records, separator = bytearray(), bytearray(), bytearray(), Separator.LINE
    for raw in lines:
        line, letters = normalize(raw), raw.classes if isinstance(raw, Tagged) else ""
        if not line:
            separator = Separator.DOCUMENT
            continue
        # Normalising can join a lone accent to a letter, and then the classes no longer align.
        letters = letters if len(letters) == len(line) else ""
        end = 0
        for piece in _split_line(line, settings):
            start, end, sentence = end + piece.startswith(" "), end + len(piece), piece.strip()
            if not sentence:
                continue
            if start:
                separator = Separator.SPACE if line[start - 1] == " " else Separator.NOTHING
            text += f"{sentence}\n".encode()
            classes += f"{letters[start : start + len(sentence)]}\n".encode()
            unspaced = _is_unspaced(sentence, settings)
            records += _pack(separator, sentence.count(" ") + 1, len(sentence), unspaced)
        separator = Separator.LINE
    return SentenceChunk(text, classes, records, separator == Separator.DOCUMENT)


def split_sentences(line: str) -> list[str]:
    """Split a normalised line as the lines of a corpus are split by default."""
    return list(filter(None, map(str.strip, _split_line(line, SplittingSettings()))))


def _split_line(line: str, settings: SplittingSettings) -> Iterator[str]:
    """Split a line one window at a time, which keeps time and memory linear in its length.

    A window's last sentence may be incomplete, so the next window starts with it.
    """
    start = 0
    while len(line) - start > WINDOW_CHARACTERS:
        window = line[start : start + WINDOW_CHARACTERS]
        complete = _segment(window, settings)[:-1]
        if sum(map(len, complete)) < WINDOW_CHARACTERS // 10:
            complete = [window[: window.rfind(" ") + 1] or window]
        yield from complete
        start += sum(map(len, complete))
    yield from _segment(line[start:], settings)


def _segment(text: str, settings: SplittingSettings) -> list[str]:
    """Split `text` into sentences that concatenate back to it.

    No word is ever cut in two, so word counts stay those of the file.
    """
    if not settings.split_sentences:
        return [text]
    sentences = sentencex.segment(settings.base_language, text)
    if settings.reading_version >= 2 and not text.isascii():
        sentences = [part for sentence in sentences for part in _split_at_other_marks(sentence)]
    pieces, start, end = [], 0, 0
    for sentence in sentences[:-1]:
        end = text.find(sentence, end) + len(sentence)
        edge = text[end - 1 : end + 1]
        if start < end < len(text) and (edge != edge.strip() or _is_unspaced(sentence, settings)):
            pieces.append(text[start:end])
            start = end
    pieces.append(text[start:])
    return (
        _join_bare_punctuation(pieces) if pieces[1:] and settings.reading_version >= 2 else pieces
    )


def _split_at_other_marks(sentence: str) -> Iterator[str]:
    """Split at the marks that sentencex lacks. Its own it may pass over, as inside a quotation."""
    start = 0
    for match in _SENTENCE_END.finditer(sentence):
        if not _is_known_mark(match["mark"]) and sentence[match.end() :].strip():
            yield sentence[start : match.end()]
            start = match.end()
    yield sentence[start:]


@cache
def _is_known_mark(mark: str) -> bool:
    return len(sentencex.segment("en", f"One{mark} Two")) > 1


def _is_unspaced(sentence: str, settings: SplittingSettings) -> bool:
    if settings.reading_version == 1:
        return _UNSPACED_IN_VERSION_1.search(sentence) is not None
    return is_unspaced(sentence)


def _join_bare_punctuation(pieces: list[str]) -> list[str]:
    """Join each piece without a letter or digit to the sentence before it, or else to the next."""
    sentences, has_words = pieces[:1], any(map(str.isalnum, pieces[0]))
    for piece in pieces[1:]:
        is_sentence = any(map(str.isalnum, piece))
        if is_sentence and has_words:
            sentences.append(piece)
        else:
            sentences[-1] += piece
        has_words |= is_sentence
    return sentences
