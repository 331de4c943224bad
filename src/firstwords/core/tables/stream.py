"""Streams the rows of tables that are too large for memory."""

from collections.abc import Collection, Iterator
from pathlib import Path

from firstwords.core.files import format_suffix

from .read import RECORD_SUFFIXES, delimited_records, keyed_records
from .table import Record

STREAMED_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")


def stream_records(
    path: Path, expected: Collection[str], encoding: str, *, reading_version: int = 2
) -> Iterator[Record]:
    """Yield a table's rows, as `read_table` finds them. Only a .json file is read whole.

    With `reading_version` 1 the header is the row with the most `expected` names, even if it holds
    data. Runs that were started with that rule need it to resume.
    """
    if format_suffix(path) in RECORD_SUFFIXES:
        # Only one column of a corpus is used, and its reader checks that one's characters.
        return keyed_records(path, encoding, refused=None)
    return delimited_records(path, expected, encoding, reading_version)
