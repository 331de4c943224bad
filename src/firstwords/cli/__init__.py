"""The command line. Commands import PyTorch only when they run, so that `--help` is quick."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, NoReturn

from typer import Exit, Option, Typer

from firstwords.core.errors import FirstwordsError, Stopped
from firstwords.core.files import NO_SPACE
from firstwords.core.torchrun import is_main_process
from firstwords.core.version import __version__

from . import finetuning, scoring, sharing, studies, training
from .options import StrictCommand

# `--help` lists the commands in this order.
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": training.demo,
    "prepare": training.prepare,
    "train": training.train,
    "score": scoring.score,
    "eval": scoring.evaluate,
    "embed": scoring.embed,
    "generate": scoring.generate,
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
    app.command(name, cls=StrictCommand)(_report_stop()(command))
app.add_typer(sharing.data, name="data")


def _allow_any_character() -> None:
    """Write UTF-8 to files and pipes, and escapes for what a terminal's encoding lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def _described(error: OSError) -> str:
    """Word the system's error as our own are worded, with the path and the fix."""
    if error.errno in NO_SPACE:
        path = error.filename or "the output"
        return f"Cannot write {path}: {error.strerror}. Free some space, or write elsewhere."
    if error.filename and error.strerror:
        return f"Cannot use {error.filename}: {error.strerror}. Check the path."
    return str(error)


def _discard_output() -> None:
    """Keep Python from flushing standard output again at exit, once that has failed."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: object, exit_code: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    try:
        print(end="", flush=True)
    except OSError:
        _discard_output()
    sys.exit(exit_code)


def main() -> None:
    """Run the command line, and report expected errors without a traceback."""
    _allow_any_character()
    try:
        try:
            app()
        except SystemExit:
            print(end="", flush=True)
            raise
    except BrokenPipeError:
        _discard_output()  # The reader, such as `head`, has closed the pipe.
    except FirstwordsError as error:
        _fail(error, error.exit_code)
    except OSError as error:
        _fail(_described(error), 1)
    except RuntimeError as error:
        # Before Python 3.13, `Path.resolve` reports a link to itself in this way.
        if not str(error).startswith("Symlink loop"):
            raise
        _fail(f"{error}: the link leads back to itself. Remove it, or point it at a file.", 2)
