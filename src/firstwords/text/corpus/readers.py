"""Gives each file of a corpus to its reader."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import file_kind, read_lines
from firstwords.core.tables.stream import STREAMED

from .babylm import RULES, check_choices, clean_lines, rules_for
from .books import START_WITHIN_LINES, is_book, read_book
from .chat import age_of, read_transcript
from .columns import read_column
from .lines import BREAK, tagged
from .prepared import Chunk, chunks_of
from .settings import ReadingSettings
from .sources import TAGS_SUFFIX, Source, files_of, prepared_folders
from .treebanks import read_treebank
from .word_classes import LETTERS
from .workers import in_parallel

TRANSCRIPTS_WORTH_A_PROCESS = 40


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
