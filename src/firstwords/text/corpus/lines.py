"""Defines what every reader yields: lines of text, with an empty `BREAK` after each document."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

BREAK = ""
CHUNK_CHARACTERS = 500_000
# In CHAT: the repeated sounds of a stutter, and the marks of overlap, which may be numbered.
CHAT_SYMBOLS = r"↫[^↫\s]*↫|[⌈⌉⌊⌋][2-9]?"
_ODD_SPACE = re.compile(r"[^\S ]\s*| \s+")


class Tagged(str):
    """A normalised line whose `classes` has a letter of `word_classes.LETTERS` per character."""

    classes: str

    def __reduce__(self) -> tuple[object, tuple[str, str]]:
        """Pickle faster than the default does, as lines are sent to worker processes."""
        return tagged, (str(self), self.classes)


def tagged(text: str, classes: str) -> str:
    """Return the text as a `Tagged` line, or unchanged if `classes` is empty."""
    if not classes:
        return text
    line = Tagged(text)
    line.classes = classes
    return line


def normalize(text: str) -> str:
    """Apply Unicode NFC, remove byte-order marks and collapse white space.

    Long texts use a regular expression: `split` is faster, but takes ten times the text's memory.
    """
    text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))
    return " ".join(text.split()) if len(text) < 10_000 else _ODD_SPACE.sub(" ", text).strip()


def in_chunks(lines: Iterable[str]) -> Iterator[list[str]]:
    """Group lines into lists of about `CHUNK_CHARACTERS` characters."""
    chunk, size = [], 0
    for line in lines:
        chunk.append(line)
        size += len(line) + 1
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
