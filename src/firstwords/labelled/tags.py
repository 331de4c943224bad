"""Sentences with a tag on each word: CoNLL-U, or a word and its tag on each line."""

import re
from collections.abc import Iterator
from pathlib import Path

import regex

from ..errors import InputError
from ..files import read_lines
from .items import Data, Sentence

CONLLU_COLUMNS = {"upos": 3, "xpos": 4, "deprel": 7}
_HEADER = re.compile(r"(word|token|form|text)s?\W+(tag|label|pos|ner|bio)s?", re.IGNORECASE)
# Treebanks part clitics and punctuation from their word.
_WORD = regex.compile(
    r"\w+?(?=n['\u2019]t\b)|n['\u2019]t\b|(?<=\w)['\u2019](?:s|m|d|re|ve|ll)\b|\d+(?:[.,:]\d+)+"
    r"|\w+|\.{2,}|-{2,}|\X",
    regex.IGNORECASE,
)


def split_words(text: str) -> list[str]:
    return [word for part in text.split() for word in _WORD.findall(part)]


def blocks(path: Path, encoding: str) -> Iterator[list[tuple[int, str]]]:
    """The numbered lines between empty ones. A spreadsheet leaves separators on those."""
    block: list[tuple[int, str]] = []
    for number, line in read_lines(path, encoding):
        if line.strip() not in ("", ",", ";"):
            block.append((number, line.strip()))
        elif block:
            yield block
            block = []
    if block:
        yield block


def read_tags(path: Path, column: str, encoding: str) -> Data[Sentence]:
    found = list(blocks(path, encoding))
    is_conllu = path.suffix.lower() == ".conllu" or any(
        line.startswith("1\t") and line.count("\t") == 9 for block in found[:1] for _, line in block
    )
    if found and _HEADER.fullmatch(found[0][0][1]):
        del found[0][0]
    sentences, document = [], ""
    for block in found:
        pairs = []
        for number, line in block:
            place = f"{path}, line {number}"
            if line.startswith(("# newdoc", "-DOCSTART-")):
                document = place
            elif pair := _conllu(line, column, place) if is_conllu else _word_and_tag(line, place):
                pairs.append(pair)
        if pairs:
            words, tags = zip(*pairs, strict=True)
            sentences.append(Sentence.of(words, f"{path}, line {block[0][0]}", document, tags=tags))
    return Data(sentences)


def _conllu(line: str, column: str, place: str) -> tuple[str, str] | None:
    cells = line.split("\t")
    if line.startswith("#") or re.fullmatch(r"\d+[-.]\d+", cells[0]):
        return None
    if len(cells) != 10:
        raise InputError(f"{place} has {len(cells)} columns; CoNLL-U has 10, parted by tabs.")
    if cells[CONLLU_COLUMNS[column]] == "_":
        raise InputError(f"{place} has no {column}. Add it, or choose another by task.column.")
    return cells[1], cells[CONLLU_COLUMNS[column]]


def _word_and_tag(line: str, place: str) -> tuple[str, str]:
    """Columns between the first and the last, as CoNLL-2003 has, are passed over."""
    cells = line.split("\t") if "\t" in line else line.split()
    if len(cells) == 1 and (parted := re.fullmatch(r'"?(.+?)"?[,;]([^,;]+)', line)):
        cells = list(parted.groups())
    if len(cells) < 2:
        raise InputError(f"{place}: the tag is missing. Give a word, a tab and its tag.")
    return cells[0].strip(), cells[-1].strip()
