"""Failures that users are told about in one message, without a traceback."""

import difflib
from collections.abc import Iterable


class FirstwordsError(Exception):
    """The work could not be finished. The message says why, and what to do."""

    exit_code = 1


class InputError(FirstwordsError, ValueError):
    """A file, a setting or an argument is wrong."""

    exit_code = 2


class Stopped(KeyboardInterrupt):
    """A signal ended training, after a checkpoint was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or all of them when none is near."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(wrong.lower(), known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."
