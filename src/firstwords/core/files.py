"""Reads text, JSON and YAML with errors that name the line, and writes files atomically."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import shutil
import sys
import uuid
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from .errors import InputError

T = TypeVar("T")

MAX_LINE_CHARACTERS = 100_000_000
# Bytes that failed to decode, and the NULs that UTF-16 shows when read as anything else.
_UNDECODED = re.compile("[\x00\udc80-\udcff]")
# Text that a spreadsheet takes for a formula. Signed numbers must stay numbers for R and pandas.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!\d*+[.,]?\d*+([eE][-+]?\d+)?\Z)")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def uncompressed_name(path: Path) -> str:
    """Return a file's name without any compression suffix, such as `.gz`."""
    return path.stem if path.suffix.lower() in _OPENERS else path.name


def format_suffix(path: Path) -> str:
    """Return the lower-case suffix of a file's format: `.csv` for `Text.CSV.gz`."""
    return Path(uncompressed_name(path)).suffix.lower()


def read_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Yield the numbered lines of a plain or compressed file, or of standard input if `None`.

    Line numbers start at 1. Line ends and byte-order marks are removed.
    """
    if path is None:
        yield from _decode(io.BytesIO(sys.stdin.buffer.read()), "standard input", encoding)
        return
    try:
        file: Any = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    with file:
        yield from _decode(file, str(path), encoding)


def _decode(file: BinaryIO, name: str, encoding: str) -> Iterator[tuple[int, str]]:
    try:
        text = io.TextIOWrapper(file, encoding=encoding, errors="surrogateescape")
    except LookupError:
        raise InputError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from None
    number = 1
    try:
        while line := text.readline(MAX_LINE_CHARACTERS + 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{name}, line {number}: over {MAX_LINE_CHARACTERS:,} characters. "
                    "Break it into shorter lines."
                )
            if _UNDECODED.search(line):
                raise UnicodeError
            yield number, line.removeprefix("\ufeff").removesuffix("\n")
            number += 1
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name} is damaged or cut short ({error}). Fetch it again.") from None
    except UnicodeError:
        raise InputError(
            f"{name}, line {number}: this is not {encoding} text. Save the file as UTF-8, or "
            "name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None


@contextmanager
def atomic_replace(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and rename it to `path` if no error occurs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        if path.is_dir():
            shutil.rmtree(path)
        partial.replace(path)
    finally:
        _remove(partial)


def remove_partials(folder: Path) -> None:
    """Delete the temporary files that a killed process left. The caller must hold the lock."""
    for partial in list(folder.rglob(".*.partial")):
        _remove(partial)


def visible_entries(folder: Path) -> list[Path]:
    """Return a folder's entries that are not hidden. A missing folder has none."""
    return list(folder.glob("[!.]*"))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Write a file atomically, and flush it to disk."""
    with atomic_replace(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Restore the file.") from None


def read_json_as(path: Path, shape: type[T]) -> T:
    """Read a JSON file that firstwords stored, and return it validated against a type.

    `shape` is any type that pydantic knows, such as a dataclass or `dict[str, int]`. Keys that a
    dataclass does not declare are dropped.
    """
    from pydantic import ValidationError

    try:
        value: T = _validator(shape).validate_python(read_json(path))  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "its top level"
        raise InputError(
            f"{path} is damaged, or firstwords did not write it ({key}: {first['msg']}). "
            "Restore the file."
        ) from None
    return value


@cache
def _validator(shape: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(shape)


def read_yaml(path: Path) -> Any:
    """Parse a YAML file, refusing duplicate keys and keeping ratios such as 3:1 as strings."""
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            """Refuse a duplicate key, of which PyYAML would silently keep the last value."""
            keys = [key for key, _ in node.value if isinstance(key.value, str)]
            for first, second in pairwise(sorted(keys, key=lambda key: key.value)):
                if first.value == second.value != "<<":
                    problem = f"{second.value} is there twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=second.start_mark)
            return super().construct_mapping(node, deep)

        def construct_yaml_int(self, node: Any) -> Any:
            """Keep a ratio such as 3:1 as a string, which YAML would read in base 60."""
            return node.value if ":" in node.value else super().construct_yaml_int(node)

    Loader.add_constructor("tag:yaml.org,2002:int", Loader.construct_yaml_int)
    try:
        return yaml.load("\n".join(line for _, line in read_lines(path)), Loader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{line}: {problem}. Correct the YAML there.") from None


def format_csv(rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    """Format rows as CSV. Text that a spreadsheet would run as a formula gets a leading `'`."""
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(
        [f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row] for row in rows
    )
    return out.getvalue()
