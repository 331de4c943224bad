"""Reads minimal pairs, in BLiMP's format and in Zorro's."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..files import read_lines
from ..locations import StrPath, locate, shelves

_NOT_ITEMS = ("readme", "license", "licence", "sources", ".")


class Pair(NamedTuple):
    subset: str
    good: str
    bad: str
    place: str


@dataclass(frozen=True)
class Suite:
    name: str
    pairs: list[Pair]
    limit: int | None


def read_suite(name: StrPath, limit: int | None = None, encoding: str = "utf-8") -> Suite:
    """A file, a folder of files or a name. `limit` takes the first pairs of each subset."""
    if limit is not None and limit < 1:
        raise InputError(f"--limit is {limit}; use 1 or more.")
    path = locate(name, "eval")
    if path is None:
        raise InputError(
            f"The suite {name} was not found. Give the path of its folder, put its files in "
            f"{shelves('eval')[0] / Path(name).name}, or set FIRSTWORDS_DATA to a folder that "
            f"has eval/{Path(name).name}."
        )
    files = [path]
    if path.is_dir():
        files = [f for f in sorted(path.iterdir()) if not f.name.lower().startswith(_NOT_ITEMS)]
    subsets: dict[str, list[Pair]] = {}
    for file in files:
        if reader := _READERS.get(file.suffix.lower()):
            lines = ((number, line) for number, line in read_lines(file, encoding) if line.strip())
            for pair in reader(file, lines):
                subsets.setdefault(pair.subset, []).append(pair)
    if not subsets:
        raise InputError(
            f"{path} holds no minimal pairs. Give .jsonl files with sentence_good and "
            "sentence_bad, or .txt files with a bad and then a good sentence on alternate lines."
        )
    pairs = [pair for subset in subsets.values() for pair in islice(subset, limit)]
    return Suite(path.resolve().name if path.is_dir() else path.stem, pairs, limit)


def _read_blimp(file: Path, lines: Iterator[tuple[int, str]]) -> Iterator[Pair]:
    for number, line in lines:
        place = f"{file}, line {number}"
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not isinstance(row, dict):
            raise InputError(f"{place}: this is not a JSON object. Put one pair on each line.")
        row = {key.strip().lower(): value for key, value in row.items()}
        for key in ("sentence_good", "sentence_bad"):
            if not isinstance(row.get(key), str) or not row[key].strip():
                raise InputError(f"{place}: {key} is missing or is no text. Add it.")
        subset = str(row.get("uid") or file.stem).strip()
        yield Pair(subset, row["sentence_good"], row["sentence_bad"], place)


def _read_zorro(file: Path, lines: Iterator[tuple[int, str]]) -> Iterator[Pair]:
    for number, bad in lines:
        _, good = next(lines, (0, None))
        if good is None:
            raise InputError(
                f"{file}, line {number}: the number of sentences is odd. Each pair needs its "
                "ungrammatical sentence, and then its grammatical one."
            )
        yield Pair(file.stem, good, bad, f"{file}, the pair at line {number}")


_READERS = {".jsonl": _read_blimp, ".txt": _read_zorro}
