"""The command that prepares text, and the options that `train` shares with it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from .options import Json, show

Command = TypeVar("Command", bound=Callable[..., None])
Corpus = Annotated[list[str], Argument(metavar="CORPUS...", help="Files, folders, globs or names.")]

# Each option's placeholder, which a switch lacks, and its help.
_OPTIONS = {
    "encoding": ("NAME", "Of the text files, if not UTF-8: cp1252, utf-16, ..."),
    "language": ("CODE", "For splitting sentences. Default: en."),
    "column": ("NAME", "A table's text column, where that is not plain."),
    "clean": ("[FILE=]RULES,...", "auto, none, light, full, or a BabyLM source such as cbt."),
    "speakers": ("adults|all|CODES", "Of CHAT transcripts, as in MOT,FAT. Default: adults."),
    "min_age": ("AGE", "Of the child, in months, or as in '2;6'."),
    "max_age": ("AGE", "The same."),
    "by_age": (None, "Put transcripts in the order of the child's age."),
    "drop_duplicates": ("lines|documents", "Keep only the first of equal ones."),
    "mix": ("A:B", "Mix the sources in this ratio of words: 3:1."),
    "max_words": ("N", "Cut the corpus to this size, by whole documents: 10M."),
    "remove": ("PATTERN", "Remove the sentences that match this regular expression."),
    "remove_if": ("MODULE:FUNCTION", "Or those for which your function is true."),
    "add": ("PATTERN", "Add the sentences of --add-from that match."),
    "add_if": ("MODULE:FUNCTION", "Or those for which your function is true."),
    "add_from": ("CORPUS", "The text to add from."),
    "control": (None, "Instead, remove or add as many words of other sentences, at random."),
    "shards": ("N", "Cut the corpus into this many disjoint parts."),
    "shard": ("K", "Take only this one of them."),
}


def with_corpus_options(command: Command) -> Command:
    """Typer finds a command's options in its signature. These arrive in its `**options`."""
    signature = inspect.signature(command)
    parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
    for name, (metavar, about) in _OPTIONS.items():
        option = Option(f"--{name.replace('_', '-')}", metavar=metavar, help=about)
        hint = Annotated[str | None, option] if metavar else Annotated[bool, option]
        command.__annotations__[name] = hint
        default, kind = None if metavar else False, inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, kind, default=default, annotation=hint))
    vars(command)["__signature__"] = signature.replace(parameters=parameters)
    return command


@with_corpus_options
def prepare(
    corpus: Corpus,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the cleaned text.")],
    against: Annotated[
        list[str] | None, Option(metavar="SUITE", help="Look for this suite's items in the text.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="For what is chosen at random.")] = 0,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Read, clean and describe a corpus."""
    from firstwords.api.prepare import prepare

    summary = prepare(corpus, out, against=against or [], seed=seed, **options)
    show(summary, summary.to_dict(), as_json)
