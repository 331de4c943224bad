"""Splits lines into sentences, in such a way that the lines can be put together again."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import regex
import sentencex

from .lines import Tagged, normalize
from .settings import SplittingSettings

# Longer lines are split a window at a time, which keeps time and memory linear.
WINDOW_CHARACTERS = 10_000
_UNSPACED_SCRIPTS = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
SENTENCE = np.dtype(
    [("opens", np.int8), ("words", np.int32), ("characters", np.int32), ("unspaced", bool)]
)
_pack = struct.Struct("=bii?").pack


class Opens(IntEnum):
    """What stands before a sentence."""

    NOTHING = 0
    SPACE = 1
    LINE = 2
    DOCUMENT = 3


class Split(NamedTuple):
    """`text` and `classes` have a line for each sentence, and `facts` a `SENTENCE`."""

    text: bytearray
    classes: bytearray
    facts: bytearray
    ends_document: bool


def is_unspaced(text: str) -> bool:
    """Whether the text is in a script that does not put spaces between words."""
    return not text.isascii() and _UNSPACED_SCRIPTS.search(text) is not None


def split_chunk(lines: list[str], settings: SplittingSettings) -> Split:
    text, classes, facts, opens = bytearray(), bytearray(), bytearray(), Opens.LINE
    for raw in lines:
        line, letters = normalize(raw), raw.classes if isinstance(raw, Tagged) else ""
        if not line:
            opens = Opens.DOCUMENT
            continue
        # An accent that stood as a word of its own has joined the letter before it.
        letters = letters if len(letters) == len(line) else ""
        end = 0
        for piece in _split_line(line, settings):
            start, end, sentence = end + piece.startswith(" "), end + len(piece), piece.strip()
            if not sentence:
                continue
            if start:
                opens = Opens.SPACE if line[start - 1] == " " else Opens.NOTHING
            text += f"{sentence}\n".encode()
            classes += f"{letters[start : start + len(sentence)]}\n".encode()
            facts += _pack(opens, sentence.count(" ") + 1, len(sentence), is_unspaced(sentence))
        opens = Opens.LINE
    return Split(text, classes, facts, opens == Opens.DOCUMENT)


def _split_line(line: str, settings: SplittingSettings) -> Iterator[str]:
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


def _split(text: str, settings: SplittingSettings) -> list[str]:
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
