"""The commands that score texts and test models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from firstwords.core.errors import InputError, suggestion

from .options import (
    Changes,
    Device,
    Encoding,
    Json,
    Limit,
    Method,
    Model,
    TableOut,
    Trust,
    parse_changes,
    show,
    show_rows,
)

Reduction = Annotated[
    str | None, Option(metavar="sum|mean", help="Over a text's tokens. Default: sum.")
]
Temperature = Annotated[float, Option(metavar="T", help="Divides the logits.")]
WordBoundary = Annotated[
    bool, Option("--word-boundary", help="Count a space for the word before it (causal).")
]
StartToken = Annotated[bool, Option(help="Condition on the start token (causal).")]


def score(
    model: Model,
    file: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]",
            help="A .csv, .tsv, .xlsx or .jsonl table, or a text a line. Default: standard input.",
        ),
    ] = None,
    by: Annotated[
        str, Option(metavar="sentence|word|token", help="One row for each.")
    ] = "sentence",
    column: Annotated[
        str | None, Option(metavar="NAME", help="The one to score. Default: text or sentence.")
    ] = None,
    prefix_column: Annotated[
        str | None, Option(metavar="NAME", help="The one with each context. Default: prefix.")
    ] = None,
    prefix: Annotated[str | None, Option(metavar="TEXT", help="One context for all.")] = None,
    unit: Annotated[str, Option(metavar="nats|bits", help="Of the scores.")] = "nats",
    out: TableOut = None,
    method: Method = None,
    reduction: Reduction = None,
    temperature: Temperature = 1.0,
    word_boundary: WordBoundary = False,
    start_token: StartToken = True,
    device: Device = None,
    encoding: Encoding = None,
    trust_remote_code: Trust = False,
    as_json: Json = False,
) -> None:
    """Give log-probabilities of sentences, or surprisals of words."""
    from firstwords.core.tables.write import check_writable

    if out:
        check_writable(out, file)
    from firstwords.api.score import score

    scores = score(  # type: ignore[call-overload, misc]  # `by` is checked inside
        model,
        None if str(file) == "-" else file,
        by=by,
        method=method,
        reduction=reduction,
        unit=unit,
        temperature=temperature,
        word_boundary=word_boundary,
        start_token=start_token,
        prefix=prefix,
        column=column,
        prefix_column=prefix_column,
        device=device,
        encoding=encoding or "utf-8",
        trust_remote_code=trust_remote_code,
    )
    rounded = "logprob" if by == "sentence" else "surprisal"
    show_rows([each.to_dict() for each in scores], out, as_json, rounded)


def evaluate(
    model: Model,
    suites: Annotated[
        list[str], Argument(metavar="SUITE...", help="Files, folders or names: zorro, blimp.")
    ],
    by: Annotated[
        str, Option(metavar="task|phenomenon|subset", help="Print a row for each.")
    ] = "task",
    limit: Limit = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save results here. Default: RUN/results.")
    ] = None,
    method: Method = None,
    reduction: Reduction = None,
    temperature: Temperature = 1.0,
    sweep: Annotated[
        bool, Option("--sweep", help="Also give the best temperature, tuned on the test items.")
    ] = False,
    word_boundary: WordBoundary = False,
    start_token: StartToken = True,
    measure: Annotated[
        str | None, Option(metavar="NAME", help="The column of reading times. Default: rt.")
    ] = None,
    spillover: Annotated[
        int, Option(metavar="N", help="Earlier words that predict a reading time.")
    ] = 2,
    contexts: Annotated[
        Path | None, Option(metavar="FILE", help="Sentences for age of acquisition.")
    ] = None,
    changes: Changes = None,
    device: Device = None,
    encoding: Encoding = None,
    trust_remote_code: Trust = False,
    as_json: Json = False,
) -> None:
    """Test a model on minimal pairs, reading times or, once fine-tuned, labelled files."""
    if by not in (levels := ("task", "phenomenon", "subset")):
        raise InputError(f"--by is {by}. {suggestion(by, levels)}")
    from firstwords.api.evaluate import evaluate
    from firstwords.results.types import summary_text

    result = evaluate(
        model,
        suites,
        method=method,
        reduction=reduction,
        temperature=temperature,
        sweep=sweep,
        word_boundary=word_boundary,
        start_token=start_token,
        limit=limit,
        measure=measure,
        spillover=spillover,
        contexts=contexts,
        set=parse_changes(changes or []),
        out=out,
        device=device,
        encoding=encoding or "utf-8",
        trust_remote_code=trust_remote_code,
    )
    show(summary_text(result.results, by), result.to_dict(), as_json)
