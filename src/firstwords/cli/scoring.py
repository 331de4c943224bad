"""The commands that run a language model on texts and on tests."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import firstwords
from firstwords.core.errors import InputError, suggestion
from firstwords.core.files import read_lines
from firstwords.core.tables.write import check_writable
from firstwords.results.result_table import flat_row
from firstwords.results.summary import summary_cells, summary_text
from firstwords.results.types import Evaluation

from .options import (
    LIMIT,
    LOADING_FLAGS,
    METHOD,
    REWRITE,
    Flag,
    InputFile,
    Json,
    Model,
    Overrides,
    TableOut,
    parse_overrides,
    show,
    show_rows,
    switch,
    with_flags,
    write_rows,
)

SUMMARY_LEVELS = ("task", "phenomenon", "subset", "region")
SCORING_FLAGS = {
    "method": METHOD,
    "reduction": Flag("sum|mean|slor", "How to combine the tokens' scores. Default: sum."),
    "unigrams": Flag("CORPUS", "The corpus of SLOR's frequencies. Default: the model's own."),
    "temperature": Flag("T", "Divide the logits by T.", float, 1.0),
    "word_boundary": switch("Count a space towards the word before it (causal models)."),
    "start_token": Flag(None, "Condition on the start token (causal models).", bool, True),
    "regions": Flag("COL,COL...", "The columns that are regions. Default: those after the labels."),
    "rewrite": REWRITE,
    "seed": Flag("N", "The seed of --rewrite shuffle.", int, 0),
    "milestones": switch("Use each of a run's milestones, and its final model."),
}
COLUMN = Flag("NAME", "The column of texts. Default: text or sentence.")
PREFIX_COLUMN = Flag("NAME", "The column with each text's preceding context. Default: prefix.")
Models = Annotated[
    str, Argument(metavar="MODEL", help="A run, a study, a Hugging Face folder or a Hub id.")
]


@with_flags(
    by=Flag("sentence|region|word|token", "What each output row describes.", str, "sentence"),
    column=COLUMN,
    prefix_column=PREFIX_COLUMN,
    prefix=Flag("TEXT", "A context that precedes every text."),
    unit=Flag("nats|bits", "The unit of the scores.", str, "nats"),
    measures=Flag("entropy,rank", "Also describe the prediction at each token.", list[str]),
    top=Flag("K", "Also list the K most probable tokens there.", int),
    **SCORING_FLAGS,
    **LOADING_FLAGS,
)
def score(
    model: Models,
    file: InputFile = None,
    out: TableOut = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Compute log-probabilities of sentences, or surprisals of regions and words."""
    if out:
        check_writable(out, file)
    scores = firstwords.score(model, None if str(file) == "-" else file, **options)
    if out:
        write_rows(out, lambda: map(flat_row, scores), len(scores))
    if as_json:
        show(None, [each.to_dict() for each in scores], as_json)
    elif not out:
        top = (f"top{n}_probability" for n in range(1, (options["top"] or 0) + 1))
        rounded = ["logprob"] if options["by"] == "sentence" else ["surprisal", "entropy", *top]
        show_rows(list(map(flat_row, scores)), None, False, *rounded)


@with_flags(
    by=Flag("sentence|word", "What gets a vector.", str, "sentence"),
    layers=Flag(
        "N[,N...]|all", "The layers, from 0 for the embeddings. Default: the last.", str, "last"
    ),
    column=COLUMN,
    prefix_column=PREFIX_COLUMN,
    **LOADING_FLAGS,
)
def embed(
    model: Model,
    out: Annotated[Path, Option(metavar="FILE", help="A .npy or .safetensors file to write.")],
    file: InputFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Compute vectors of sentences or words, by layer."""
    rows = firstwords.embed(model, None if str(file) == "-" else file, out=out, **options)
    table, shape = out.with_suffix(".csv"), rows.vectors.shape
    written = {"vectors": str(out), "table": str(table), "shape": shape, "layers": rows.layers}
    size = " x ".join(f"{number:,}" for number in shape)
    show(f"Wrote {size} numbers to {out}, and their rows to {table}.", written, as_json)


@with_flags(
    max_words=Flag("N", "Add at most N words to each prompt.", int, 20),
    temperature=Flag("T", "Divide the logits by T. 0 takes the most probable token.", float, 1.0),
    seed=Flag("N", "The seed of the draws.", int, 0),
    samples=Flag("N", "Continue each prompt N times.", int, 1),
    column=COLUMN,
    **LOADING_FLAGS,
)
def generate(
    model: Model,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="The prompts. Default: any that are piped in, or none."),
    ] = None,
    out: TableOut = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Continue prompts with a causal model, or let it write freely."""
    if out:
        check_writable(out, file)
    prompts: Path | list[str] = file or [""]
    if str(file) == "-" or not (file or sys.stdin.isatty()):
        lines = [line for _, line in read_lines(None, options.pop("encoding")) if line.strip()]
        prompts = lines or [""]
    rows = firstwords.generate(model, prompts, **options)
    if out or as_json:
        show_rows(rows, out, as_json)
    else:
        print("\n".join(" ".join(row["text"].split()) for row in rows))


@with_flags(
    limit=LIMIT,
    out=Flag("DIR", "The folder for the results. Default: RUN/results.", Path),
    **SCORING_FLAGS,
    sweep=switch("Also report the best temperature, tuned on the test items."),
    good=Flag("COL", "The column of correct texts, in a table of pairs. Default: good."),
    bad=Flag("COL[,COL...]", "The columns of wrong texts. Default: bad, bad2, ...", list[str]),
    metric=Flag("accuracy|margin", "How a choice between texts is scored. Default: accuracy."),
    contrast=Flag("NAME=FORMULA", "An effect over regions and conditions. Repeatable.", list[str]),
    perplexity=Flag("FILE", "Measure bits per byte on this text. Repeatable.", list[str], ()),
    measure=Flag("NAME", "The column of reading times. Default: rt."),
    spillover=Flag("N", "How many preceding words also predict a reading time.", int, 2),
    contexts=Flag("FILE", "The sentences in which to score words for age of acquisition.", Path),
    **LOADING_FLAGS,
)
def evaluate(
    model: Models,
    suites: Annotated[
        list[str] | None,
        Argument(metavar="SUITE...", help="Files, folders or names: zorro, blimp."),
    ] = None,
    by: Annotated[
        str, Option(metavar="|".join(SUMMARY_LEVELS), help="What each printed row describes.")
    ] = "task",
    overrides: Overrides = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Evaluate a model on minimal pairs, regions, reading times or labelled files."""
    if by not in SUMMARY_LEVELS:
        raise InputError(f"--by is {by}. {suggestion(by, SUMMARY_LEVELS)}")
    from firstwords.core.console import say
    from firstwords.evaluation.run import UnsavedResultsError

    def show_results(evaluation: Evaluation) -> None:
        text = evaluation if by == "task" else summary_text(evaluation.results, by)
        show(text, evaluation.to_dict(), as_json)

    try:
        changes = parse_overrides(overrides)
        evaluation = firstwords.evaluate(model, suites or (), set=changes, **options)
    except UnsavedResultsError as unsaved:
        show_results(unsaved.evaluation)
        raise
    show_results(evaluation)
    if by != "task" and summary_cells(evaluation.results, by) == summary_cells(evaluation.results):
        say(f"Note: --by {by} adds no rows, as these results have no such parts.")
