"""Finding a suite's files, and recognizing the kind of suite from their columns."""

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
from .choice_files import FORMATS, PAIRS, ChoiceFormat, read_zorro
from .choices import Choice
from .reading import SELF_PACED, read_reading
from .suite import Suite, SuiteOptions

_IGNORED_PREFIXES = ("readme", "license", "licence", "sources", ".", "~$", "__")
# Published folders in which one file is the suite, and the others only support it.
_MAIN_FILES = (
    "reading_data.csv",
    "processed_wordinfo.tsv",
    "cdi_human.csv",
    "child_american_english_proportions.csv",
)
_KNOWN_COLUMNS = (
    *(column for format_ in FORMATS for column in format_.columns),
    *(SELF_PACED, "word", "definition", *reading_times.TIME, *reading_times.POSITION),
)


def read_suite(name: StrPath, options: SuiteOptions, run: Run | None = None) -> Suite:
    """Read a suite from a file, a folder or a known name. `run` is the model's, if it has one."""
    path = find_or_fetch(name)
    title, files = path.resolve().name if path.is_dir() else path.stem, _suite_files(path)
    formats: set[ChoiceFormat] = set()
    choices: list[Choice] = []
    counts: Counter[str] = Counter()
    left_out = 0
    for file in files:
        items: Iterable[Choice | None]
        if is_table(file):
            table = read_table(file, _KNOWN_COLUMNS, options.encoding)
            if len(files) == 1 and (suite := _read_word_suite(title, file, table, options, run)):
                return suite
            format_ = _format_of(table)
            items = format_.read(table, file)
        else:
            format_, items = PAIRS, read_zorro(file, options.encoding)
        formats.add(format_)
        for item in items:
            if item is None:
                left_out += 1
            elif counts[item.subset] != options.limit:
                counts[item.subset] += 1
                choices.append(item)
    if not counts:
        raise InputError(
            f"{path} holds no test items. Give a table with the columns good and bad, or .txt "
            "files with a bad and then a good sentence on alternate lines."
        )
    if len(formats) > 1:
        raise InputError(f"{path} holds suites of several kinds. Name each one separately.")
    return format_.suite(name=title, limit=options.limit, choices=choices, left_out=left_out)


def _suite_files(path: Path) -> list[Path]:
    """List the files that hold a suite's items."""

    def wanted(file: Path) -> bool:
        return is_table(file) or file.suffix.lower() == ".txt"

    if not path.is_dir():
        return [path] if wanted(path) else []
    if main := [path / name for name in _MAIN_FILES if (path / name).is_file()]:
        return main[:1]
    entries = [
        e for e in sorted(path.iterdir()) if not e.name.lower().startswith(_IGNORED_PREFIXES)
    ]
    # Subfolders count only where the folder has no items of its own.
    own = [entry for entry in entries if entry.is_file() and wanted(entry)]
    return own or [file for entry in entries if entry.is_dir() for file in _suite_files(entry)]


def _read_word_suite(
    title: str, file: Path, table: Table, options: SuiteOptions, run: Run | None
) -> Suite | None:
    """Read a suite with a row per word (acquisition or reading times), if the table is one."""
    if all(table.find(str(month)) for month in MONTHS):
        return read_acquisition(title, file, table, options, run)
    if table.find(SELF_PACED) and table.find("context_length"):
        return read_reading(title, table, options)
    if table.find("word") and not table.find(*PAIRS.columns):
        return reading_times.read_reading_times(title, table, options)
    return None


def _format_of(table: Table) -> ChoiceFormat:
    for format_ in FORMATS:
        if table.find(*format_.columns):
            return format_
    raise InputError(
        f"{table.name} is not a known suite: its columns are {', '.join(table.columns[:30])}. "
        "Minimal pairs need the columns good and bad. Reading times need item, position, word and "
        "rt, and must be given as a single file."
    )
