"""The options that `prepare` and `train` share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from ..errors import InputError, suggestion
from ..locations import StrPath


class CorpusOptions(TypedDict, total=False):
    """Each is a flag of both commands, and a key of a recipe's `corpus` section."""

    encoding: str | None
    language: str | None
    column: str | None
    clean: str | Sequence[str] | None
    speakers: str | Sequence[str] | None
    min_age: float | str | None
    max_age: float | str | None
    by_age: bool
    drop_duplicates: str | None
    mix: str | Sequence[float] | None
    max_words: int | str | None
    remove: str | None
    remove_if: str | Callable[[str], object] | None
    add: str | None
    add_if: str | Callable[[str], object] | None
    add_from: StrPath | None
    control: bool
    shards: int | None
    shard: int | None


def corpus_values(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that were given."""
    known = CorpusOptions.__annotations__
    for name in options.keys() - known:
        raise InputError(f"There is no option {name}. {suggestion(name, known)}")
    given = {
        name: value for name, value in options.items() if value is not None and value is not False
    }
    return given | ({"add_from": str(given["add_from"])} if "add_from" in given else {})
