"""Messages and progress bars. They go to standard error, and only from rank 0."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from .clock import RunningClock
from .torchrun import is_main_process

LOG_LINE_SECONDS = 30


class Advance(Protocol):
    """The callback that `progress` yields. It takes the total done so far, not an increment."""

    def __call__(self, done: int, note: str, new_total: int | None = None, /) -> None: ...


def say(message: str) -> None:
    """Print a message verbatim. Rich's markup is off, as messages quote users' text and paths."""
    # A file's name may hold bytes that are not text, which a notebook or a strict stream refuses.
    console = _console()
    message = message.encode(console.encoding, "backslashreplace").decode(console.encoding)
    console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


@cache
def say_once(message: str) -> None:
    """Print a message unless this process has printed it, as when a file is read for each seed."""
    say(message)


def _console() -> Console:
    return Console(stderr=True, quiet=not is_main_process())


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Yield `advance(done, note)`, which draws a bar on a terminal and prints lines in a log."""
    console = _console()
    if not (console.is_terminal or console.is_jupyter):
        with RunningClock() as clock:
            yield _log_lines(label, total, done, clock)
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        TimeRemainingColumn(),
        TextColumn("left"),
    )
    with Progress(*columns, console=console, refresh_per_second=2, transient=True) as bar:
        task = bar.add_task(label, total=total, completed=done, note="")

        def advance(now_done: int, note: str, new_total: int | None = None) -> None:
            bar.update(task, completed=now_done, note=note, total=new_total)

        yield advance


def _log_lines(label: str, total: int, done_before: int, clock: RunningClock) -> Advance:
    """Return an `advance` that prints the progress and time left every `LOG_LINE_SECONDS`."""
    started = last_line = clock.now()
    latest = (done_before, started)

    def advance(now_done: int, note: str, new_total: int | None = None) -> None:
        nonlocal last_line, latest, total
        total = new_total or total
        # Work may arrive in bursts, and only the call before a pause shows the true pace.
        done, then = latest
        now = clock.now()
        latest = (now_done, now)
        if now - last_line >= LOG_LINE_SECONDS and done > done_before:
            last_line = now
            needed = (then - started) * (total - done_before) / (done - done_before)
            left = timedelta(seconds=max(round(started + needed - now), 0))
            say("  ".join(filter(None, [label, f"{done:,}/{total:,}", note, f"{left} left"])))

    return advance
