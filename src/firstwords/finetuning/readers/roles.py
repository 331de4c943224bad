"""Reads semantic roles: the columns of CoNLL-2012 and propbank-release, and BabySRL's lines."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_lines

from .items import Data, Frame, Sentence, Span
from .labels import label_key
from .tag_schemes import tag_spans
from .tags import blocks

# These label the predicate's own words, which are not arguments.
_BIO_TAG = re.compile(r"O|[BIES]-.+")
_BABYSRL_MARK = "|||"
_VERB = ("V", "C-V")
_BRACKETS = re.compile(r"((?:\([^()*]+)*)\*(\)*)")


def read_roles(path: Path, encoding: str) -> Data[Sentence]:
    """Read one file or a tree of folders, such as OntoNotes, in which gold files are preferred."""
    files = [path]
    if path.is_dir():
        files = sorted(path.rglob("[!.]*gold_conll")) or sorted(path.rglob("[!.]*.conll"))
    if not files:
        raise InputError(f"{path} has no file that ends in gold_conll or .conll. Give one.")
    sentences: list[Sentence] = []
    formats: set[str] = set()
    for file in files:
        if _BABYSRL_MARK in _first_line(file, encoding):
            formats.add("BabySRL's lines")
            sentences += _from_lines(file, encoding)
        else:
            sentences += _from_columns(file, encoding, formats)
    layout = " and ".join(sorted(formats))
    if path.is_dir():
        layout += f", in {len(files):,} files such as {files[0].name}"
    return Data(sentences, layout=f"{layout}: {sum(len(s.frames) for s in sentences):,} predicates")


def holds_roles(path: Path, encoding: str) -> bool:
    """Say whether a file begins with a line of BabySRL, or with the CoNLL columns of roles."""
    first = _first_line(path, encoding)
    if format_suffix(path).endswith("conll") and re.match(r"\S+\s+\d+\s+0(\s+\S+){5}", first):
        return True
    return first.partition(" ")[0].isdecimal() and _BABYSRL_MARK in first


def _first_line(path: Path, encoding: str) -> str:
    lines = (line.strip() for _, line in read_lines(path, encoding))
    return next((line for line in lines if line and not line.startswith("#")), "")


def _from_lines(path: Path, encoding: str) -> list[Sentence]:
    """Read BabySRL's format, which repeats a sentence on one line for each of its predicates.

    If the same words and the same predicate come again, that is a new utterance.
    """
    utterances: dict[tuple[str, ...], list[tuple[str, list[Frame]]]] = {}
    uses: dict[tuple[tuple[str, ...], int], int] = {}
    for number, line in read_lines(path, encoding):
        if not line.strip():
            continue
        place, (left, _, right) = f"{path}, line {number}", line.partition(_BABYSRL_MARK)
        index, words, tags = "".join(left.split()[:1]), tuple(left.split()[1:]), right.split()
        if not (re.fullmatch(r"\d{1,9}", index) and int(index) < len(words) == len(tags)):
            raise InputError(
                f"{place}: give the predicate's number from 0, the words, |||, and a tag for each."
            )
        use = uses[words, int(index)] = uses.get((words, int(index)), -1) + 1
        same = utterances.setdefault(words, [])
        if use == len(same):
            same.append((place, []))
        arguments = _arguments(tag_spans(_bio_tags(tags, place)))
        same[use][1].append(Frame(int(index), arguments))
    return [
        Sentence.of(words, place, frames=tuple(sorted(frames)))
        for words, same in utterances.items()
        for place, frames in same
    ]


def _bio_tags(tags: Sequence[str], place: str) -> list[str]:
    """Check a line's tags, and give each of its roles one spelling, so that no span is split."""
    spellings: dict[str, str] = {}
    checked = []
    for tag in tags:
        if not _BIO_TAG.fullmatch(tag.upper()):
            raise InputError(
                f"{place}: {tag} is not a tag such as B-ARG0, I-ARG0 or O. Correct it."
            )
        checked.append(tag[:2].upper() + spellings.setdefault(label_key(tag[2:]), tag[2:]))
    return checked


def _arguments(spans: Sequence[Span]) -> tuple[Span, ...]:
    return tuple(sorted(span for span in spans if span.label.upper() not in _VERB))


def _from_columns(path: Path, encoding: str, formats: set[str]) -> Iterator[Sentence]:
    """Read CoNLL columns: a word on each line, and a column of brackets for each predicate.

    The name of each format that is met is added to `formats`.
    """
    for block in blocks(path, encoding):
        lines = ((f"{path}, line {n}", line.split()) for n, line in block)
        rows = [(place, cells) for place, cells in lines if cells[0][0] != "#"]
        if not rows:
            continue
        place, first = rows[0]
        # Where propbank-release has its first arguments, CoNLL-2012 has the word's sense.
        is_release = len(first) == 8 or (len(first) > 8 and "*" in first[8])
        if not is_release and len(first) < 12:
            raise InputError(
                f"{place} has {len(first)} columns. CoNLL-2012 has 12 or more, and "
                "propbank-release 8 or more."
            )
        formats.add("propbank-release's columns" if is_release else "CoNLL-2012's columns")
        for where, cells in rows[1:]:
            if first[2].isdecimal() and cells[2:3] == first[2:3]:
                raise InputError(f"{where} starts a sentence. Put an empty line before it.")
            if len(cells) != len(first):
                raise InputError(
                    f"{where} has {len(cells)} columns, and its sentence's first line {len(first)}."
                )
        if first[3] == "[WORD]":
            raise InputError(f"{place}: this is a skeleton, without its words. Fill them in first.")
        if not is_release and "*" in first[-1]:
            raise InputError(f"{place} lacks CoNLL-2012's last column, of coreference. Add a -.")
        columns = range(8, len(first)) if is_release else range(11, len(first) - 1)
        marked = {number for number, (_, cells) in enumerate(rows) if cells[7] != "-"}
        frames = [_frame([(where, cells[n]) for where, cells in rows], marked) for n in columns]
        words = [cells[3] for _, cells in rows]
        yield Sentence.of(words, place, first[0], frames=tuple(sorted(frames)))


def _frame(column: Sequence[tuple[str, str]], marked: set[int]) -> Frame:
    """Parse one predicate's column of brackets, given as (location, cell) pairs.

    `marked` holds the words that have a frameset. The predicate is the first word of the V span
    among those, and is removed from the set.
    """
    spans: list[Span] = []
    opened: list[tuple[int, str]] = []
    for number, (place, cell) in enumerate(column):
        match = _BRACKETS.fullmatch(cell)
        if not match:
            raise InputError(f"{place}: {cell} is not an argument bracket such as (ARG0*, * or *).")
        opened += [(number, label) for label in match[1].split("(")[1:]]
        for _ in match[2]:
            if not opened:
                raise InputError(f"{place}: unbalanced brackets; {cell} closes what was not open.")
            start, label = opened.pop()
            spans.append(Span(start, number + 1, label))
    if opened:
        start, label = opened[0]
        raise InputError(f"{column[start][0]}: unbalanced brackets; ({label} is never closed.")
    verbs = [n for start, end, label in spans if label.upper() == "V" for n in range(start, end)]
    if not verbs:
        raise InputError(f"{column[0][0]}: a column of this sentence marks no predicate by (V*).")
    predicate = min(marked.intersection(verbs) or verbs)
    marked.discard(predicate)
    return Frame(predicate, _arguments(spans))
