"""`firstwords.study`."""

import signal
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import yaml

from firstwords.api.pages import command_line
from firstwords.api.report import write_report
from firstwords.core.console import say
from firstwords.core.display import rough_duration
from firstwords.core.errors import InputError, Stopped
from firstwords.core.files import write_bytes, write_json
from firstwords.core.locations import StrPath
from firstwords.core.runs import locked
from firstwords.core.settings import PositiveCount, build, checked, dump
from firstwords.core.version import __version__
from firstwords.reports.study_page import study_page
from firstwords.results.comparison import StudyResult
from firstwords.results.study_folder import FORMAT_VERSION, StudyFolder
from firstwords.results.study_table import StudyTable
from firstwords.training.device import choose_device
from firstwords.training.signals import deferred_signals

from .design import OWN_SCALE, Design, Published, read_design, study_path
from .dry_run import Forecaster
from .grid import Grid, lay_out
from .launchers import Launcher, Processes
from .slurm import Slurm, require_slurm


def study(
    design: StrPath,
    out: StrPath,
    *,
    set: Mapping[str, Any] | None = None,
    scale: str | None = None,
    jobs: int = 1,
    slurm: bool = False,
    dry_run: bool = False,
    device: str | None = None,
) -> StudyResult:
    """Run every condition of a study at every seed, compare them, and write the report.

    The arguments are the flags of `firstwords study`. A later call runs only what is missing.
    """
    jobs, folder = checked(PositiveCount, jobs, "--jobs"), StudyFolder(Path(out).expanduser())
    if slurm and jobs > 1:
        raise InputError("Give --jobs or --slurm, and not both.")
    if slurm and not dry_run:
        require_slurm()
    _require_ours(folder)
    read = read_design(design, scale, set or {})
    grid = lay_out(read)
    runs = _forecast(grid, read, folder, None if slurm else device, dry_run)
    _warn_of_twins(grid)
    if dry_run:
        return StudyResult(folder=folder.folder, runs=runs)
    if errors := {run["error"]: run["name"] for run in reversed(runs) if run["error"]}:
        listed = [f"{name}: {error}" for error, name in reversed(errors.items())]
        raise InputError("\n".join(listed[:10]))

    with locked(folder.folder, "report"):
        flags = {"scale": scale, "set": set, "out": out}
        about = {"name": study_path(design).stem, "scale": (scale or OWN_SCALE).lower()}
        _store(folder, read, grid, {**about, "command": command_line("study", [design], flags)})
        launcher = Slurm(folder, read.slurm, device) if slurm else Processes(folder, jobs, device)
        with closing(launcher), deferred_signals(at_once=True) as received:
            try:
                _run(folder, grid, launcher)
            except KeyboardInterrupt:
                message = "Stopped. Run the same command to go on."
                raise Stopped(message, max(received, default=signal.SIGINT)) from None
        table = StudyTable(StudyFolder(folder.folder))
        return StudyResult(
            folder=folder.folder,
            runs=table.study.runs(),
            scores=table.scores,
            comparison=table.comparison,
            report=write_report(folder.folder, *study_page(table)),
        )


def _require_ours(study: StudyFolder) -> None:
    visible = (path for path in study.folder.glob("*") if not path.name.startswith("."))
    if not (study.exists() and study.record) and (study.folder.is_file() or any(visible)):
        raise InputError(f"{study.folder} holds other files. Give --out a new or empty folder.")


def _forecast(
    grid: Grid, design: Design, study: StudyFolder, device: str | None, is_timed: bool
) -> list[dict[str, Any]]:
    forecaster, runs = Forecaster(choose_device(device), design.data), []
    for key, stage in grid.stages.items():
        forecast = forecaster(key, stage)
        runs.append(
            {
                "id": key,
                "name": stage.name,
                "verb": stage.verb,
                "status": study.status(key),
                "seconds": forecaster.seconds(forecast) if is_timed else None,
                "bytes": forecast.bytes and round(forecast.bytes),
                "error": forecast.error,
            }
        )
    return runs


def _warn_of_twins(grid: Grid) -> None:
    firsts: dict[str, str] = {}
    for condition in grid.conditions:
        if (first := firsts.setdefault(repr(condition.stages), condition.name)) != condition.name:
            say(f"Warning: {condition.name} has the same runs as {first}.")
            return


def _store(study: StudyFolder, design: Design, grid: Grid, about: Mapping[str, str]) -> None:
    record = {
        "format_version": FORMAT_VERSION,
        "versions": {"firstwords": __version__},
        **about,
        "about": design.about,
        "seeds": design.seeds,
        "factors": {factor: list(levels) for factor, levels in design.factors.items()},
        "compare": list(design.factors) if design.compare is None else design.compare,
        "stage_names": list(design.stages),
        "conditions": [condition._asdict() for condition in grid.conditions],
        "stages": {key: vars(stage) for key, stage in grid.stages.items()},
        "published": design.published and dump(build(Published, design.published)),
    }
    write_json(study.file, record)
    text = yaml.safe_dump(dump(design), sort_keys=False, allow_unicode=True)
    write_bytes(study.folder / "design.yaml", text.encode())


def _run(study: StudyFolder, grid: Grid, launcher: Launcher) -> None:
    """What failed before is tried again."""
    ended = {key: "finished" for key in grid.stages if study.status(key) == "finished"}
    waiting = {key: stage for key, stage in grid.stages.items() if key not in ended}
    say(f"Of the study's {len(grid.stages):,} stages, {len(waiting):,} are to run.")
    for key in waiting:
        study.set_state(key, "waiting")

    def note(key: str) -> None:
        if study.status(key) == "waiting":
            study.set_state(key, "failed", error="Its process was killed, perhaps out of memory.")
        state = study.state(key)
        ended[key] = state["status"]
        how = (
            f": {state['error']}" if "error" in state else f" in {rough_duration(state['seconds'])}"
        )
        say(f"[{len(ended)}/{len(grid.stages)}] {grid.stages[key].name} {ended[key]}{how}")

    while len(ended) < len(grid.stages):
        for key, stage in list(waiting.items()):
            states = {need: ended.get(need) for need in stage.needs}
            if failed := [need for need, state in states.items() if state == "failed"]:
                study.set_state(key, "failed", error=f"It needs {grid.stages[failed[0]].name}.")
                del waiting[key]
                note(key)
            elif all(states.values()) and launcher.has_room:
                say(f"Starting {stage.name}. Its log is {study.log(key)}")
                launcher.start(key, waiting.pop(key))
        if len(ended) + len(waiting) < len(grid.stages):
            note(launcher.wait())
