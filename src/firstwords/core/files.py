"""Reads text, JSON and YAML with errors that name the line, and writes files atomically."""

import bz2
import csv
import errno
import gzip
import io
import json
import lzma
import os
import re
import sys
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, TypeVar

from .errors import FirstwordsError, InputError
from .nested import HALVES_BUT_BYTES, MAX_YAML_CHARACTERS, RefusedYaml, parse_json, parse_yaml
from .partials import clear_abandoned, partial_path, remove

T = TypeVar("T")

MAX_LINE_CHARACTERS = 100_000_000
# Bytes that failed to decode, and the NULs that UTF-16 shows when read as anything else.
_UNDECODED = re.compile("[\x00\udc80-\udcff]")
# Text that a spreadsheet would run as a formula. A sign before a number, or before one word (with
# its combining marks) as in the condition `+gap`, calls nothing, and R and pandas need it as it is.
_FORMULA = re.compile(r"[=@\t\r]|[+-](?!\d*+[.,]?\d*+([eE][-+]?\d+)?\Z|[\w\u0300-\u1dff-]*+\Z)")
# What reading a compressed file raises if the file is damaged.
DAMAGED = (OSError, EOFError, zlib.error, lzma.LZMAError)
NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION.
_WINDOWS_IN_USE, _PAUSES_SECONDS = (5, 32), (0.01, 0.05, 0.25, 0.5, 1, 2)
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
    with open_bytes(path) as file:
        yield from _decode(file, str(path), encoding)


def open_bytes(path: Path) -> BinaryIO:
    """Open a plain or compressed file for reading, or raise `InputError` with the reason."""
    try:
        file: BinaryIO = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {path}: {reason}. Check the path.") from None
    return file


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
    except DAMAGED as error:
        raise InputError(f"{name} is damaged or cut short ({error}). Fetch it again.") from None
    except UnicodeError:
        raise InputError(
            f"{name}, line {number}: this is not {encoding} text. Save the file as UTF-8, or "
            "name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None


@contextmanager
def atomic_replace(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and rename it to `path` if no error occurs."""
    partial = partial_path(path)
    try:
        with writing(path, partial):
            path.parent.mkdir(parents=True, exist_ok=True)
            clear_abandoned(path.parent.glob(".*.partial"))
            yield partial
            if partial.is_dir() and path.is_dir():
                remove(path)
            elif path.is_dir():
                raise InputError(f"{path} is a folder, where a file is to be written. Move it.")
            move_into_place(partial, path)
    finally:
        remove(partial)


def move_into_place(finished: Path, path: Path) -> None:
    """Rename a file or folder to `path`.

    Windows refuses while another program has either open. A reader or a virus scanner lets go
    within moments, but a spreadsheet does not.
    """
    for pause in (*_PAUSES_SECONDS, None):
        try:
            finished.replace(path)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _WINDOWS_IN_USE:
                raise
            if pause is None:
                raise FirstwordsError(
                    f"Cannot replace {path}: it is open in another program, or is read-only. "
                    "Close it, and run the same command again."
                ) from None
            time.sleep(pause)
        else:
            return


@contextmanager
def writing(path: Path, partial: Path | None = None) -> Iterator[None]:
    """Make the error of a full disk name `path`, and likewise any error that names `partial`."""
    try:
        yield
    except Exception as error:
        # safetensors and tokenizers raise errors of their own, with the system's words in them.
        codes = [code for code in NO_SPACE if os.strerror(code) in str(error)]
        named = getattr(error, "filename", None)
        if isinstance(error, OSError) and error.errno and partial and partial.name in str(named):
            codes = [error.errno]
        elif named or isinstance(error, FirstwordsError) or not codes:
            raise
        raise OSError(codes[0], os.strerror(codes[0]), str(path)) from None


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a temporary folder inside `parent`, which a later write clears if this process dies."""
    scratch = partial_path(parent / "scratch")
    try:
        with writing(parent, scratch):
            scratch.mkdir(parents=True)
            clear_abandoned(parent.glob(".*.partial"))
            yield scratch
    finally:
        remove(scratch)


def remove_partials(folder: Path) -> None:
    """Delete the temporary files that a killed process left. The caller must hold the lock."""
    clear_abandoned(folder.rglob(".*.partial"), is_locked=True)


def visible_entries(folder: Path) -> list[Path]:
    """Return a folder's entries that are not hidden. A missing folder has none."""
    return list(folder.glob("[!.]*"))


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write to, which is flushed to disk and becomes `path` if no error occurs."""
    with atomic_replace(path) as partial, partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with open_atomically(path) as file:
        file.write(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def read_json(path: Path) -> Any:
    """Parse a JSON file, or raise `InputError` if it is missing, damaged or beyond our limits."""
    with open_bytes(path) as file:
        try:
            content = file.read()
            return parse_json(content.decode(json.detect_encoding(content)), HALVES_BUT_BYTES)
        except (ValueError, *DAMAGED) as error:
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
    """Parse a YAML file as `parse_yaml` does, or raise `InputError` with the line."""
    import yaml

    lines, characters = [], 0
    for _, line in read_lines(path):
        lines.append(line)
        # One line past the limit is enough for the parser to refuse.
        if (characters := characters + len(line) + 1) > MAX_YAML_CHARACTERS + 1:
            break
    try:
        return parse_yaml("\n".join(lines))
    except RefusedYaml as error:
        raise InputError(f"{path}, line {error.line}: {error}. Correct the YAML there.") from None
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        place = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{place}: {problem}. Correct the YAML there.") from None


def format_csv(rows: Iterable[Sequence[object]], delimiter: str = ",") -> str:
    """Format rows as CSV. Text that a spreadsheet would run as a formula gets a leading `'`."""
    lines: list[str] = []
    # The writer quotes only those line breaks that are in its terminator, so that has both kinds.
    writer = csv.writer(SimpleNamespace(write=lines.append), delimiter=delimiter)
    writer.writerows(
        [f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row] for row in rows
    )
    return "".join(f"{line[:-2]}\n" for line in lines)


def unguarded(cell: str) -> str:
    """Return a cell of a CSV file that firstwords wrote, without the `'` that disarms a formula."""
    return cell[1:] if cell.startswith(("'=", "'@", "'+", "'-", "'\t", "'\r")) else cell
