"""Gives each file of a corpus to its reader."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from statistics import fmean

from firstwords.core.errors import InputError
from firstwords.core.files import file_kind, read_lines
from firstwords.core.tables.stream import STREAMED, stream_records
from firstwords.core.tables.table import Record, Table, is_blank, table_of
from firstwords.text.conllu import COLUMNS, ConlluSentence, read_conllu

from .babylm import RULES, check_choices, clean_lines, rules_for
from .books import START_WITHIN_LINES, is_book, read_book
from .chat import age_of, read_transcript
from .lines import BREAK, normalize, tagged
from .prepared import Chunk, chunks_of
from .sentences import is_unspaced
from .settings import ReadingSettings
from .sources import TAGS_SUFFIX, Source, files_of, prepared_folders
from .word_classes import LETTERS, letter_of
from .workers import in_parallel

TRANSCRIPTS_WORTH_A_PROCESS = 40

TEXT_NAMES = ("text", "sentence", "utterance", "gloss", "content", "body", "document", "article")
SAMPLE_ROWS = 50
# The cells of a column of running text have this many words on average.
PROSE_WORDS = 4
_UNREADABLE = re.compile("[\x00\ud800-\udfff]")

FORM, UPOS, MISC = COLUMNS["form"], COLUMNS["upos"], COLUMNS["misc"]


class Reader:
    """`changes` counts what has been changed or dropped so far, and why."""

    def __init__(self, sources: Sequence[Source], settings: ReadingSettings) -> None:
        self.sources, self.settings = sources, settings
        self.changes: Counter[str] = Counter()
        self._speakers: set[str] = set()
        files = files_of(sources)
        check_choices(settings.clean, files)
        self._prepared = set(prepared_folders(files))
        has_ages = settings.by_age or (settings.min_age, settings.max_age) != (None, None)
        chooses = has_ages or {*map(str.lower, settings.speakers)}.isdisjoint({"adults", "all"})
        if chooses and not any(map(_is_chat, files)):
            raise InputError(
                "Speakers and ages are read from CHAT transcripts, and this corpus has no .cha "
                "file. Leave those options out."
            )

    def chunks(self) -> Iterator[Chunk]:
        for number, source in enumerate(self.sources):
            yield from chunks_of(number, self._source(source.files))
        asked = {code.upper() for code in self.settings.speakers} - {"ADULTS", "ALL"}
        if self._speakers and (absent := asked - self._speakers):
            raise InputError(
                f"--speakers: nobody has the code {', '.join(sorted(absent))}. Give adults, all, "
                f"or some of {', '.join(sorted(self._speakers)[:40])}."
            )

    def _source(self, files: list[Path]) -> Iterator[str]:
        for is_chat, run in groupby(files, _is_chat):
            for lines in self._transcripts(list(run)) if is_chat else map(self._file, run):
                yield from lines
                yield BREAK

    def _transcripts(self, files: list[Path]) -> Iterator[list[str]]:
        if self.settings.by_age:
            files.sort(key=lambda file: age_of(file, self.settings.encoding))
        read = partial(read_transcript, self.settings)
        for transcript in in_parallel(read, files, TRANSCRIPTS_WORTH_A_PROCESS):
            self.changes.update(transcript.changes)
            self._speakers |= transcript.speakers
            yield transcript.lines

    def _file(self, path: Path) -> Iterable[str]:
        settings, kind = self.settings, file_kind(path)
        if kind == ".conllu":
            return read_treebank(path, settings.encoding)
        rules = rules_for(path, settings.clean)
        lines: Iterator[str]
        if kind in STREAMED:
            lines = read_column(path, settings, self.changes)
        elif path.parent in self._prepared:
            lines = _prepared_lines(path)
        else:
            lines = (line for _, line in read_lines(path, settings.encoding))
            first = list(islice(lines, START_WITHIN_LINES)) if rules == "auto" else []
            lines = chain(first, lines)
            if is_book(first):
                return read_book(lines, self.changes)
        return clean_lines(lines, rules, self.changes) if rules in RULES else lines


def _is_chat(path: Path) -> bool:
    return file_kind(path) == ".cha"


def _prepared_lines(path: Path) -> Iterator[str]:
    """With their word classes, if `prepare` wrote some beside them."""
    tags = path.with_suffix(TAGS_SUFFIX)
    all_classes = read_lines(tags) if tags.exists() else iter(())
    for number, line in read_lines(path):
        classes = next(all_classes, (0, ""))[1]
        if classes and (len(classes) != len(line) or classes.strip(LETTERS)):
            raise InputError(
                f"{path}, line {number}: the text no longer fits its word classes. Prepare the "
                f"corpus again, or delete {tags.name}."
            )
        yield tagged(line, classes)


def read_column(path: Path, settings: ReadingSettings, changes: Counter[str]) -> Iterator[str]:
    records = stream_records(
        path, [settings.column] if settings.column else TEXT_NAMES, settings.encoding
    )
    sample = list(islice(records, SAMPLE_ROWS))
    if not sample:
        changes["tables without rows"] += 1
        return
    table = table_of(str(path), sample)
    column = _text_column(table, settings.column)
    for place, cells in chain(table.records, records):
        key = column if column in cells else table_of(place, [Record(place, cells)]).find(column)
        if key is None:
            raise InputError(f"{place}: {column} is missing. Add it, or remove the row.")
        if is_blank(text := cells[key]):
            changes["tables: rows without text dropped"] += 1
            continue
        if not isinstance(text, str) or _UNREADABLE.search(text):
            raise InputError(f"{place}: {column} is no text. Correct it, or remove the row.")
        yield from filter(str.strip, re.split("[\r\n]", text))
        yield BREAK


def _text_column(table: Table, asked: str | None) -> str:
    if asked:
        return table.require(asked, advice="Name one of those with --column.")
    if named := table.find("text"):
        return named
    texts = {name: cells for name in table.columns if (cells := _strings(table, name))}
    likely = [name for name in texts if fmean(map(_size, texts[name])) >= PROSE_WORDS]
    named_ones = [name for name in map(table.find, TEXT_NAMES) if name]
    candidates = named_ones or likely or (list(texts) if len(table.columns) == 1 else [])
    if len(candidates) != 1:
        raise InputError(
            f"{table.name} has the columns {', '.join(table.columns[:30])}, and it is not plain "
            "which holds the text. Name it with --column, or keep the file out of the corpus."
        )
    (column,) = candidates
    if _size(column) >= PROSE_WORDS or column.endswith((".", "?", "!")):
        raise InputError(f"{table.name} seems to have no header. Add one that names a column text.")
    return column


def _strings(table: Table, column: str) -> list[str]:
    cells = (record.cells.get(column) for record in table.records)
    return [cell for cell in cells if isinstance(cell, str) and any(map(str.isalpha, cell))]


def _size(text: str) -> float:
    """In words, roughly."""
    return len(text) / 2 if is_unspaced(text) else len(text[:1000].split())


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
