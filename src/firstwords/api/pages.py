"""Updates a run's `report.html`, and formats the command line that the page shows."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from firstwords.core.torchrun import is_main_process
from firstwords.reports.failure import warning_on_failure


def refresh_page(folder: Path) -> None:
    """Rewrite the `report.html` of a folder of runs, on rank 0 and if the folder is writable.

    A failure gives one warning, and never an error.
    """
    with warning_on_failure(folder):
        # Matplotlib takes a moment to import, which should not delay the first step.
        from firstwords.reports.files import write_page
        from firstwords.reports.run_page import run_page, runs_in

        if is_main_process() and runs_in(folder) and os.access(folder, os.W_OK):
            write_page(folder, run_page(folder)[0])


def command_line(verb: str, arguments: Sequence[object], flags: Mapping[str, Any]) -> str:
    """Format a call as a POSIX shell command. Lists repeat their flag; mappings give KEY=VALUE."""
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
