"""The text of CoNLL-U files, with its word classes."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from firstwords.text.conllu import COLUMNS, ConlluSentence, read_conllu

from .lines import BREAK, normalize, tagged
from .word_classes import letter_of

FORM, UPOS, MISC = COLUMNS["form"], COLUMNS["upos"], COLUMNS["misc"]


def read_treebank(path: Path, encoding: str) -> Iterator[str]:
    """A line for each sentence, spelled and spaced as it was written."""
    for sentence in read_conllu(path, encoding):
        if sentence.starts_document:
            yield BREAK
        if text := _joined(_words(sentence)):
            is_tagged = all(row[UPOS] != "_" for row in sentence.words.values())
            yield text if is_tagged else str(text)


def _joined(words: Iterable[tuple[str, str, bool]]) -> str:
    """From each word, its class, and whether a space follows it."""
    texts, classes = [], []
    for word, letter, spaced in words:
        if word := normalize(word):
            texts.append(word + " " * spaced)
            classes.append(letter * len(texts[-1]))
    text = "".join(texts).rstrip()
    return tagged(text, "".join(classes)[: len(text)])


def _words(sentence: ConlluSentence) -> Iterator[tuple[str, str, bool]]:
    rows = sentence.rows.values()
    by_number, covered = {int(row[0]): row for row in sentence.words.values()}, 0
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
