"""The errors that the command line reports as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class FirstwordsError(Exception):
    """The base class of firstwords' errors. The message says what failed and what to do.

    Attributes:
        exit_code: The command line's exit status for this error, which is 1.
    """

    exit_code = 1


class InputError(FirstwordsError, ValueError):
    """A file, a setting or an argument is invalid. This is also a `ValueError`.

    Attributes:
        exit_code: The command line's exit status for this error, which is 2.
    """

    exit_code = 2


class Stopped(KeyboardInterrupt):
    """A signal, such as Ctrl-C, interrupted training, and a checkpoint was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def shortened(text: str, characters: int = 200) -> str:
    """Cut a user's value to a length that a message can quote."""
    return text if len(text) <= characters else f"{text[:characters]}..."


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest choice, or lists all if none is close."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(wrong.lower(), known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."
