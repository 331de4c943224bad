"""The options that `prepare` and `train` share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from firstwords.core.errors import InputError, suggestion
from firstwords.core.locations import StrPath, absolute, as_list, locate
from firstwords.text.corpus.settings import SplittingSettings
from firstwords.text.corpus.sources import summary_in


class CorpusOptions(TypedDict, total=False):
    """The options that `prepare` documents. Each is also a key of a recipe's `corpus` section."""

    encoding: str | None
    language: str | None
    column: str | None
    clean: str | Sequence[str] | None
    bare_speech: bool
    speakers: str | Sequence[str] | None
    min_age: float | str | None
    max_age: float | str | None
    by_age: bool
    exclude: StrPath | Sequence[StrPath] | None
    count: str | None
    drop_duplicates: str | None
    mix: str | Sequence[float] | None
    max_words: int | str | None
    remove: str | None
    remove_if: str | Callable[[str], object] | None
    add: str | None
    add_if: str | Callable[[str], object] | None
    add_from: StrPath | None
    control: bool
    rewrite: str | Callable[[str], str] | None
    shards: int | None
    shard: int | None
    reading_version: int | None


def corpus_values(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that were given, as values for `CorpusSettings`."""
    known = CorpusOptions.__annotations__
    if unknown := sorted(options.keys() - known):
        raise InputError(f"There is no option {unknown[0]}. {suggestion(unknown[0], known)}")
    given = {key: v for key, v in options.items() if v is not None and v is not False}
    if "add_from" in given:
        given["add_from"] = str(given["add_from"])
    if names := as_list(given.pop("exclude", None) or ()):
        given["exclude"] = list(map(absolute, names))
    return given


def prepared_options(corpus: Sequence[StrPath]) -> dict[str, Any]:
    """Return the options that a corpus hands on, if the whole of it was prepared alike.

    Those are a language other than English, and that rewritten sentences are not split again.
    """
    folders = (locate(entry, "corpora") for entry in corpus)
    summaries = [folder and summary_in(folder) for folder in folders]
    languages = {summary.settings.language if summary else "" for summary in summaries}
    options: dict[str, Any] = {}
    if len(languages) == 1 and languages.isdisjoint({"", SplittingSettings.language}):
        options["language"] = languages.pop()
    if summaries and all(summary and summary.settings.rewrite for summary in summaries):
        options["split_sentences"] = False
    return options
