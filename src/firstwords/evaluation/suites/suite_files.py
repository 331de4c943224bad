"""Finding a suite's files, and recognizing the kind of suite from their columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from firstwords.core.console import say
from firstwords.core.display import counted, listed
from firstwords.core.downloads.fetch import find_or_fetch
from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, uncompressed_name
from firstwords.core.fingerprints import fingerprint, value_fingerprint
from firstwords.core.locations import StrPath, locate
from firstwords.core.runs import Run
from firstwords.core.tables.columns import Columns, one_spelling
from firstwords.core.tables.read import is_table, read_table
from firstwords.core.tables.table import Table
from firstwords.evaluation.scoring.regions import KNOWN_COLUMNS, has_row_per_region
from firstwords.evaluation.scoring.stimulus_files import BINARY_SUFFIXES
from firstwords.evaluation.scoring.syntaxgym import is_syntaxgym

from .acquisition import MONTHS, OFFICIAL_CONTEXTS, OFFICIAL_NORMS, read_acquisition
from .choice_files import (
    FORMATS,
    PAIRS,
    ChoiceFormat,
    has_labelled_lines,
    names_columns_of,
    read_clams,
    read_zorro,
)
from .choices import Accuracy, Choice, Margin
from .reading import SELF_PACED, read_reading
from .reading_times import POSITION, TIME, read_reading_times
from .region_suites import RegionSuite, parse_contrasts, predictions_file, read_experiment
from .suite import Suite, SuiteOptions

# Hidden files, Office's lock files, and folders such as __MACOSX.
_HIDDEN_PREFIXES = (".", "~$", "__")
# Files that are passed over if they do not hold a suite.
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|sources)(\.\w+|[\W_].*\.txt)|.*\.json", re.I)
# Published folders in which one file is the suite, and the others only support it.
_MAIN_FILES = (
    "reading_data.csv",
    "processed_wordinfo.tsv",
    "items_ClassicGP.pivot.csv",
    OFFICIAL_NORMS,
    "child_american_english_proportions.csv",
)


NamedFiles = Iterable[tuple[str, Path, Table | None]]


class TableFormat(NamedTuple):
    """A kind of suite that is one table, and whose items are not alternatives to choose from.

    Attributes:
        kind: What messages call it.
        columns: Names that mark its header, so that a title above the header is passed over.
        matches: Says whether a table is of this kind.
        read: Builds the suite from its name, file and table, the options and the model's run.
    """

    kind: str
    columns: tuple[str, ...]
    matches: Callable[[Table], object]
    read: Callable[[str, Path, Columns, SuiteOptions, Run | None], Suite]


# The first that matches is taken, and all are tried before the `FORMATS` of alternatives.
TABLE_FORMATS = (
    TableFormat(
        "norms for age of acquisition",
        ("word", "definition"),
        lambda table: all(table.find(str(month)) for month in MONTHS),
        read_acquisition,
    ),
    TableFormat(
        "BabyLM's reading data",
        (SELF_PACED,),
        lambda table: table.find(SELF_PACED) and table.find("context_length"),
        read_reading,
    ),
    TableFormat(
        "reading times",
        ("word", *TIME, *POSITION),
        lambda table: table.find("word") and not table.find(*PAIRS.columns),
        read_reading_times,
    ),
)
_KNOWN_COLUMNS = [name for kinds in (FORMATS, TABLE_FORMATS) for k in kinds for name in k.columns]


def read_suite(name: StrPath, options: SuiteOptions, run: Run | None = None) -> Suite:
    """Read a suite from a file, a folder or a known name, and say in one line how it was read.

    `run` is the model's, if it has one.
    """
    path = find_or_fetch(name)
    title = path.resolve().name if path.is_dir() else _stem(path)
    files, passed_over = _suite_files(path, options)
    first = _table_of(files[0], options) if files else None
    only = first if len(files) == 1 else None
    tables = chain([first], (_table_of(file, options) for file in files[1:]))
    named = zip(_names(path, files), files, tables, strict=False)
    if files and _holds_regions(files[0], first, options):
        suite, how = _read_regions(title, named, options)
    elif only and (format_ := _table_format(only, options)):
        columns = Columns(only)
        suite = format_.read(title, files[0], columns, options, run)
        how = f"{format_.kind}: {columns}"
    else:
        suite, how = _read_choices(path, title, named, options)
    source = only.name if only else files[0]
    if len(files) > 1:
        source = f"{len(files)} files in {path}"
    others = listed([str(e.relative_to(path)) for e in passed_over if e.name != OFFICIAL_CONTEXTS])
    say(f"Read {source} as {how}; {suite.size()}." + (f" Passed over: {others}." if others else ""))
    if any(format_suffix(file) not in BINARY_SUFFIXES for file in files):
        return replace(suite, options_used=suite.options_used | {"encoding"})
    return suite


def suite_fingerprint(name: StrPath, options: SuiteOptions) -> str:
    """Hash the files that `read_suite` reads. A suite yet to be downloaded is known by its name."""
    if not (path := locate(name, "eval")):
        return str(name)
    files, _ = _suite_files(path, options)
    companions = [file.with_name(OFFICIAL_CONTEXTS) for file in files[:1]]
    companions += filter(None, (predictions_file(file, options.encoding) for file in files))
    contents = fingerprint([*files, *filter(Path.is_file, companions)])
    # The files of a folder give their names to its subsets and phenomena.
    return value_fingerprint([contents, _names(path, files) if path.is_dir() else []])


def _holds_regions(file: Path, table: Table | None, options: SuiteOptions) -> bool:
    """Say whether a file has regions. With a column for each, only the options can tell."""
    if not table:
        return is_syntaxgym(file, options.encoding)
    if options.regions and table.find(*options.regions):
        return True
    is_other = names_columns_of(table, options) or _table_format(table, options)
    if is_other or any(table.find(*format_.columns) for format_ in FORMATS):
        return False
    return has_row_per_region(table) or bool(options.contrast)


def _read_regions(title: str, files: NamedFiles, options: SuiteOptions) -> tuple[Suite, str]:
    """Read a suite of regions from its named files. Return it, and how the first was read."""
    contrasts, experiments, layouts = parse_contrasts(options.contrast), [], []
    used = {"contrast"}
    for name, file, table in files:
        if not _holds_regions(file, table, options):
            raise InputError(
                f"{file} has no regions, unlike the files before it. Name each suite separately."
            )
        experiment, how = read_experiment(name, file, table, options)
        experiments.append(experiment)
        layouts.append(how)
        used |= {"regions"} if table else set()
    suite = RegionSuite(
        name=title,
        limit=options.limit,
        options_used=frozenset(used),
        experiments=experiments,
        contrasts=contrasts,
    )
    return suite, layouts[0]


def _read_choices(
    path: Path, title: str, files: NamedFiles, options: SuiteOptions
) -> tuple[Suite, str]:
    """Read a forced-choice suite from its named files. Return it, and how it was read."""
    items: list[Choice | None] = []
    formats: dict[ChoiceFormat, Path] = {}
    layouts: Counter[str] = Counter()
    used: set[str] = set()
    for name, file, table in files:
        if table:
            format_, columns = _choice_format(table, options), Columns(table)
            items += format_.read(columns, name, options)
            layouts[str(columns)] += 1
            used |= {"good", "bad"} if names_columns_of(table, options) else set()
        elif is_syntaxgym(file, options.encoding):
            raise InputError(f"{file} has regions, unlike the files before it. Name it separately.")
        elif has_labelled_lines(file, options.encoding):
            format_ = PAIRS
            items += read_clams(file, name, options.encoding)
            layouts["labelled lines, each True one before its False ones"] += 1
        else:
            format_ = PAIRS
            items += read_zorro(file, name, options.encoding)
            layouts["alternate lines, the ungrammatical one first"] += 1
        formats.setdefault(format_, file)
    if not (choices := list(filter(None, items))):
        raise InputError(
            f"{path} holds no test items. Give a table with the columns good and bad, or .txt "
            "files with a bad and then a good sentence on alternate lines."
        )
    if len(formats) > 1:
        kinds = ", ".join(f"{format_.kind} in {file.name}" for format_, file in formats.items())
        raise InputError(
            f"{path} holds suites of several kinds: {kinds}. Name each one separately."
        )
    suite = format_.suite(
        name=title,
        limit=options.limit,
        options_used=frozenset(used),
        choices=list(_first_of_each_subset(_spelled_alike(choices, path), options.limit)),
        left_out=len(items) - len(choices),
    )
    if isinstance(suite, Accuracy) and options.metric:
        kind = Margin if options.metric == "margin" else Accuracy
        suite = kind(**{**vars(suite), "options_used": suite.options_used | {"metric"}})
    ((layout, count),) = layouts.most_common(1)
    if others := layouts.total() - count:
        layout += f" (other columns in {counted(others, 'file')})"
    return suite, f"{format_.kind}: {layout}"


def _spelled_alike(choices: Sequence[Choice], path: Path) -> Iterator[Choice]:
    """Give each subset, phenomenon and item one spelling, in all the suite's files."""
    labels = zip(*((choice.subset, choice.group, choice.item) for choice in choices), strict=True)
    spelled = (one_spelling(each, path) for each in labels)
    for choice, subset, group, item in zip(choices, *spelled, strict=True):
        yield choice._replace(subset=subset, group=group, item=item)


def _first_of_each_subset(choices: Iterator[Choice], limit: int | None) -> Iterator[Choice]:
    counts: Counter[str] = Counter()
    for choice in choices:
        if counts[choice.subset] != limit:
            counts[choice.subset] += 1
            yield choice


def _suite_files(
    path: Path, options: SuiteOptions, above: tuple[Path, ...] = ()
) -> tuple[list[Path], list[Path]]:
    """List the files that hold a suite's items, and the entries of its folder that do not."""
    if not path.is_dir():
        return [path] if _has_suite_suffix(path) else [], []
    if path.resolve() in above:  # a link to a folder that holds it
        return [], []
    entries = [e for e in sorted(path.iterdir()) if not e.name.startswith(_HIDDEN_PREFIXES)]
    if any(is_syntaxgym(file, options.encoding) for file in (path / "json").glob("*.json")):
        # SyntaxGym publishes each suite in several formats, of which one has the predictions.
        files, passed_over = _suite_files(path / "json", options)
        return files, passed_over + [entry for entry in entries if entry.name != "json"]
    main = [path / name for name in _MAIN_FILES if (path / name).is_file()]
    if files := main[:1] or [entry for entry in entries if _holds_items(entry, options)]:
        return files, [entry for entry in entries if entry not in files]
    # Subfolders count only where the folder has no items of its own.
    passed_over = [entry for entry in entries if not entry.is_dir()]
    for folder in filter(Path.is_dir, entries):
        inside, others = _suite_files(folder, options, (*above, path.resolve()))
        files, passed_over = files + inside, passed_over + others
    return files, passed_over


def _has_suite_suffix(file: Path) -> bool:
    return is_table(file) or format_suffix(file) == ".txt"


def _holds_items(entry: Path, options: SuiteOptions) -> bool:
    """Say whether an entry of a suite's folder is part of the suite."""
    # A result that was saved here has the columns good and bad too.
    if entry.is_dir() or not _has_suite_suffix(entry) or entry.with_suffix(".npz").is_file():
        return False
    if not _DOCUMENTATION.fullmatch(uncompressed_name(entry)):
        return True
    try:
        if is_syntaxgym(entry, options.encoding):
            return not any(entry.with_suffix(suffix).is_file() for suffix in (".csv", ".tsv"))
        if table := _table_of(entry, options):
            return bool(_table_format(table, options) or _choice_format(table, options))
        return bool(read_zorro(entry, "", options.encoding))
    except InputError:
        return False


def _names(path: Path, files: Sequence[Path]) -> list[str]:
    """Name each file by its stem or, where stems are equal, by its place in the folder."""
    stems = Counter(_stem(file).casefold() for file in files)
    names: dict[str, Path] = {}
    for file in files:
        name = _stem(file)
        if stems[name.casefold()] > 1:
            name = (file.parent.relative_to(path) / name).as_posix()
        if names.setdefault(name, file) != file:
            raise InputError(
                f"{names[name]} and {file} would be scored as one subset. If one is a copy of the "
                "other, name just one of them. Otherwise rename one."
            )
    return list(names)


def _stem(file: Path) -> str:
    return Path(uncompressed_name(file)).stem


def _table_of(file: Path, options: SuiteOptions) -> Table | None:
    """Read a file's table, unless it is a suite in a format of its own."""
    encoding = options.encoding
    may_lack_header = format_suffix(file) in (".csv", ".tsv") and not options.named_columns
    is_labelled = may_lack_header and has_labelled_lines(file, encoding)
    if not is_table(file) or is_labelled or is_syntaxgym(file, encoding):
        return None
    expected = [*_KNOWN_COLUMNS, *KNOWN_COLUMNS, *options.named_columns, *options.regions]
    return read_table(file, expected, encoding)


def _table_format(table: Table, options: SuiteOptions) -> TableFormat | None:
    formats = () if names_columns_of(table, options) else TABLE_FORMATS
    return next((format_ for format_ in formats if format_.matches(table)), None)


def _choice_format(table: Table, options: SuiteOptions) -> ChoiceFormat:
    if names_columns_of(table, options):
        return PAIRS
    for format_ in FORMATS:
        if table.find(*format_.columns):
            return format_
    raise InputError(
        f"{table.name} is not a known suite: its columns are {', '.join(table.columns[:30])}. "
        "Minimal pairs need the columns good and bad, or those that --good and --bad name. "
        "Regions need --contrast. Reading times need item, position, word and rt, in a single "
        "file."
    )
