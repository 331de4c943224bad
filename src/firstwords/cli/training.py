"""The commands that make models."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .corpus import Corpus, with_corpus_options
from .options import Changes, Device, Json, Limit, parse_changes, show, stoppable


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The run's folder.")] = Path("runs/demo"),
    as_json: Json = False,
) -> None:
    """Train and test a tiny model on a generated language, offline."""
    from firstwords.api.demo import demo

    with stoppable():
        result = demo(out)
    untrained = [task.to_dict() for task in result.untrained.results]
    show(result, {**result.trained.to_dict(), "untrained": untrained, "synthetic": True}, as_json)


@with_corpus_options
def train(
    corpus: Corpus,
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder. Repeat to resume.")],
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE", help="See `firstwords recipes`. Default: laptop.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="NAME", help="One of the recipe's sizes, such as laptop.")
    ] = None,
    changes: Changes = None,
    seed: Annotated[int | None, Option(metavar="N", help="For weights, order and masks.")] = None,
    steps: Annotated[str | None, Option(metavar="N", help="Budget in updates.")] = None,
    words: Annotated[str | None, Option(metavar="N", help="Budget in words seen: 30M.")] = None,
    epochs: Annotated[float | None, Option(metavar="N", help="Budget in passes.")] = None,
    minutes: Annotated[
        float | None, Option(metavar="N", help="Budget in minutes of training on this machine.")
    ] = None,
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
    eval_every: Annotated[
        str | None, Option(metavar="N", help="Also score them every N words seen: 500k.")
    ] = None,
    milestones: Annotated[
        str | None, Option(metavar="log|N,N", help="Export the model at these words seen.")
    ] = None,
    track: Annotated[
        str | None, Option(metavar="NAME", help="BabyLM's strict-small, strict or loose.")
    ] = None,
    device: Device = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Fit a tokenizer, pre-train a model, export it and score it."""
    settings = parse_changes(changes or [])
    from firstwords.api.train import train

    with stoppable():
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
            minutes=minutes,
            init=init,
            tokenizer=tokenizer,
            teachers=teachers or [],
            eval=suites or [],
            limit=limit,
            eval_every=eval_every,
            milestones=milestones,
            track=track,
            device=device,
            **options,
        )
    show(result, result.to_dict(), as_json)


def recipes(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Print this one.")] = None,
    as_json: Json = False,
) -> None:
    """List the recipes, or print one to copy and edit."""
    from firstwords.core.display import text_table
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
