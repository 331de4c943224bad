"""Finds a suite's files, and tells its kind from them."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from firstwords.core.downloads.fetch import find_or_fetch
from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.core.tables.read import is_table, read_table
from firstwords.core.tables.table import Table

from . import reading_times
from .acquisition import MONTHS, read_acquisition
from .choice_files import FORMATS, PAIRS, Format, read_zorro
from .choices import Choice
from .reading import SELF_PACED, read_reading
from .suite import Suite, SuiteOptions

_NOT_ITEMS = ("readme", "license", "licence", "sources", ".", "~$", "__")
# Published folders in which one file is the suite, and the others are its companions.
_MAIN_FILES = (
    "reading_data.csv",
    "processed_wordinfo.tsv",
    "cdi_human.csv",
    "child_american_english_proportions.csv",
)
_AGES = [str(month) for month in MONTHS]
_CLUES = (
    *(sign for format_ in FORMATS for sign in format_.signs),
    *(SELF_PACED, "word", "definition", *reading_times.TIME, *reading_times.POSITION),
)


def read_suite(name: StrPath, options: SuiteOptions, run: Run | None = None) -> Suite:
    """A file, a folder of files or a name. `run` is that of the model, if it has one."""
    path = find_or_fetch(name)
    title, files = path.resolve().name if path.is_dir() else path.stem, suite_files(path)
    found: dict[int, Format] = {}
    choices: list[Choice | None] = []
    counts: Counter[str] = Counter()
    for file in files:
        items: Iterable[Choice | None]
        if is_table(file):
            table = read_table(file, _CLUES, options.encoding)
            if len(files) == 1 and (suite := _of_words(title, file, table, options, run)):
                return suite
            format_ = _format_of(table)
            items = format_.read(table, file)
        else:
            format_, items = PAIRS, read_zorro(file, options.encoding)
        found[id(format_)] = format_
        for item in items:
            counts.update([item.subset] if item else [])
            if not (item and options.limit and counts[item.subset] > options.limit):
                choices.append(item)
    if not counts:
        raise InputError(
            f"{path} holds no test items. Give a table with the columns good and bad, or .txt "
            "files with a bad and then a good sentence on alternate lines."
        )
    if len(found) > 1:
        raise InputError(f"{path} holds suites of several kinds. Name each one by itself.")
    kept = [choice for choice in choices if choice]
    fields = {"choices": kept, "left_out": len(choices) - len(kept), **format_.settings}
    return format_.suite(name=title, limit=options.limit, **fields)


def suite_files(path: Path) -> list[Path]:
    def wanted(file: Path) -> bool:
        return is_table(file) or file.suffix.lower() == ".txt"

    if not path.is_dir():
        return [path] if wanted(path) else []
    if main := [path / name for name in _MAIN_FILES if (path / name).is_file()]:
        return main[:1]
    entries = [e for e in sorted(path.iterdir()) if not e.name.lower().startswith(_NOT_ITEMS)]
    # Subfolders count only where the folder has no items of its own.
    own = [entry for entry in entries if entry.is_file() and wanted(entry)]
    return own or [file for entry in entries if entry.is_dir() for file in suite_files(entry)]


def _of_words(
    title: str, file: Path, table: Table, options: SuiteOptions, run: Run | None
) -> Suite | None:
    if all(map(table.find, _AGES)):
        return read_acquisition(title, file, table, options, run)
    if table.find(SELF_PACED) and table.find("context_length"):
        return read_reading(title, table, options)
    if table.find("word") and not table.find(*PAIRS.signs):
        return reading_times.read_reading_times(title, table, options)
    return None


def _format_of(table: Table) -> Format:
    for format_ in FORMATS:
        if table.find(*format_.signs):
            return format_
    raise InputError(
        f"{table.name} is no kind of suite: its columns are {', '.join(table.columns[:30])}. "
        "Minimal pairs need good and bad. Reading times need item, position, word and rt, in a "
        "file that is named by itself."
    )
