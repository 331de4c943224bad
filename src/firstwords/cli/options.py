"""Arguments and options that several commands share."""

import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from firstwords.core.errors import InputError, Stopped
from firstwords.core.torchrun import is_main_process

Model = Annotated[str, Argument(metavar="MODEL", help="A run, a Hugging Face folder or a Hub id.")]
Method = Annotated[
    str | None,
    Option(
        metavar="M",
        help="causal, pll, pll-word-l2r, mntp, enc-dec or holistic. Default: the model's own.",
    ),
]
Limit = Annotated[int | None, Option(metavar="N", help="Take the first N items of each subset.")]
Device = Annotated[
    str | None, Option(metavar="cpu|cuda|mps", help="The default is the fastest one present.")
]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="Of the text files, if not UTF-8: cp1252, utf-16, ...")
]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, as in train.lr=3e-4."),
]
Trust = Annotated[bool, Option("--trust-remote-code", help="Run code that comes with the model.")]
TableOut = Annotated[
    Path | None, Option(metavar="FILE", help="Write a .csv, .tsv, .xlsx or .jsonl file.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]


def show(result: Any, document: Any, as_json: bool) -> None:
    if is_main_process():
        print(json.dumps(document, indent=2, default=str) if as_json else result)


def show_rows(
    rows: Sequence[Mapping[str, Any]], out: Path | None, as_json: bool, rounded: str
) -> None:
    """In a file, as JSON, or else as tab-separated text in which one column is `rounded`."""
    from firstwords.core.console import say
    from firstwords.core.files import table_rows
    from firstwords.core.tables.write import as_cells, write_table

    if out:
        write_table(out, rows)
        say(f"Wrote {len(rows):,} rows to {out}.")
    if as_json:
        show(None, rows, as_json)
    elif not out:
        short = [
            {k: round(v, 4) if k == rounded and isinstance(v, float) else v for k, v in row.items()}
            for row in rows
        ]
        print(table_rows(as_cells(short), "\t"), end="")


@contextmanager
def stoppable() -> Iterator[None]:
    """Typer would answer any interrupt with a bare exit; this one has something to say."""
    try:
        yield
    except Stopped as stop:
        if is_main_process():
            print(stop, file=sys.stderr)
        raise Exit(stop.exit_code) from None


def parse_changes(assignments: list[str]) -> dict[str, Any]:
    """`KEY=VALUE` pairs, with each value read as in a recipe's file."""
    import yaml

    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in --set train.lr=3e-4.")
        try:
            # YAML would read the ratio 3:1 as a number in base 60.
            is_ratio = re.fullmatch(r"[\d.]+(:[\d.]+)+", value)
            changes[key.strip()] = value if is_ratio else yaml.safe_load(value)
        except (yaml.YAMLError, ValueError):
            changes[key.strip()] = value
    return changes
