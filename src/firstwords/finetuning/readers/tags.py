"""Reads tagged sentences: CoNLL-U, or a word and its tag on each line."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines
from firstwords.text.conllu import read_conllu

from .items import Data, Sentence

BIO_TAG = re.compile(r"O|[BIES]-.+")
_WORD_NAMES, _TAG_NAMES = ("word", "token", "form", "text"), ("tag", "label", "pos", "ner", "bio")


def blocks(path: Path, encoding: str) -> Iterator[list[tuple[int, str]]]:
    """Yield each run of non-empty lines, numbered. A spreadsheet's lone separator is empty too."""
    lines = ((number, line.strip()) for number, line in read_lines(path, encoding))
    runs = groupby(lines, key=lambda numbered: numbered[1] in ("", ",", ";"))
    return (list(run) for is_empty, run in runs if not is_empty)


def read_tags(path: Path, column: str, encoding: str) -> Data[Sentence]:
    """Read tagged sentences. `column` says which column of a CoNLL-U file holds the tags."""
    found = list(blocks(path, encoding))
    top = [line for block in found[:20] for _, line in block]
    if path.suffix.lower() == ".conllu" or any(line.count("\t") == 9 for line in top):
        return Data(list(_conllu_sentences(path, column, encoding)))
    parse = _ColumnParser(top).parse
    sentences, document = [], ""
    for block in found:
        pairs = []
        for number, line in block:
            place = f"{path}, line {number}"
            if line.startswith(("# newdoc", "-DOCSTART-")):
                document = place
            elif pair := parse(line, place):
                pairs.append(pair)
        if pairs:
            words, tags = zip(*pairs, strict=True)
            sentences.append(Sentence.of(words, f"{path}, line {block[0][0]}", document, tags=tags))
    if sentences and all(BIO_TAG.fullmatch(word) for each in sentences for word in each.words):
        raise InputError(f"{path} has its tags in the first column. Put the words there.")
    return Data(sentences)


def _conllu_sentences(path: Path, column: str, encoding: str) -> Iterator[Sentence]:
    document = ""
    for sentence in read_conllu(path, encoding):
        place = f"{path}, line {sentence.line}"
        document = place if sentence.starts_document else document
        if pairs := sentence.tagged_words(column):
            words, tags = zip(*pairs, strict=True)
            yield Sentence.of(words, place, document, tags=tags)


class _ColumnParser:
    """Splits lines into a word and a tag, with the separator that the file's `top` lines use.

    The word is the first column and the tag the last, as in CoNLL-2003, unless a header names
    others.
    """

    def __init__(self, top: Sequence[str]) -> None:
        common = (s for s in "\t ;," if sum(s in line for line in top) > len(top) / 2)
        self.separator = next(common, "\t")
        counts = Counter(len(self._cells(line)) for line in top if not line.startswith("-DOC"))
        self.count = max(max(counts, key=counts.__getitem__, default=2), 2)
        self.chosen, self.at_start = (0, -1), True

    def parse(self, line: str, place: str) -> tuple[str, str] | None:
        """Return the line's word and tag, or None for a comment or the header."""
        cells = self._cells(line)
        if len(cells) != self.count:
            if line.startswith("# "):
                return None
            problem = "the tag is missing" if len(cells) < self.count else "it has too many columns"
            raise InputError(f"{place}: {problem}. Give a word and its tag, or remove the line.")
        at_start, self.at_start = self.at_start, False
        names = [cell.lower().removesuffix("s") for cell in cells]
        word = [n for n, name in enumerate(names) if name in _WORD_NAMES]
        tag = [n for n, name in enumerate(names) if name in _TAG_NAMES]
        if at_start and word and tag:
            self.chosen = (word[0], tag[-1])
            return None
        return cells[self.chosen[0]], cells[self.chosen[1]]

    def _cells(self, line: str) -> list[str]:
        """Split a line. With tabs or spaces this is not CSV, as a lone quotation mark is a word."""
        if self.separator in ";,":
            cells = next(csv.reader([line], delimiter=self.separator))
        else:
            parts = line.split(None if self.separator == " " else self.separator)
            is_quoted = all(re.fullmatch(r'".+"', part) for part in parts)
            cells = [part[1:-1].replace('""', '"') for part in parts] if is_quoted else parts
        return [cell.strip() for cell in cells if cell.strip()]
