"""Updates reports and plots after a verb has run, and formats the command that a page shows."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from firstwords.core.files import write_bytes
from firstwords.core.torchrun import is_main_process
from firstwords.reports.failure import warning_on_failure
from firstwords.results.types import TaskResult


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


def refresh_study_page(folder: Path) -> None:
    """Do as `refresh_page`, for a study."""
    with warning_on_failure(folder):
        from .report import report

        if os.access(folder, os.W_OK):
            report(folder)


def draw_regions(folder: Path, results: Sequence[TaskResult]) -> None:
    """Save the plot of each test that has regions, from its last result and under that name."""
    with warning_on_failure(folder):
        for result in {result.task: result for result in results}.values():
            if not any(part["level"] == "region" for part in result.breakdown):
                continue
            from firstwords.reports.experiments import region_figure
            from firstwords.results.result_files import result_name

            if figure := region_figure("", result.task, [result.breakdown]):
                write_bytes(folder / f"{result_name(vars(result))}.svg", figure.svg)


def draw_trajectory(file: Path, results: Sequence[TaskResult]) -> None:
    """Save the plot of one test's results over the checkpoints, if runs have several."""
    with warning_on_failure(file.parent):
        from firstwords.reports.experiments import trajectory_figure
        from firstwords.results.trajectories import trajectories_by_condition

        conditions = trajectories_by_condition(results)
        if any(seed.points[1:] for seeds in conditions.values() for seed in seeds):
            write_bytes(file, trajectory_figure("", conditions).svg)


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
