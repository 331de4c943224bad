"""What every reader yields: lines of text, with an empty one after each document."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

BREAK = ""
CHUNK_CHARACTERS = 500_000
_ODD_SPACE = re.compile(r"[^\S ]\s*| \s+")


class Tagged(str):
    """A normalised line with a word class for each character, as a letter of `word_classes`."""

    classes: str

    def __reduce__(self) -> tuple[object, tuple[str, str]]:
        """Quicker than the default, on the way to and from the workers."""
        return tagged, (str(self), self.classes)


def tagged(text: str, classes: str) -> str:
    """Without classes, the text stays plain."""
    if not classes:
        return text
    line = Tagged(text)
    line.classes = classes
    return line


def normalize(text: str) -> str:
    """Composed accents and single spaces."""
    text = unicodedata.normalize("NFC", text.replace("\ufeff", ""))
    # A list of words is quicker, but takes ten times the text's memory.
    return " ".join(text.split()) if len(text) < 10_000 else _ODD_SPACE.sub(" ", text).strip()


def in_chunks(lines: Iterable[str]) -> Iterator[list[str]]:
    chunk, size = [], 0
    for line in lines:
        chunk.append(line)
        size += len(line) + 1
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
