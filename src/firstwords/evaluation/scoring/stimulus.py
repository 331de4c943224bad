"""A text to score, and the context that it continues."""

import unicodedata
from typing import NamedTuple

from firstwords.text.corpus.lines import normalize
from firstwords.text.corpus.sentences import is_unspaced


class Stimulus(NamedTuple):
    """`place` says where it came from, for messages."""

    text: str
    prefix: str = ""
    place: str = "The text"
    # Whether the text follows its prefix directly, even if no space parts them.
    attached: bool = False

    def joined(self) -> tuple[str, int]:
        """What the model reads, and the number of its characters that are context."""
        prefix, text = _tidy(self.prefix), _tidy(self.text)
        if not prefix:
            return text, 0
        edge = self.prefix[len(self.prefix.rstrip()) :]
        edge += self.text[: len(self.text) - len(self.text.lstrip())]
        touching = self.attached or _is_wide(prefix[-1]) or _is_wide(text[:1])
        gap = "\n" if "\n" in edge else "" if touching and not edge else " "
        return prefix + gap + text, len(prefix)


def _tidy(text: str) -> str:
    """As in training, except that a line break stays: in a dialogue, it is part of the item."""
    return "\n".join(filter(None, map(normalize, text.split("\n"))))


def _is_wide(character: str) -> bool:
    """Of a script without spaces, or one of its full-width stops."""
    if not character or character.isascii():
        return False
    is_stop = unicodedata.category(character)[0] == "P"
    return is_unspaced(character) or (is_stop and unicodedata.east_asian_width(character) in "WF")
