"""The command line. Commands import PyTorch only when they run, so that `--help` is quick."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Exit, Option, Typer

from firstwords.core.errors import FirstwordsError, Stopped
from firstwords.core.torchrun import is_main_process
from firstwords.core.version import __version__

from . import finetuning, scoring, sharing, studies, training

# `--help` lists the commands in this order.
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": training.demo,
    "prepare": training.prepare,
    "train": training.train,
    "score": scoring.score,
    "eval": scoring.evaluate,
    "finetune": finetuning.finetune,
    "predict": finetuning.predict,
    "study": studies.study,
    "compare": studies.compare,
    "report": studies.report,
    "submit": sharing.submit,
    "push": sharing.push,
    "recipes": training.recipes,
    "studies": studies.studies,
}


def _show_version(requested: bool) -> None:
    if requested:
        print(f"firstwords {__version__}")
        raise Exit


def _global_options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """From a folder of text to a trained, evaluated, Hugging Face-ready small language model."""


@contextmanager
def _report_stop() -> Iterator[None]:
    """Print the message of `Stopped`, which Typer would take for a plain Ctrl-C and drop."""
    try:
        yield
    except Stopped as stop:
        if is_main_process():
            print(stop, file=sys.stderr)
        raise Exit(stop.exit_code) from None


app = Typer(
    callback=_global_options,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name, command in COMMANDS.items():
    app.command(name)(_report_stop()(command))
app.add_typer(sharing.data, name="data")


def main() -> None:
    """Run the command line, and report expected errors without a traceback."""
    try:
        app()
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. Python must not flush to it at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (FirstwordsError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, FirstwordsError) else 1)
