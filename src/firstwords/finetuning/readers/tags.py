"""Reads tagged sentences: CoNLL-U, or a word and its tag on each line."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import MAX_LINE_CHARACTERS, format_suffix, read_lines
from firstwords.text.conllu import read_conllu

from .items import Data, Sentence

CONLLU = "CoNLL-U"
BIO_TAG = re.compile(r"O|[BIES]-.+")
# A header's usual names. The later ones count only without the earlier.
_WORD_NAMES = (("word", "token", "form"), ("text",))
_TAG_NAMES = (("tag", "label"), ("pos", "ner", "bio"))
_EMPTY = re.compile(r',*|;*|""([,;\t]"")*')
# In order of preference. A space after a comma or a semicolon is only padding.
_SEPARATORS = {"\t": "\t", " ": "^[,;] |[^,; ] ", ";": ";", ",": ","}
_METADATA = re.compile(r"# \w+ ?=")
_NOT_LINES = (".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_ADVICE = "Choose by number or name, as in --set task.word_column=2 --set task.tag_column=3."


def blocks(path: Path, encoding: str) -> Iterator[list[tuple[int, str]]]:
    """Yield each run of non-empty lines, numbered. A line of only separators is empty too."""
    lines = ((number, line.strip()) for number, line in read_lines(path, encoding))
    runs = groupby(lines, key=lambda numbered: bool(_EMPTY.fullmatch(numbered[1])))
    return (list(run) for is_empty, run in runs if not is_empty)


def read_tags(
    path: Path,
    encoding: str,
    conllu_column: str,
    chosen: tuple[str | None, str | None] = (None, None),
    takes_last: bool = False,
) -> Data[Sentence]:
    """Read tagged sentences.

    Args:
        conllu_column: The column of a CoNLL-U file that holds the tags.
        chosen: The columns of the words and of the tags in any other file, by name or from 1.
        takes_last: Of several columns that a header names as tags, take the last (version 1).
    """
    if format_suffix(path) in _NOT_LINES:
        raise InputError(
            f"{path} is not text with a word and its tag on each line. Save it so, with an empty "
            "line after each sentence, or as CoNLL-U."
        )
    found = list(blocks(path, encoding))
    top = [line for block in found[:20] for _, line in block]
    is_conllu = format_suffix(path) == ".conllu" or any(line.count("\t") == 9 for line in top)
    if is_conllu and not any(chosen):
        layout = f"{CONLLU}: columns form (word), {conllu_column} (tag)"
        return Data(list(_conllu_sentences(path, conllu_column, encoding)), layout=layout)
    if format_suffix(path) == ".conllu":
        raise InputError(
            f"{path} is CoNLL-U, whose tags task.column chooses. Leave task.word_column and "
            "task.tag_column unset."
        )
    parser = _ColumnParser(top, chosen, takes_last)
    sentences, document = [], ""
    for block in found:
        pairs = []
        for number, line in block:
            place = f"{path}, line {number}"
            if line.startswith(("# newdoc", "-DOCSTART-")):
                document = place
            elif pair := parser.parse(line, place):
                pairs.append(pair)
        if pairs:
            words, tags = zip(*pairs, strict=True)
            sentences.append(Sentence.of(words, f"{path}, line {block[0][0]}", document, tags=tags))
    every_word = [word for sentence in sentences for word in sentence.words]
    if every_word and not chosen[0]:
        if all(map(BIO_TAG.fullmatch, every_word)):
            raise InputError(f"{path} has its tags in the first column, and not words. {_ADVICE}")
        if parser.count > 2 and all(map(str.isdecimal, every_word)):
            raise InputError(f"{path} has numbers in its first column, and not words. {_ADVICE}")
    return Data(sentences, layout=f"a word on each line: {parser}")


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

    The word is the first column and the tag the last, as in CoNLL-2003, unless the user or a header
    names others.
    """

    def __init__(self, top: Sequence[str], chosen: Sequence[str | None], takes_last: bool) -> None:
        rows = [line for line in top if not line.startswith(("# ", "-DOC"))] or top
        uses = {s: sum(bool(re.search(p, line)) for line in rows) for s, p in _SEPARATORS.items()}
        self.separator = next((s for s, count in uses.items() if count > len(rows) / 2), "\t")
        counts = Counter(len(self._cells(line)) for line in rows)
        self.count = max(max(counts, key=counts.__getitem__, default=2), 2)
        self.chosen, self.takes_last = chosen, takes_last
        self.header: list[str] = []
        self.columns: list[int] = []

    def __str__(self) -> str:
        names = [self.header[n] if self.header else n + 1 for n in self.columns or (0, 1)]
        return f"columns {names[0]} (word), {names[1]} (tag), of {self.count}"

    def parse(self, line: str, place: str) -> tuple[str, str] | None:
        """Return the line's word and tag, or None for a comment or the header."""
        cells = self._cells(line)
        if len(cells) != self.count or _METADATA.match(line):
            if line.startswith("# "):
                return None
            problem = "the tag is missing" if len(cells) < self.count else "it has too many columns"
            raise InputError(f"{place}: {problem}. Give a word and its tag, or remove the line.")
        if not self.columns:
            self._choose_columns(cells, place)
            if self.header:
                return None
        return cells[self.columns[0]], cells[self.columns[1]]

    def _choose_columns(self, cells: list[str], place: str) -> None:
        """Find the columns of the word and of the tag from the first line, a header or not."""
        word, tag = (_named_in(cells, tiers) for tiers in (_WORD_NAMES, _TAG_NAMES))
        if self.takes_last:
            # Reading version 1 did not know `pos` for a name.
            word = _named_in(cells, [[*chain(*_WORD_NAMES)]])[:1]
            tag = _named_in(cells, [["tag", "label", "ner", "bio"]])[-1:]
        if (word and tag) or any(name and not name.isdecimal() for name in self.chosen):
            self.header = cells
        else:
            word, tag = [0], [self.count - 1]
        for name, usual in zip(self.chosen, (word, tag), strict=True):
            found = _called(name, cells) if name else usual
            self.columns += found
            if len(found) != 1:
                raise InputError(
                    f"{place} has the columns {', '.join(cells)}, which do not settle "
                    f"{f'what {name} is' if name else 'the words and the tags'}. {_ADVICE}"
                )
        if self.columns[0] == self.columns[1]:
            raise InputError(f"{place}: one column would be both words and tags. {_ADVICE}")

    def _cells(self, line: str) -> list[str]:
        """Split a line. With tabs or spaces this is not CSV, as a lone quotation mark is a word."""
        if self.separator in ";,":
            csv.field_size_limit(MAX_LINE_CHARACTERS)
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        else:
            parts = line.split(None if self.separator == " " else self.separator)
            is_quoted = all(re.fullmatch(r'".+"', part) for part in parts)
            cells = [part[1:-1].replace('""', '"') for part in parts] if is_quoted else parts
        return [cell.strip() for cell in cells if cell.strip()]


def _named_in(header: Sequence[str], tiers: Sequence[Sequence[str]]) -> list[int]:
    """Return the indices of the cells that have a name from the first tier that any of them has."""
    names = [cell.lower() for cell in header]
    plurals = ({*tier, *(f"{name}s" for name in tier)} for tier in tiers)
    found = ([n for n, name in enumerate(names) if name in tier] for tier in plurals)
    return next(filter(None, found), [])


def _called(name: str, header: Sequence[str]) -> list[int]:
    """Return the indices of the columns with this name, or of the one with this number."""
    names = [str(n) if name.isdecimal() else cell.lower() for n, cell in enumerate(header, 1)]
    return [n for n, each in enumerate(names) if each == name.lower()]
