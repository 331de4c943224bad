"""The commands that score texts and evaluate models."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import firstwords
from firstwords.core.errors import InputError, suggestion
from firstwords.core.tables.write import check_writable
from firstwords.results.types import Evaluation, TaskResult, summary_text

from .options import (
    LIMIT,
    LOADING_FLAGS,
    METHOD,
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
)

SUMMARY_LEVELS = ("task", "phenomenon", "subset")
SCORING_FLAGS = {
    "method": METHOD,
    "reduction": Flag("sum|mean", "How to combine the tokens' log-probabilities. Default: sum."),
    "temperature": Flag("T", "Divide the logits by T.", float, 1.0),
    "word_boundary": switch("Count a space towards the word before it (causal models)."),
    "start_token": Flag(None, "Condition on the start token (causal models).", bool, True),
}


@with_flags(
    by=Flag("sentence|word|token", "What each output row describes.", str, "sentence"),
    column=Flag("NAME", "The column to score. Default: text or sentence."),
    prefix_column=Flag("NAME", "The column with each text's preceding context. Default: prefix."),
    prefix=Flag("TEXT", "A context that precedes every text."),
    unit=Flag("nats|bits", "The unit of the scores.", str, "nats"),
    **SCORING_FLAGS,
    **LOADING_FLAGS,
)
def score(
    model: Model,
    file: InputFile = None,
    out: TableOut = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Compute log-probabilities of sentences, or surprisals of words."""
    if out:
        check_writable(out, file)
    scores = firstwords.score(model, None if str(file) == "-" else file, **options)
    rounded = "logprob" if options["by"] == "sentence" else "surprisal"
    show_rows([each.to_dict() for each in scores], out, as_json, rounded)


@with_flags(
    limit=LIMIT,
    out=Flag("DIR", "The folder for the results. Default: RUN/results.", Path),
    **SCORING_FLAGS,
    sweep=switch("Also report the best temperature, tuned on the test items."),
    good=Flag("COL", "The column of correct texts, in a table of pairs. Default: good."),
    bad=Flag("COL[,COL...]", "The columns of wrong texts. Default: bad, bad2, ...", list[str]),
    measure=Flag("NAME", "The column of reading times. Default: rt."),
    spillover=Flag("N", "How many preceding words also predict a reading time.", int, 2),
    contexts=Flag("FILE", "The sentences in which to score words for age of acquisition.", Path),
    **LOADING_FLAGS,
)
def evaluate(
    model: Model,
    suites: Annotated[
        list[str], Argument(metavar="SUITE...", help="Files, folders or names: zorro, blimp.")
    ],
    by: Annotated[
        str, Option(metavar="|".join(SUMMARY_LEVELS), help="What each printed row describes.")
    ] = "task",
    overrides: Overrides = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Evaluate a model on minimal pairs, reading times or labelled files."""
    if by not in SUMMARY_LEVELS:
        raise InputError(f"--by is {by}. {suggestion(by, SUMMARY_LEVELS)}")
    from firstwords.core.console import say
    from firstwords.evaluation.run import UnsavedResultsError

    def show_results(results: list[TaskResult]) -> None:
        show(summary_text(results, by), Evaluation(results=results).to_dict(), as_json)

    try:
        results = firstwords.evaluate(
            model, suites, set=parse_overrides(overrides), **options
        ).results
    except UnsavedResultsError as unsaved:
        show_results(unsaved.results)
        raise
    show_results(results)
    if by != "task" and not any(r.phenomena if by == "phenomenon" else r.subsets for r in results):
        say(f"Note: --by {by} adds no rows, as these results have no such parts.")
