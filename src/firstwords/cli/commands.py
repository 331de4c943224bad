"""The commands: each reads its flags, calls one verb, and prints the result."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from ..errors import InputError, Stopped
from ..version import __version__
from .options import Device, Encoding, Json, Limit, Method, Model, parse_changes

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"firstwords {__version__}")
        raise Exit


def _show(result: Any, document: Any, as_json: bool) -> None:
    print(json.dumps(document, indent=2) if as_json else result)


@app.callback()
def firstwords(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """From a folder of text to a trained, evaluated, Hugging Face-ready small language model."""


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The run's folder.")] = Path("runs/demo"),
    as_json: Json = False,
) -> None:
    """Train and test a tiny model on a generated language, offline."""
    from ..pipeline.demo import demo

    with _stoppable():
        result = demo(out)
    untrained = [task.to_dict() for task in result.untrained.results]
    _show(result, {**result.trained.to_dict(), "untrained": untrained, "synthetic": True}, as_json)


@app.command()
def train(
    corpus: Annotated[
        list[str], Argument(metavar="CORPUS...", help="Text files, folders, globs or names.")
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder. Repeat to resume.")],
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE", help="See `firstwords recipes`. Default: laptop.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="NAME", help="One of the recipe's sizes, such as laptop.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting, as in train.lr=3e-4."),
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", help="For weights, order and masks.")] = None,
    steps: Annotated[str | None, Option(metavar="N", help="Budget in updates.")] = None,
    words: Annotated[str | None, Option(metavar="N", help="Budget in words seen: 30M.")] = None,
    epochs: Annotated[float | None, Option(metavar="N", help="Budget in passes.")] = None,
    init: Annotated[str | None, Option(metavar="MODEL", help="Go on from this model.")] = None,
    tokenizer: Annotated[
        str | None, Option(metavar="PATH|ID", help="Use this tokenizer; do not fit one.")
    ] = None,
    teachers: Annotated[
        list[str] | None, Option("--teacher", metavar="MODEL", help="Distil from this model.")
    ] = None,
    suites: Annotated[
        list[str] | None, Option("--eval", metavar="SUITE", help="Score on this at the end.")
    ] = None,
    limit: Limit = None,
    device: Device = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Fit a tokenizer, pre-train a model, export it and score it."""
    settings = parse_changes(changes or [])
    from ..pipeline.train import train

    with _stoppable():
        result = train(
            corpus,
            out,
            recipe=recipe,
            size=size,
            set=settings,
            seed=seed,
            steps=steps,
            words=words,
            epochs=epochs,
            init=init,
            tokenizer=tokenizer,
            teachers=teachers or [],
            eval=suites or [],
            limit=limit,
            device=device,
            encoding=encoding,
        )
    _show(result, result.to_dict(), as_json)


@app.command()
def score(
    model: Model,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="One text a line. Default: standard input.")
    ] = None,
    method: Method = None,
    by: Annotated[
        str, Option(metavar="sentence|word|token", help="One row for each.")
    ] = "sentence",
    device: Device = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Print log-probabilities of sentences, or surprisals of words, in nats."""
    from ..files import read_lines, table_rows
    from ..pipeline.evaluate import open_scorer
    from ..pipeline.score import score_texts

    scorer = open_scorer(model, method, device)
    path = None if str(file) == "-" else file
    name = path or "standard input"
    lines = {n: line for n, line in read_lines(path, encoding or "utf-8") if line.strip()}
    if not lines:
        raise InputError(f"There is no text in {name}. Give one sentence a line.")
    texts = [line.strip() for line in lines.values()]
    rows = [
        vars(row) for row in score_texts(scorer, texts, [f"{name}, line {n}" for n in lines], by)
    ]
    cells = [[round(v, 4) if isinstance(v, float) else v for v in row.values()] for row in rows]
    _show(table_rows([list(rows[0]), *cells], "\t").rstrip("\n"), rows, as_json)


@app.command("eval")
def evaluate(
    model: Model,
    suites: Annotated[
        list[str], Argument(metavar="SUITE...", help="Files, folders or names: zorro, blimp.")
    ],
    method: Method = None,
    limit: Limit = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Save results here. Default: RUN/results.")
    ] = None,
    device: Device = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Test a model on minimal pairs."""
    from ..pipeline.evaluate import evaluate

    result = evaluate(
        model,
        suites,
        method=method,
        limit=limit,
        out=out,
        device=device,
        encoding=encoding or "utf-8",
    )
    _show(result, result.to_dict(), as_json)


@app.command()
def recipes(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Print this one.")] = None,
    as_json: Json = False,
) -> None:
    """List the recipes, or print one to copy and edit."""
    from ..pipeline.recipes import describe_recipes
    from ..recipe import read_recipe, recipe_path
    from ..results import text_table

    if name:
        values = read_recipe(name)
        _show(recipe_path(name).read_text("utf-8").rstrip("\n"), values, as_json)
        return
    listed = describe_recipes()
    rows = [["recipe", " parameters", "what it is"]]
    for recipe in listed:
        rows.append([recipe["name"], f"{recipe['parameters']:>11,}", recipe["description"]])
        rows += [[f"  --size {size}", f"{n:>11,}", ""] for size, n in recipe["sizes"].items()]
    _show(text_table(rows), listed, as_json)


@contextmanager
def _stoppable() -> Iterator[None]:
    """Typer would answer any interrupt with a bare exit; this one has something to say."""
    try:
        yield
    except Stopped as stop:
        print(stop, file=sys.stderr)
        raise Exit(stop.exit_code) from None
