"""Reads tagged sentences: CoNLL-U, a word and its tag on each line, or lists of words and tags."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.core.errors import InputError, shortened
from firstwords.core.files import format_suffix, read_lines
from firstwords.core.tables.read import RECORD_SUFFIXES, parquet_class_names, read_table
from firstwords.text.conllu import read_conllu

from .columns import usual_column
from .items import Data, Sentence
from .tag_columns import ADVICE, NumberedLines, TagColumns
from .tag_schemes import marks_spans, require_one_scheme

CONLLU = "CoNLL-U"
_EMPTY = re.compile(r',*|;*|""([,;\t]"")*')
_CONLLU_WORD = re.compile(r"[\d.-]+(\t[^\t]*){9}")
_WORD_LISTS = (("tokens", "words"), ("text", "sentence"))
_TAG_LISTS = (("tags", "labels"), ("ner_tags", "ner", "pos_tags", "pos", "upos", "chunk_tags"))


class _Tagged(NamedTuple):
    """A sentence, with the place of each of its tags."""

    sentence: Sentence
    places: Sequence[str]


def blocks(path: Path, encoding: str) -> Iterator[NumberedLines]:
    """Yield each run of non-empty lines, numbered. A line of only separators is empty too."""
    runs = groupby(read_lines(path, encoding), lambda each: bool(_EMPTY.fullmatch(each[1].strip())))
    return (list(run) for is_empty, run in runs if not is_empty)


@dataclass(frozen=True)
class TagReader:
    """Reads tagged sentences.

    Attributes:
        conllu_column: The column of a CoNLL-U file that holds the tags.
        chosen: The columns of the words and of the tags in any other file, by name or from 1.
        tag_names: The tags that the numbers from 0 stand for, in lists of tags.
        checks_spans: Whether tags that mostly mark spans must all be of one scheme.
        takes_last: Of several columns that a header names as tags, take the last (version 1).
    """

    conllu_column: str
    chosen: tuple[str | None, str | None] = (None, None)
    tag_names: Sequence[str] = ()
    checks_spans: bool = False
    takes_last: bool = False

    def read(self, path: Path, encoding: str) -> Data[Sentence]:
        counts = Counter[str]()
        if format_suffix(path) in RECORD_SUFFIXES:
            found, layout = self._from_lists(path, encoding, counts)
        else:
            found, layout = self._from_lines(path, encoding, counts)
        tags = [each.sentence.tags for each in found]
        if self.checks_spans and marks_spans({tag for each in tags for tag in each}):
            require_one_scheme(tags, [each.places for each in found])
        return Data([each.sentence for each in found], counts, layout)

    def _from_lines(
        self, path: Path, encoding: str, counts: Counter[str]
    ) -> tuple[list[_Tagged], str]:
        if format_suffix(path) == ".xlsx":
            raise InputError(
                f"{path} is not text with a word and its tag on each line. Save it so, with an "
                "empty line after each sentence, or as CoNLL-U."
            )
        found, is_conllu = list(blocks(path, encoding)), format_suffix(path) == ".conllu"
        top = (line.strip() for block in found[:20] for _, line in block)
        if (is_conllu or any(map(_CONLLU_WORD.fullmatch, top))) and not any(self.chosen):
            layout = f"{CONLLU}: columns form (word), {self.conllu_column} (tag)"
            return list(_conllu_sentences(path, self.conllu_column, encoding)), layout
        if is_conllu:
            raise InputError(
                f"{path} is CoNLL-U, whose tags task.column chooses. Leave task.word_column and "
                "task.tag_column unset."
            )
        columns = TagColumns(path, found, self.chosen, self.takes_last)
        sentences, document = [], ""
        for block in found:
            rows = []
            for number, line in block:
                place = f"{path}, line {number}"
                if line.lstrip().startswith(("# newdoc", "-DOCSTART-")):
                    document = place
                elif pair := columns.parse(number, line):
                    rows += [(*pair, place)] if pair[0] else []
                    counts["lines_without_a_word"] += not pair[0]
            if rows:
                words, tags, places = zip(*rows, strict=True)
                place = f"{path}, line {block[0][0]}"
                sentences.append(_Tagged(Sentence.of(words, place, document, tags=tags), places))
        if sentences and not self.chosen[0]:
            _require_words(path, [each.sentence for each in sentences])
        return sentences, f"a word on each line: {columns}"

    def _from_lists(
        self, path: Path, encoding: str, counts: Counter[str]
    ) -> tuple[list[_Tagged], str]:
        """Read the Hub's layout, which has a row for each sentence."""
        table = read_table(path, (), encoding)
        given_words, given_tags = (name and table.require(name) for name in self.chosen)
        word_column = given_words or usual_column(table, _WORD_LISTS, "task.word_column", False)
        tag_column = given_tags or usual_column(table, _TAG_LISTS, "task.tag_column", False)
        names, sentences = self.tag_names or parquet_class_names(path, tag_column), []
        for place, cells in table.records:
            words, tags = (_listed(cells.get(n), n, place) for n in (word_column, tag_column))
            if len(words) != len(tags):
                raise InputError(
                    f"{place} has {len(words)} {word_column} and {len(tags)} {tag_column}. Give "
                    "each word one tag."
                )
            pairs = zip(words, tags, strict=True)
            kept = [(str(w).strip(), _named(t, names, place)) for w, t in pairs if str(w).strip()]
            counts["tags_without_a_word"] += len(words) - len(kept)
            if kept:
                kept_words, kept_tags = zip(*kept, strict=True)
                sentence = Sentence.of(kept_words, place, tags=kept_tags)
                sentences.append(_Tagged(sentence, [place] * len(kept)))
        return sentences, f"a sentence in each row: {word_column} (words), {tag_column} (tags)"


def _conllu_sentences(path: Path, column: str, encoding: str) -> Iterator[_Tagged]:
    document = ""
    for sentence in read_conllu(path, encoding):
        place = f"{path}, line {sentence.line}"
        document = place if sentence.starts_document else document
        if pairs := sentence.tagged_words(column):
            words, tags = zip(*pairs, strict=True)
            places = [f"{path}, line {line}" for line in sentence.words]
            yield _Tagged(Sentence.of(words, place, document, tags=tags), places)


def _require_words(path: Path, sentences: Sequence[Sentence]) -> None:
    """Refuse columns that can be read, but do not hold single words and their tags."""
    words = {word for sentence in sentences for word in sentence.words}
    if marks_spans(words) or words == {"O"}:
        raise InputError(f"{path} has its tags in the first column, and not words. {ADVICE}")
    tags = [tag for sentence in sentences for tag in sentence.tags]
    has_several = [" " in tag or tag.startswith("[") for tag in tags]
    if 2 * sum(has_several) > len(tags) and 2 * sum(" " in word for word in words) > len(words):
        raise InputError(
            f"{path} seems to have a whole sentence on each line. Give each word a line of its "
            "own, or save the lists of words and tags as JSON Lines."
        )


def _listed(value: Any, column: str, place: str) -> list[Any]:
    if not (isinstance(value, list) and all(type(each) in (str, int) for each in value)):
        raise InputError(f'{place}: {column} is no list such as ["a", "b"]. Give one.')
    return value


def _named(tag: str | int, names: Sequence[str], place: str) -> str:
    """Return a tag's name. Numbers alone could not show whether tags mark spans."""
    if not (text := str(tag).strip()):
        raise InputError(f"{place}: a tag is empty. Give each word its tag.")
    if not re.fullmatch(r"-?\d{1,9}", text):
        return text
    if not 0 <= int(text) < len(names):
        known = f"only {len(names)} tags have names" if names else "the file does not name it"
        raise InputError(
            f"{place}: the tag {shortened(text)} is a number, and {known}. List the tags in the "
            "order of their numbers, as in --set 'task.tag_names=[O, B-PER, I-PER]'."
        )
    return names[int(text)]
