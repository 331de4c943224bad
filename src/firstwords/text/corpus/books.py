"""Strips the header and footer from Project Gutenberg books, and unwraps their paragraphs."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

from .lines import BREAK

# The oldest books carry their whole licence before the text.
START_WITHIN_LINES = 600
# Past these limits a line is taken to be unwrapped, and a file to have no blank lines.
WRAPPED_CHARACTERS, PARAGRAPH_LINES = 200, 1000
# Project Gutenberg wraps its books at about 72 characters.
LONGEST_WRAPPED_LINE = 100
_START = re.compile(
    r"\s*(\*+\s*START OF (THE |THIS )?PROJECT GUTENBERG|\*END\*? ?THE SMALL PRINT)", re.IGNORECASE
)
_END = re.compile(r"\s*\**\s*END OF (THE |THIS )?PROJECT GUTENBERG", re.IGNORECASE)
_CREDIT = re.compile(
    r"(produced|transcribed|(this )?e-?text (was )?pr\w+) (by|from)", re.IGNORECASE
)


def is_book(first_lines: Iterable[str]) -> bool:
    """Return whether these lines have Project Gutenberg's start marker."""
    return any(map(_START.match, first_lines))


def is_wrapped(first_lines: Sequence[str]) -> bool:
    """Return whether these lines are hard-wrapped, with blank lines between their paragraphs."""
    lengths = [len(line.strip()) for line in first_lines]
    in_long_lines = sum(length for length in lengths if length > LONGEST_WRAPPED_LINE)
    has_gaps = any(after and not before for before, after in pairwise(lengths))
    return has_gaps and in_long_lines < sum(lengths) / 4


def paragraphs(lines: Iterable[str], changes: Counter[str], label: str) -> Iterator[str]:
    """Join hard-wrapped lines into paragraphs, and count the joins under `label`.

    Two blank lines after a wrapped paragraph end a document, which is usually a chapter.
    """
    gathered: list[str] = []
    was_wrapped, blanks = False, 0
    for line in chain(lines, [""]):
        if line := line.strip():
            gathered.append(line)
        blanks = 0 if line else blanks + 1
        is_full = len(line) > WRAPPED_CHARACTERS or len(gathered) >= PARAGRAPH_LINES
        if gathered and (blanks or is_full):
            yield " ".join(gathered)
            changes[f"{label}: wrapped lines joined"] += len(gathered) - 1
            was_wrapped, gathered = len(gathered) > 1 or is_full, []
        if blanks == 2 and was_wrapped:
            yield BREAK


def book_body(lines: Iterable[str], changes: Counter[str]) -> Iterator[str]:
    """Yield the text between each book's start and end markers, without the credits."""
    in_body = at_top = in_notice = False
    for line in lines:
        if _START.match(line):
            # A long title wraps the marker onto the next line.
            in_body, at_top, in_notice = True, True, not line.rstrip().endswith("*")
        elif _END.match(line):
            in_body = False
            yield from ("", "")
        elif not line.strip():
            in_notice = False
            yield line
        elif in_notice or (at_top and _CREDIT.match(line.strip())):
            in_notice = not line.rstrip().endswith("***")
        elif in_body:
            at_top = False
            yield line
            continue
        changes["books: lines of header and footer dropped"] += bool(line.strip())
