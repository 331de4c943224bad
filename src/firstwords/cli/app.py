"""The application: its commands, in the order of the help."""

from typing import Annotated

from typer import Exit, Option, Typer

from firstwords.core.version import __version__

from . import corpus, finetuning, scoring, sharing, studies, training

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


@app.callback()
def firstwords(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """From a folder of text to a trained, evaluated, Hugging Face-ready small language model."""


app.command()(training.demo)
app.command()(corpus.prepare)
app.command()(training.train)
app.command()(scoring.score)
app.command("eval")(scoring.evaluate)
app.command()(finetuning.finetune)
app.command()(finetuning.predict)
app.command()(studies.study)
app.command()(studies.compare)
app.command()(studies.report)
app.command()(sharing.submit)
app.command()(sharing.push)
app.command()(training.recipes)
app.command()(studies.studies)
app.add_typer(sharing.data, name="data")
