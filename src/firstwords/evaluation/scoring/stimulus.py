"""A text to score, with the context that it continues."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import chain, repeat
from typing import NamedTuple

import regex

from firstwords.core.errors import InputError
from firstwords.text.corpus.lines import normalize
from firstwords.text.corpus.sentences import split_sentences
from firstwords.text.rewriting import Rewriter
from firstwords.text.scripts import is_unspaced

# What is written without a space before it: closing marks, clitics and hyphenated endings.
_JOINS_LEFT = re.compile(
    r"""[,;:!?)\]}%…”\u2019।॥،؛؟\u06d4\u0589።፣] | \.(?!\d) | ["'](?!\w) | -[^\W\d]
    | ('(s|d|m|t|re|ve|ll) | n['\u2019]t)\b""",
    re.VERBOSE | re.IGNORECASE,
)
# What is written without a space after it: opening marks, elided words and hyphenated beginnings.
_JOINS_RIGHT = re.compile(
    r"""([(\[{¿¡„\u2018] | (^|\s)["'“] | \w- | (qu | (^|\s)[cdjlmnst])['\u2019])\Z""",
    re.VERBOSE | re.IGNORECASE,
)


class Stimulus(NamedTuple):
    """A text to score.

    Attributes:
        text: The part that is scored.
        prefix: The context before it, which is not scored.
        place: Where it came from, such as a file and line, for error messages.
        attached: Whether to join the two as they are, without adding a space.
    """

    text: str
    prefix: str = ""
    place: str = "The text"
    attached: bool = False

    def joined(self) -> tuple[str, int]:
        """Return the text that the model reads, and how many of its characters are context."""
        prefix, text = _normalize_lines(self.prefix), _normalize_lines(self.text)
        if not prefix:
            return text, 0
        whitespace = self.prefix[len(self.prefix.rstrip()) :]
        whitespace += self.text[: len(self.text) - len(self.text.lstrip())]
        if not whitespace and (self.attached or any(map(_needs_no_space, prefix[-1] + text[:1]))):
            return prefix + text, len(prefix)
        return prefix + ("\n" if "\n" in whitespace else " ") + text, len(prefix)


def written_offsets(written: str) -> list[tuple[int, int]]:
    """Return, for each character that the model reads of a text, its span in the text as written.

    The two differ where accents were composed, or white space was collapsed.
    """
    read, spans = _normalize_lines(written), list[tuple[int, int]]()
    if read == written:
        return [(n, n + 1) for n in range(len(read))]
    clusters = ((each.span(), normalize(each[0])) for each in regex.finditer(r"\X", written))
    sources = (span for span, characters in clusters for _ in characters)
    for character in read:
        last = spans[-1][1] if spans else 0
        spans.append((last, last) if character.isspace() else next(sources, (last, last)))
    return spans


def continuation(text: str, prefix: str, place: str) -> Stimulus:
    """Return a text that goes on from its prefix as it would in a written sentence.

    A space lies between the two, unless spelling has none, as before a comma, and neither has one.
    """
    attached = bool(prefix and (_JOINS_LEFT.match(text) or _JOINS_RIGHT.search(prefix[-4:])))
    return Stimulus(text, prefix, place, attached)


def rewritten_together(stimuli: Sequence[Stimulus], rewrite: Rewriter) -> list[Stimulus]:
    """Rewrite each sentence of an item's texts. Those of one length are shuffled alike."""
    rewritten, first = [], None
    for stimulus in stimuli:
        if stimulus.prefix:
            raise InputError(
                f"{stimulus.place}: --rewrite changes whole sentences, and this text continues a "
                "prefix. Give the whole sentence, or rewrite the file instead."
            )
        lines = [split_sentences(line) for line in _normalize_lines(stimulus.text).split("\n")]
        first = first or lines
        try:
            text = "\n".join(
                " ".join(map(rewrite, line, chain(*first[n : n + 1], repeat(None))))
                for n, line in enumerate(lines)
            )
        except InputError as error:
            raise InputError(f"{stimulus.place}: {error}") from error.__cause__
        rewritten.append(stimulus._replace(text=text))
    return rewritten


def _normalize_lines(text: str) -> str:
    """Normalize a text as in training, but keep line breaks, which are part of a dialogue item."""
    return "\n".join(filter(None, map(normalize, text.split("\n"))))


def _needs_no_space(character: str) -> bool:
    """Whether a character belongs to a script without spaces, or is full-width punctuation."""
    if character.isascii():
        return False
    is_stop = unicodedata.category(character)[0] == "P"
    return is_unspaced(character) or (is_stop and unicodedata.east_asian_width(character) in "WF")
