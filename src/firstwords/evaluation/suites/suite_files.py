"""Finding a suite's files, and recognizing the kind of suite from their columns."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from firstwords.core.downloads.fetch import find_or_fetch
from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.core.tables.read import is_table, read_table
from firstwords.core.tables.table import Table

from .acquisition import MONTHS, read_acquisition
from .choice_files import FORMATS, PAIRS, ChoiceFormat, read_zorro
from .choices import Choice
from .reading import SELF_PACED, read_reading
from .reading_times import POSITION, TIME, read_reading_times
from .suite import Suite, SuiteOptions

_IGNORED_PREFIXES = ("readme", "license", "licence", "sources", ".", "~$", "__")
# Published folders in which one file is the suite, and the others only support it.
_MAIN_FILES = (
    "reading_data.csv",
    "processed_wordinfo.tsv",
    "cdi_human.csv",
    "child_american_english_proportions.csv",
)


class TableFormat(NamedTuple):
    """A kind of suite that is one table, and whose items are not alternatives to choose from.

    Attributes:
        columns: Names that mark its header, so that a title above the header is passed over.
        matches: Says whether a table is of this kind.
        read: Builds the suite from its name, file and table, the options and the model's run.
    """

    columns: tuple[str, ...]
    matches: Callable[[Table], object]
    read: Callable[[str, Path, Table, SuiteOptions, Run | None], Suite]


# The first that matches is taken, and all are tried before the `FORMATS` of alternatives.
TABLE_FORMATS = (
    TableFormat(
        ("word", "definition"),
        lambda table: all(table.find(str(month)) for month in MONTHS),
        read_acquisition,
    ),
    TableFormat(
        (SELF_PACED,),
        lambda table: table.find(SELF_PACED) and table.find("context_length"),
        read_reading,
    ),
    TableFormat(
        ("word", *TIME, *POSITION),
        lambda table: table.find("word") and not table.find(*PAIRS.columns),
        read_reading_times,
    ),
)
_KNOWN_COLUMNS = [name for kinds in (FORMATS, TABLE_FORMATS) for k in kinds for name in k.columns]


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
            for kind in TABLE_FORMATS:
                if len(files) == 1 and kind.matches(table):
                    return kind.read(title, file, table, options, run)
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


def _format_of(table: Table) -> ChoiceFormat:
    for format_ in FORMATS:
        if table.find(*format_.columns):
            return format_
    raise InputError(
        f"{table.name} is not a known suite: its columns are {', '.join(table.columns[:30])}. "
        "Minimal pairs need the columns good and bad. Reading times need item, position, word and "
        "rt. Any suite but a choice between sentences must be given as a single file."
    )
