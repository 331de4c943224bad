"""The commands that prepare text and pre-train models."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import firstwords
from firstwords.core.display import text_table

from .options import (
    DEVICE,
    LIMIT,
    REWRITE,
    TRUST_REMOTE_CODE,
    Flag,
    Json,
    Overrides,
    parse_overrides,
    show,
    switch,
    with_flags,
)

Corpus = Annotated[list[str], Argument(metavar="CORPUS...", help="Files, folders, globs or names.")]

CORPUS_FLAGS = {
    "encoding": Flag("NAME", "The text files' encoding, such as cp1252. Default: utf-8."),
    "language": Flag("CODE", "The language, as in ISO 639. Default: en."),
    "column": Flag("NAME", "The column that holds the text, if the corpus is a table."),
    "clean": Flag("[FILE=]RULES,...", "Cleaning: auto, none, light, full, or a BabyLM source."),
    "bare_speech": switch("Put no quotation marks around the lines of BabyLM's spoken sources."),
    "speakers": Flag("adults|all|CODES", "CHAT speakers to keep, as in MOT,FAT. Default: adults."),
    "min_age": Flag("AGE", "The child's minimum age, in months or as in '2;6'."),
    "max_age": Flag("AGE", "The child's maximum age, in months or as in '2;6'."),
    "by_age": switch("Sort transcripts by the child's age."),
    "exclude": Flag("SUITE|FILE", "Take its sentences out of the text. Repeatable.", list[str]),
    "count": Flag("words|characters|bytes", "The unit of --mix, --max-words and --words."),
    "drop_duplicates": Flag("lines|documents", "Deduplicate, keeping the first occurrence."),
    "mix": Flag("A:B", "Mix the sources in this ratio, as in 3:1."),
    "max_words": Flag("N", "Cut the corpus to this many words, by whole documents, as in 10M."),
    "remove": Flag("PATTERN", "Remove the sentences that match this regular expression."),
    "remove_if": Flag("MODULE:FUNCTION", "Remove the sentences for which this function is true."),
    "add": Flag("PATTERN", "Add the sentences of --add-from that match this regular expression."),
    "add_if": Flag("MODULE:FUNCTION", "Add the sentences for which this function is true."),
    "add_from": Flag("CORPUS", "The corpus from which --add and --add-if take sentences."),
    "control": switch("Control condition: remove or add as many words of random other sentences."),
    "rewrite": REWRITE,
    "shards": Flag("N", "Split the corpus into N disjoint shards."),
    "shard": Flag("K", "Use only the K-th shard."),
    "reading_version": Flag("N", "Read and clean by an earlier version of the rules.", int),
}


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The run's folder.")] = Path("runs/demo"),
    as_json: Json = False,
) -> None:
    """Train and test a tiny default model on a synthetic language, offline."""
    from firstwords.api.demo import demo

    result = demo(out)
    untrained = [task.to_dict() for task in result.untrained.results]
    show(result, {**result.trained.to_dict(), "untrained": untrained, "synthetic": True}, as_json)


@with_flags(
    against=Flag("SUITE", "Check the text for overlap with this test suite.", list[str], ()),
    seed=Flag("N", "The seed for all random choices.", int, 0),
    **CORPUS_FLAGS,
)
def prepare(
    corpus: Corpus,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the cleaned text.")],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Read, clean and describe a corpus."""
    summary = firstwords.prepare(corpus, out, **options)
    show(summary, summary.to_dict(), as_json)


@with_flags(
    recipe=Flag("NAME|FILE", "The model and hyperparameters: see `recipes`. Default: laptop."),
    size=Flag("NAME", "One of the recipe's sizes, such as laptop."),
    seed=Flag("N", "The seed for initialization, data order and masking.", int),
    steps=Flag("N", "Train for N optimizer steps."),
    words=Flag("N", "Train until N words have been seen, as in 30M."),
    epochs=Flag("N", "Train for N epochs.", float),
    minutes=Flag("N", "Train for N minutes on this machine.", float),
    init=Flag("MODEL", "Continue pre-training from this model."),
    extend_vocabulary=Flag("N", "Add N pieces, learned from the corpus, to that model."),
    tokenizer=Flag("PATH|ID", "Use this tokenizer instead of training one."),
    teachers=Flag("MODEL", "Distil from this model. Repeatable.", list[str], (), "--teacher"),
    eval=Flag("SUITE", "Evaluate on this suite after training. Repeatable.", list[str], ()),
    limit=LIMIT,
    eval_every=Flag("N", "Also evaluate every N words seen, as in 500k."),
    milestones=Flag("log|N,N", "Export intermediate models after these numbers of words seen."),
    track=Flag("NAME", "Keep to a BabyLM track: strict-small, strict, multilingual or loose."),
    device=DEVICE,
    threads=Flag("N", "Train on N CPU cores. Default: all that are available.", int),
    trust_remote_code=TRUST_REMOTE_CODE,
    **CORPUS_FLAGS,
)
def train(
    corpus: Corpus,
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder. Run again to resume.")],
    overrides: Overrides = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train a tokenizer, then pre-train, export and evaluate a model."""
    settings = parse_overrides(overrides)
    result = firstwords.train(corpus, out, set=settings, **options)
    show(result, result.to_dict(), as_json)


def recipes(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The recipe to print.")] = None,
    as_json: Json = False,
) -> None:
    """List the recipes, or print one to copy and edit."""
    from firstwords.pretraining.recipe import describe_recipes, read_recipe, recipe_path

    if name:
        values = read_recipe(name)
        show(recipe_path(name).read_text("utf-8").rstrip("\n"), values, as_json)
        return
    listed = describe_recipes()
    rows = [["recipe", " parameters", "what it is"]]
    for recipe in listed:
        rows.append([recipe["name"], f"{recipe['parameters']:>11,}", recipe["description"]])
        rows += [[f"  --size {size}", f"{n:>11,}", ""] for size, n in recipe["sizes"].items()]
    show(text_table(rows), listed, as_json)
