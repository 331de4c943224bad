"""Arguments and options that several commands share."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from ..errors import InputError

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
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]


def show(result: Any, document: Any, as_json: bool) -> None:
    print(json.dumps(document, indent=2, default=str) if as_json else result)


def parse_changes(assignments: list[str]) -> dict[str, Any]:
    """`KEY=VALUE` pairs, with each value read as in a recipe's file."""
    import yaml

    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in --set train.lr=3e-4.")
        try:
            changes[key.strip()] = yaml.safe_load(value)
        except (yaml.YAMLError, ValueError):
            changes[key.strip()] = value
    return changes
