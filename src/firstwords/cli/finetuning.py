"""The commands that fine-tune a model and predict with it."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import firstwords
from firstwords.core.tables.write import check_writable

from .options import (
    LIMIT,
    LOADING_FLAGS,
    Flag,
    InputFile,
    Json,
    Model,
    Overrides,
    TableOut,
    parse_overrides,
    show,
    show_rows,
    with_flags,
)


@with_flags(
    train=Flag("FILE", "The training set.", Path),
    dev=Flag("FILE", "The dev set, which picks the best epoch. Default: a tenth of --train.", Path),
    test=Flag("FILE", "The test set.", Path),
    data=Flag("DIR", "The folder with a named task's files.", Path),
    head=Flag("tuned|published", "Our best head, or that of the papers. Default: see the manual."),
    epochs=Flag("N", "Fine-tune for N epochs.", float),
    adapt_epochs=Flag("N", "First continue pre-training on the task's text for N epochs.", float),
    seed=Flag("N", "The seed for the new head and the data order.", int),
    seeds=Flag("N", "Run N seeds, and report their mean and standard deviation.", int, 1),
    limit=LIMIT,
    **LOADING_FLAGS,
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
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder. Run again to resume.")],
    overrides: Overrides = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Fine-tune and test a model for QA, semantic roles, classes or tags."""
    from firstwords.finetuning.run_set import seed_count

    settings = parse_overrides(overrides)
    seed_count(options["seeds"])  # before the seconds that importing torch takes
    result = firstwords.finetune(model, task, out, set=settings, **options)
    show(result, result.to_dict(), as_json)


@with_flags(**LOADING_FLAGS)
def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="A fine-tuned run, folder or Hub id.")],
    file: InputFile = None,
    out: TableOut = None,
    overrides: Overrides = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Label new text with a fine-tuned model."""
    settings = parse_overrides(overrides)
    if out:
        check_writable(out, file)
    items = None if str(file) == "-" else file
    predictions = firstwords.predict(model, items, set=settings, **options)
    show_rows(predictions, out, as_json, "probability")
