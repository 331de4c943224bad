"""Reads the texts that `--exclude` names: a suite, a task's test sets, or any file of tests."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_json, read_lines
from firstwords.core.locations import locate
from firstwords.core.tables.read import is_table, read_table
from firstwords.core.tables.table import normalize_column
from firstwords.finetuning.readers.items import Item
from firstwords.finetuning.readers.questions import benchmark_reader
from firstwords.finetuning.readers.roles import holds_roles, read_roles
from firstwords.finetuning.readers.tags import TagReader, blocks

# A table's other cells are labels and the like, which must not remove a sentence such as "Yes."
MIN_CELL_CHARACTERS = 12
WORD_LISTS = ("tokens", "words")


def excluded_texts(names: Sequence[str], encoding: str) -> dict[str, list[str]]:
    """Return the distinct texts of each name."""
    found = {name: list(dict.fromkeys(_texts(name, encoding))) for name in names}
    if empty := next((name for name, texts in found.items() if not texts), None):
        raise InputError(f"--exclude {empty} has no sentences. Give a suite, or a file of tests.")
    return found


def _texts(name: str, encoding: str) -> Iterator[str]:
    path = locate(name, "eval")
    if path and path.is_file() and not is_table(path):
        return _of_file(path, encoding)
    # These need torch, which `prepare` otherwise does without.
    from firstwords.evaluation.run import read_suites
    from firstwords.evaluation.suites.suite import SuiteOptions
    from firstwords.finetuning.tasks.named import NAMED, named_tests

    if name.lower() in NAMED and not Path(name).exists():
        return _of_task(name.lower(), list(named_tests(name.lower()).values()), encoding)
    try:
        (suite,) = read_suites([name], SuiteOptions(encoding=encoding))
    except InputError:
        if not path:
            raise
        files = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
        return (text for file in files if file.is_file() for text in _of_file(file, encoding))
    return (text for item in suite.item_texts() for text in item)


def _of_task(name: str, files: Sequence[Path], encoding: str) -> Iterator[str]:
    from firstwords.finetuning.tasks.named import NAMED
    from firstwords.finetuning.tasks.registry import TASKS

    task = TASKS.built_in[NAMED[name].settings["task.kind"]]()
    items = (item for file in files for item in task.read(file, encoding, False).items)
    return (text for item in items for text in item.texts)


def _of_file(path: Path, encoding: str) -> Iterator[str]:
    if format_suffix(path) == ".json":
        with suppress(InputError):  # it may be JSON Lines
            return _of_value(read_json(path))
    if items := _benchmark_items(path, encoding):
        return (text for item in items for text in item.texts)
    if _has_a_word_on_each_line(path, encoding):
        return (item.texts[0] for item in TagReader("form").read(path, encoding).items)
    if is_table(path):
        table = read_table(path, (), encoding)
        return _of_value([*table.columns, *(dict(record.cells) for record in table.records)])
    return (line for _, line in read_lines(path, encoding) if line.strip())


def _benchmark_items(path: Path, encoding: str) -> Sequence[Item]:
    """Read a file of semantic roles, QA-SRL or QAMR. Any other gives no items."""
    if (suffix := format_suffix(path)) in (".xlsx", ".parquet"):
        return ()
    first = next((line for _, line in read_lines(path, encoding) if line.strip()), "")
    if reader := benchmark_reader(suffix, first):
        return reader(path, encoding).items
    return read_roles(path, encoding).items if holds_roles(path, encoding) else ()


def _of_value(value: Any, name: str = "") -> Iterator[str]:
    """Yield the texts in a table's rows or in nested JSON."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _of_value(each, normalize_column(key))
    elif isinstance(value, list) and name in WORD_LISTS:
        yield " ".join(map(str, value))
    elif isinstance(value, list):
        for each in value:
            yield from _of_value(each)
    elif isinstance(value, str) and (
        len(value.encode(errors="ignore")) >= MIN_CELL_CHARACTERS or name in ("text", "sentence")
    ):
        yield value


def _has_a_word_on_each_line(path: Path, encoding: str) -> bool:
    """Say whether empty lines divide the file into blocks of lines with equally many columns."""
    if format_suffix(path) in (".xlsx", ".parquet", ".json", ".jsonl", ".ndjson"):
        return False
    found = list(blocks(path, encoding))
    lines = [line.strip() for block in found for _, line in block if not line.startswith("#")]
    columns = Counter(len(re.split(r"\t+| +|(?<=.)[,;](?=\w[\w-]*$)", line)) for line in lines)
    ((usual, count),) = columns.most_common(1) or [(0, 0)]
    is_regular = usual > 1 and count > 0.9 * len(lines) and len(lines) > 2 * len(found) > 2
    return is_regular or format_suffix(path) == ".conllu"
