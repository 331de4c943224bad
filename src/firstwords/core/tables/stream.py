"""Streams the rows of tables that are too large for memory."""

from collections.abc import Collection, Iterator
from pathlib import Path

from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix

from .read import delimited_records, json_records
from .table import Record

STREAMED_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
PARQUET_ROWS = 1024


def stream_records(path: Path, expected: Collection[str], encoding: str) -> Iterator[Record]:
    """Yield a table's rows. The `expected` column names identify the header, as in `read_table`."""
    if format_suffix(path) == ".parquet":
        return _parquet_records(path)
    if format_suffix(path) in (".jsonl", ".ndjson"):
        return json_records(path, encoding)
    return delimited_records(path, expected, encoding)


def _parquet_records(path: Path) -> Iterator[Record]:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise InputError(
            f"Reading {path} needs pyarrow: pip install 'firstwords[parquet]'."
        ) from None
    try:
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            rows = (row for batch in file.iter_batches(PARQUET_ROWS) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield Record(f"{path}, row {number}", row)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{path} is no whole Parquet file ({error}). Fetch it again.") from None
