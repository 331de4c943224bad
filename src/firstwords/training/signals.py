"""Lets a step finish, and a checkpoint be saved, before a signal ends the process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals(at_once: bool = False) -> Iterator[list[int]]:
    """Yield a list that receives the first Ctrl-C or SIGTERM. A further Ctrl-C acts at once.

    A further SIGTERM does not, since Slurm sends several for one stop. With `at_once`, the first
    signal raises KeyboardInterrupt too.
    """
    received: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    previous = {number: signal.getsignal(number) for number in numbers}

    def restore(number: signal.Signals) -> None:
        handler = previous[number]
        signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def note(number: int, _frame: object) -> None:
        if not received:
            received.append(number)
            restore(signal.SIGINT)
            if at_once:
                raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, note)
    try:
        yield received
    finally:
        for number in numbers:
            restore(number)
