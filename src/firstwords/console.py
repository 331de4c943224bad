"""Messages and progress, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

LOG_LINE_SECONDS = 30

Advance = Callable[[int, str], None]


def say(message: str) -> None:
    # No markup: messages quote users' text and file names.
    Console(stderr=True).print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Yield `advance(done, note)`: a bar on a terminal, and an occasional line in a log."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        yield _log_lines(label, total, done)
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
        yield lambda now_done, note: bar.update(task, completed=now_done, note=note)


def _log_lines(label: str, total: int, done_before: int) -> Advance:
    started = last_line = time.monotonic()
    latest = (done_before, started)

    def advance(now_done: int, note: str) -> None:
        nonlocal last_line, latest
        # Work may arrive in bursts, and only the call before a pause shows the true pace.
        (done, then), now = latest, time.monotonic()
        latest = (now_done, now)
        if now - last_line >= LOG_LINE_SECONDS and done > done_before:
            last_line = now
            needed = (then - started) * (total - done_before) / (done - done_before)
            left = timedelta(seconds=max(round(started + needed - now), 0))
            say("  ".join(filter(None, [label, f"{done:,}/{total:,}", note, f"{left} left"])))

    return advance
