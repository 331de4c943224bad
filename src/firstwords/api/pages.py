"""Keeps a run's page up to date."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from firstwords.core.torchrun import is_main_process


def refresh_page(folder: Path) -> None:
    # Matplotlib takes a moment to import, which should not delay the first step.
    from firstwords.reports.run_page import run_page, runs_in

    from .report import write_page

    if is_main_process() and runs_in(folder) and os.access(folder, os.W_OK):
        write_page(folder, run_page(folder)[0])


def command_line(verb: str, arguments: Sequence[object], flags: Mapping[str, Any]) -> str:
    """For a POSIX shell. A flag with a list is repeated, and `set` has a mapping."""
    words = ["firstwords", verb, *map(str, arguments)]
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(value, Mapping):
            value = [
                f"{k}={v if isinstance(v, str) else json.dumps(v, default=str)}"
                for k, v in value.items()
            ]
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            each = value if isinstance(value, list) else [value]
            words += [word for one in each for word in (flag, str(one))]
    return shlex.join(words)
