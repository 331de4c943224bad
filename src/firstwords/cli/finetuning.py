"""The commands for downstream tasks."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import (
    Changes,
    Device,
    Encoding,
    Json,
    Limit,
    Model,
    TableOut,
    Trust,
    parse_changes,
    show,
    show_rows,
    stoppable,
)


def finetune(
    model: Model,
    task: Annotated[
        str,
        Option(
            metavar="KIND|NAME",
            help="qa, srl, classify, tag; or qamr, qasrl, propbank_ewt, pos, rte, glue, msgs, ...",
        ),
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder. Repeat to resume.")],
    train: Annotated[Path | None, Option(metavar="FILE", help="The items to learn from.")] = None,
    dev: Annotated[
        Path | None,
        Option(metavar="FILE", help="To choose the epoch. Default: a tenth of --train."),
    ] = None,
    test: Annotated[Path | None, Option(metavar="FILE", help="The items to report on.")] = None,
    data: Annotated[Path | None, Option(metavar="DIR", help="A named task's folder.")] = None,
    epochs: Annotated[float | None, Option(metavar="N", help="Passes over the items.")] = None,
    adapt_epochs: Annotated[
        float | None, Option(metavar="N", help="First pre-train on the training text, N times.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="For the head and the order.")] = None,
    seeds: Annotated[int, Option(metavar="N", help="Run N seeds; give their mean and spread.")] = 1,
    changes: Changes = None,
    limit: Limit = None,
    device: Device = None,
    encoding: Encoding = None,
    trust_remote_code: Trust = False,
    as_json: Json = False,
) -> None:
    """Fine-tune a model for answers, semantic roles, classes or tags, and test it."""
    settings = parse_changes(changes or [])

    from firstwords.api.finetune import finetune

    with stoppable():
        result = finetune(
            model,
            task,
            out,
            train=train,
            dev=dev,
            test=test,
            data=data,
            epochs=epochs,
            adapt_epochs=adapt_epochs,
            seed=seed,
            seeds=seeds,
            set=settings,
            limit=limit,
            device=device,
            encoding=encoding or "utf-8",
            trust_remote_code=trust_remote_code,
        )
    show(result, result.to_dict(), as_json)


def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="A fine-tuned run, folder or Hub id.")],
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="A table, or a text a line. Default: standard input."),
    ] = None,
    out: TableOut = None,
    changes: Changes = None,
    device: Device = None,
    encoding: Encoding = None,
    trust_remote_code: Trust = False,
    as_json: Json = False,
) -> None:
    """Label new text with a fine-tuned model."""
    from firstwords.core.tables.write import check_writable

    settings = parse_changes(changes or [])
    if out:
        check_writable(out, file)

    from firstwords.api.predict import predict

    predictions = predict(
        model,
        None if str(file) == "-" else file,
        set=settings,
        device=device,
        encoding=encoding or "utf-8",
        trust_remote_code=trust_remote_code,
    )
    show_rows(predictions, out, as_json, rounded="probability")
