"""Reads each file of a corpus according to its format: plain text, CHAT, a table and so on."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_lines
from firstwords.core.tables.stream import STREAMED_SUFFIXES, stream_records
from firstwords.core.tables.table import Record, Table, is_blank, table_from_records
from firstwords.text.conllu import COLUMNS, ConlluSentence, read_conllu
from firstwords.text.scripts import is_unspaced

from .books import START_WITHIN_LINES, book_body, is_book, paragraphs
from .chat import age_of, read_transcript
from .cleaning import RULES, check_choices, clean_lines, rules_for
from .lines import BREAK, normalize, tagged
from .prepared import Chunk, chunks_of
from .settings import ReadingSettings
from .sources import NAMES_SHOWN, TAGS_SUFFIX, Source, files_of, prepared_folders, some_of
from .subtitles import SUBTITLE_SUFFIXES, read_subtitles
from .word_classes import LETTERS, letter_of
from .workers import in_parallel

MIN_PARALLEL_TRANSCRIPTS = 40

TEXT_NAMES = ("text", "sentence", "utterance", "gloss", "content", "body", "document", "article")
SAMPLE_ROWS = 50
# A column counts as running text if its cells average at least this many words.
PROSE_WORDS = 4
_UNREADABLE = re.compile("[\x00\ud800-\udfff]")

FORM, UPOS, MISC = COLUMNS["form"], COLUMNS["upos"], COLUMNS["misc"]


class FileReading(NamedTuple):
    """How a file was read: as what `kind`, with which columns or rules, and into how many lines."""

    kind: str
    details: str
    lines: int


def describe_readings(files: Sequence[Path], readings: Sequence[FileReading]) -> Iterator[str]:
    """Yield a line for each file, or one for all of many that were read alike."""
    alike: dict[tuple[str, str], list[tuple[str, int]]] = defaultdict(list)
    for file, (kind, details, lines) in zip(files, readings, strict=True):
        alike[kind, details].append((str(file), lines))
    for (kind, details), counts in alike.items():
        if len(counts) > NAMES_SHOWN:
            names = some_of([Path(name).name for name, _ in counts])
            counts = [(f"{len(counts):,} files ({names})", sum(lines for _, lines in counts))]
        for name, lines in counts:
            amount = "1 line" if lines == 1 else f"{lines:,} lines"
            yield f"Read {name} as {kind}: {'; '.join(filter(None, [details, amount]))}."


def require_table(files: Sequence[Path]) -> None:
    """Refuse a `--column` that no file would use, unless the text has been prepared with it."""
    if not prepared_folders(files) and {*map(format_suffix, files)}.isdisjoint(STREAMED_SUFFIXES):
        raise InputError(
            "--column names a column of a table, and this corpus has no .csv, .tsv, .jsonl or "
            ".parquet file. Leave it out, or give the table one of those endings."
        )


class CorpusReader:
    """Reads the sources in order.

    Attributes:
        changes: The counts of what has been edited or dropped so far.
        readings: How each file has been read so far.
    """

    def __init__(self, sources: Sequence[Source], settings: ReadingSettings) -> None:
        self.sources, self.settings = sources, settings
        self.changes: Counter[str] = Counter()
        self.readings: dict[Path, FileReading] = {}
        self._speakers: set[str] = set()
        files = files_of(sources)
        check_choices(settings.clean, files)
        self._prepared = set(prepared_folders(files))
        has_ages = settings.by_age or (settings.min_age, settings.max_age) != (None, None)
        needs_chat = has_ages or {*map(str.lower, settings.speakers)}.isdisjoint({"adults", "all"})
        if needs_chat and not any(map(_is_chat, files)):
            raise InputError(
                "Speakers and ages are read from CHAT transcripts, and this corpus has no .cha "
                "file. Leave out --speakers, --min-age, --max-age and --by-age."
            )

    def chunks(self) -> Iterator[Chunk]:
        """Yield the lines of all sources, and then check that each requested speaker was found."""
        for number, source in enumerate(self.sources):
            yield from chunks_of(number, self._read_source(source.files))
        requested = {code.upper() for code in self.settings.speakers} - {"ADULTS", "ALL"}
        if self._speakers and (absent := requested - self._speakers):
            raise InputError(
                f"--speakers: no speaker has the code {', '.join(sorted(absent))}. Give adults, "
                f"all, or some of {', '.join(sorted(self._speakers)[:40])}."
            )

    def _read_source(self, files: list[Path]) -> Iterator[str]:
        for is_chat, run in groupby(files, _is_chat):
            for lines in (
                self._read_transcripts(list(run)) if is_chat else map(self._read_file, run)
            ):
                yield from lines
                yield BREAK

    def _read_transcripts(self, files: list[Path]) -> Iterator[list[str]]:
        if self.settings.by_age:
            files.sort(key=lambda file: age_of(file, self.settings.encoding))
        read = partial(read_transcript, self.settings)
        transcripts = in_parallel(read, files, MIN_PARALLEL_TRANSCRIPTS)
        speakers = f"speakers {', '.join(self.settings.speakers)}"
        for file, transcript in zip(files, transcripts, strict=True):
            self.changes.update(transcript.changes)
            self._speakers |= transcript.speakers
            self.readings[file] = FileReading("CHAT", speakers, len(transcript.lines))
            yield transcript.lines

    def _read_file(self, path: Path) -> Iterator[str]:
        """Yield the cleaned lines of a file that is not a CHAT transcript."""
        settings, count = self.settings, 0
        is_treebank = format_suffix(path) == ".conllu"
        rules = "none" if is_treebank else rules_for(path, settings.clean)
        kind, details, lines = self._open(path, rules)
        if rules in RULES:
            details.append(f"cleaning rules {rules}")
            lines = clean_lines(lines, rules, self.changes, settings)
        for line in lines:
            if line and not line.isspace():
                count += 1
            yield line
        self.readings[path] = FileReading(kind, "; ".join(details), count)

    def _open(self, path: Path, rules: str) -> tuple[str, list[str], Iterator[str]]:
        """Return a file's kind, anything else that was decided about it, and its lines."""
        settings, suffix = self.settings, format_suffix(path)
        if suffix == ".conllu":
            return "CoNLL-U", [], read_treebank(path, settings.encoding)
        if suffix in STREAMED_SUFFIXES:
            column, lines = read_column(path, settings, self.changes)
            return "a table", [f"column {column}"] if column else [], lines
        if suffix in SUBTITLE_SUFFIXES and settings.reading_version >= 2:
            return "subtitles", [], read_subtitles(path, settings.encoding, self.changes)
        if path.parent in self._prepared:
            return "prepared text", [], _prepared_lines(path)
        lines = (line for _, line in read_lines(path, settings.encoding))
        first = list(islice(lines, START_WITHIN_LINES)) if rules == "auto" else []
        lines = chain(first, lines)
        if is_book(first):
            body = book_body(lines, self.changes)
            return "a Project Gutenberg book", [], paragraphs(body, self.changes, "books")
        return "plain text", [], lines


def _is_chat(path: Path) -> bool:
    return format_suffix(path) == ".cha"


def _prepared_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a file that `prepare` wrote, with its word classes if it has any."""
    tags = path.with_suffix(TAGS_SUFFIX)
    all_classes = read_lines(tags) if tags.exists() else iter(())
    for number, line in read_lines(path):
        classes = next(all_classes, (0, ""))[1]
        if classes and (len(classes) != len(line) or classes.strip(LETTERS)):
            raise InputError(
                f"{path}, line {number}: the text does not match its word classes. Prepare the "
                f"corpus again, or delete {tags.name}."
            )
        yield tagged(line, classes)


def read_column(
    path: Path, settings: ReadingSettings, changes: Counter[str]
) -> tuple[str | None, Iterator[str]]:
    """Return the name and the lines of a table's text column. Each row is a document."""
    names = [settings.column] if settings.column else TEXT_NAMES
    records = stream_records(
        path, names, settings.encoding, reading_version=settings.reading_version
    )
    sample = list(islice(records, SAMPLE_ROWS))
    if not sample:
        changes["tables without rows"] += 1
        return None, iter(())
    table = table_from_records(str(path), sample)
    column = _text_column(table, settings.column, settings.reading_version)
    return column, _cell_lines(chain(table.records, records), column, changes)


def _cell_lines(records: Iterable[Record], column: str, changes: Counter[str]) -> Iterator[str]:
    for where, cells in records:
        key = (
            column
            if column in cells
            else table_from_records(where, [Record(where, cells)]).find(column)
        )
        if key is None:
            raise InputError(f"{where}: {column} is missing. Add it, or remove the row.")
        if is_blank(text := cells[key]):
            changes["tables: rows without text dropped"] += 1
            continue
        if not isinstance(text, str):
            raise InputError(f"{where}: {column} is not valid text. Correct or remove the row.")
        if odd := _UNREADABLE.search(text):
            what = "a null character" if odd[0] == "\0" else "half of an emoji or other character"
            raise InputError(
                f"{where}: {column} is not valid text, as \\u{ord(odd[0]):04x} is {what}. Delete "
                "that, or remove the row."
            )
        yield from filter(str.strip, re.split("[\r\n]", text))
        yield BREAK


def _text_column(table: Table, requested: str | None, version: int) -> str:
    """Find the text column: the requested one, one with a usual name, or the only prose column."""
    if requested:
        return table.require(requested, advice="Name one of those with --column.")
    if named := table.find("text"):
        return named
    texts = {name: cells for name in table.columns if (cells := _strings(table, name))}
    likely = [name for name in texts if fmean(map(_word_count, texts[name])) >= PROSE_WORDS]
    known = [name for name in map(table.find, TEXT_NAMES) if name]
    # A column named `document` or `sentence` may hold only ids. Then running text is a rival.
    has_phrases = any(_word_count(cell) > 1 for name in known for cell in texts.get(name, ()))
    if version >= 2 and known and not has_phrases:
        known += likely
    candidates = known or likely or (list(texts) if len(table.columns) == 1 else [])
    if len(candidates) != 1:
        raise InputError(
            f"{table.name} has the columns {', '.join(table.columns[:30])}, and it is not clear "
            "which holds the text. Name it with --column, or keep the file out of the corpus."
        )
    (column,) = candidates
    if _word_count(column) >= PROSE_WORDS or column.endswith((".", "?", "!")):
        raise InputError(f"{table.name} seems to have no header. Add one with a 'text' column.")
    return column


def _strings(table: Table, column: str) -> list[str]:
    """Return the cells of a column that contain a letter."""
    cells = (record.cells.get(column) for record in table.records)
    return [cell for cell in cells if isinstance(cell, str) and any(map(str.isalpha, cell))]


def _word_count(text: str) -> float:
    """Estimate the number of words, at two characters per word in an unspaced script."""
    return len(text) / 2 if is_unspaced(text) else len(text[:1000].split())


def read_treebank(path: Path, encoding: str) -> Iterator[str]:
    """Yield each sentence of a CoNLL-U file as it was written, with its word classes."""
    for sentence in read_conllu(path, encoding):
        if sentence.starts_document:
            yield BREAK
        if text := _tagged_line(_surface_words(sentence)):
            is_tagged = all(row[UPOS] != "_" for row in sentence.words.values())
            yield text if is_tagged else str(text)


def _tagged_line(words: Iterable[tuple[str, str, bool]]) -> str:
    """Build a line from (word, class letter, whether a space follows) triples."""
    texts, classes = [], []
    for word, letter, spaced in words:
        if word := normalize(word):
            texts.append(f"{word} " if spaced else word)
            classes.append(letter * len(texts[-1]))
    text = "".join(texts).rstrip()
    return tagged(text, "".join(classes)[: len(text)])


def _surface_words(sentence: ConlluSentence) -> Iterator[tuple[str, str, bool]]:
    """Yield each written word, its class letter, and whether a space follows it.

    A multiword token that its parts do not spell, such as French `du` for `de le`, stays whole and
    takes the class of its first part.
    """
    rows = sentence.rows.values()
    by_number, covered = {int(row[0]): row for row in sentence.words.values()}, 0
    for row in rows:
        first, _, last = row[0].partition("-")
        if "." in first or int(first) <= covered:
            continue
        covered = int(last or first)
        numbers = range(int(first), min(covered, len(rows)) + 1)
        parts = [by_number[number] for number in numbers if number in by_number]
        if "".join(part[FORM] for part in parts) != row[FORM]:
            parts = [[*row[:UPOS], (parts or [row])[0][UPOS]]]
        for part in parts:
            is_spaced = part is parts[-1] and "SpaceAfter=No" not in row[MISC]
            yield part[FORM], letter_of(part[UPOS]), is_spaced
