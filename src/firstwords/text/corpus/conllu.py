"""The text of CoNLL-U files, with its word classes."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines

from .lines import BREAK, normalize, tagged
from .word_classes import letter_of

FORM, UPOS, MISC = 1, 3, 9


def read_treebank(path: Path, encoding: str) -> Iterator[str]:
    """A line for each sentence, spelled and spaced as it was written."""
    rows: list[list[str]] = []
    for number, line in chain(read_lines(path, encoding), [(0, "")]):
        if not line.strip():
            if sentence := _joined(_words(rows)):
                yield sentence if all(row[UPOS] != "_" for row in _plain(rows)) else str(sentence)
            rows = []
        elif re.match(r"#\s*newdoc", line):
            yield BREAK
        elif not line.startswith("#"):
            rows.append(line.rstrip().split("\t"))
            if len(rows[-1]) != 10 or not re.fullmatch(r"\d+([-.]\d+)?", rows[-1][0]):
                raise InputError(
                    f"{path}, line {number}: a word of CoNLL-U has a number and nine more "
                    "columns, parted by tabs. Correct the line."
                )


def _joined(words: Iterable[tuple[str, str, bool]]) -> str:
    """From each word, its class, and whether a space follows it."""
    texts, classes = [], []
    for word, letter, spaced in words:
        if word := normalize(word):
            texts.append(word + " " * spaced)
            classes.append(letter * len(texts[-1]))
    text = "".join(texts).rstrip()
    return tagged(text, "".join(classes)[: len(text)])


def _plain(rows: list[list[str]]) -> list[list[str]]:
    return [row for row in rows if row[0].isdigit()]


def _words(rows: list[list[str]]) -> Iterator[tuple[str, str, bool]]:
    by_number, covered = {int(row[0]): row for row in _plain(rows)}, 0
    for row in rows:
        first, _, last = row[0].partition("-")
        if "." in first or int(first) <= covered:
            continue
        covered = int(last or first)
        numbers = range(int(first), min(covered, len(rows)) + 1)
        parts = [by_number[number] for number in numbers if number in by_number]
        # French `du` is `de le`: a token that its parts do not spell takes the first's class.
        if "".join(part[FORM] for part in parts) != row[FORM]:
            parts = [[*row[:UPOS], (parts or [row])[0][UPOS]]]
        for part in parts:
            is_spaced = part is parts[-1] and "SpaceAfter=No" not in row[MISC]
            yield part[FORM], letter_of(part[UPOS]), is_spaced
