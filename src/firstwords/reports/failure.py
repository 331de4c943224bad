"""The guard that keeps a report from failing a run. It imports nothing that draws."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError


@contextmanager
def warning_on_failure(folder: Path) -> Iterator[None]:
    """Turn any failure of a report into one warning, as the scores are yet to be shown."""
    try:
        yield
    except Exception as error:
        is_explained = isinstance(error, FirstwordsError | OSError)
        reason = str(error) if is_explained else f"{type(error).__name__}: {error}"
        say(f"Warning: the report of {folder} was not updated. {reason}")
