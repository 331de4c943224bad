"""`firstwords.study`: checks every stage, runs those that are missing, and reports."""

import signal
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from firstwords.api.pages import command_line
from firstwords.api.spec import Cost, Spec
from firstwords.core.console import say
from firstwords.core.display import rough_duration
from firstwords.core.errors import InputError, Stopped
from firstwords.core.files import visible_entries, write_bytes, write_json
from firstwords.core.locations import StrPath
from firstwords.core.runs import locked
from firstwords.core.settings import PositiveCount, build, dump, validate
from firstwords.core.version import __version__
from firstwords.reports.files import write_report
from firstwords.reports.study_page import study_page
from firstwords.results.comparison import StudyResult
from firstwords.results.study_folder import FORMAT_VERSION, StudyFolder
from firstwords.results.study_table import StudyTable
from firstwords.training.device import choose_device
from firstwords.training.signals import deferred_signals

from .design import DEFAULT_SCALE, Design, Published, read_design, study_path
from .grid import Grid, build_grid
from .launchers import Launcher, Processes
from .planner import Planner, estimated_seconds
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

    A later call on the same folder runs only the stages that are missing or have changed.

    Args:
        design: A study's YAML file, or the name of a published experiment, such as `unmasking`.
        out: The study's folder.
        set: Changes to the study or its recipe, such as `{"seeds": 5, "train.lr": 3e-4}`.
        scale: One of the study's scales, such as `laptop`. Default: `paper`.
        jobs: How many stages run at once on this machine.
        slurm: Submit each stage as a Slurm job instead.
        dry_run: Only list the stages, with estimates of their time and disk.
        device: `cpu`, `cuda` or `mps`. Default: the fastest one present.

    Returns:
        The stages, each condition's scores, the differences, and the path of the report.

    Example:
        >>> result = firstwords.study("mine.yaml", "studies/mine", set={"seeds": 1}, dry_run=True)
        >>> [run["verb"] for run in result.runs]
        ['train', 'evaluate', 'train', 'evaluate']
    """
    jobs, folder = validate(PositiveCount, jobs, "--jobs"), StudyFolder(Path(out).expanduser())
    parsed = read_design(design, scale, set or {})
    command = command_line("study", [design], {"scale": scale, "set": set, "out": out})
    name, scale = study_path(design).stem, (scale or DEFAULT_SCALE).lower()
    about = {"name": name, "scale": scale, "command": command}
    spec = StudySpec(folder, parsed, build_grid(parsed), about, jobs, slurm, dry_run, device)
    return spec.check_and_run()


@dataclass(frozen=True)
class StudySpec(Spec[StudyResult]):
    """A call of `study`. `about` has the entries of `study.json` that describe the call."""

    out: StudyFolder
    design: Design
    grid: Grid
    about: Mapping[str, str]
    jobs: int
    slurm: bool
    dry_run: bool
    device: str | None

    def check(self) -> None:
        if self.slurm and self.jobs > 1:
            raise InputError("Give --jobs or --slurm, and not both.")
        if self.slurm and not self.dry_run:
            require_slurm()
        _require_study_or_empty(self.out)
        errors = {run["error"]: run["name"] for run in reversed(self.plan) if run["error"]}
        _warn_of_identical_conditions(self.grid)
        if errors and not self.dry_run:
            listed = [f"{name}: {error}" for error, name in reversed(errors.items())]
            raise InputError("\n".join(listed[:10]))

    def run(self) -> StudyResult:
        out, device = self.out, self.device
        if self.dry_run:
            return StudyResult(folder=out.folder, runs=self.plan)
        with locked(out.folder, "report"):
            _write_record(out, self.design, self.grid, self.about)
            for key in self.grid.stages:
                out.use_fingerprint(key, self.planner.fingerprint(key))
            if self.slurm:
                launcher: Launcher = Slurm(out, self.design.slurm, device)
            else:
                launcher = Processes(out, self.jobs, device)
            with closing(launcher), deferred_signals(at_once=True) as received:
                try:
                    _run(out, self.grid, launcher)
                except KeyboardInterrupt:
                    message = "Stopped. Run the same command to go on."
                    raise Stopped(message, max(received, default=signal.SIGINT)) from None
            table = StudyTable(StudyFolder(out.folder))
            return StudyResult(
                folder=out.folder,
                runs=table.study.runs(),
                scores=table.scores,
                comparison=table.comparison,
                report=write_report(out.folder, *study_page(table)),
            )

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.out)

    @cached_property
    def plan(self) -> list[dict[str, Any]]:
        """For each stage: its status, any error that its verb's check finds, and its cost."""
        device, runs = choose_device(None if self.slurm else self.device), []
        for key, stage in self.grid.stages.items():
            cost, status, message = Cost(), self.out.status(key), ""
            try:
                if self.planner.can_plan(stage):
                    spec = self.planner.add(key, stage)
                    spec.check()
                    cost = spec.cost() if self.dry_run else cost
                    if self.out.state(key).get("fingerprint"):
                        status = self.out.status(key, self.planner.fingerprint(key))
            except InputError as error:
                message = _with_source_of_data(str(error), self.design)
            seconds, size = estimated_seconds(cost, device), cost.bytes and round(cost.bytes)
            facts = {"id": key, "name": stage.name, "verb": stage.verb, "status": status}
            runs.append({**facts, "seconds": seconds, "bytes": size, "error": message})
        return runs


def _with_source_of_data(message: str, design: Design) -> str:
    """Add where to get the data set that an error names, if the study's `data` says."""
    for name, source in design.data.items():
        if f" {name} " in message and source not in message:
            return f"{message} {name}: {source}"
    return message


def _require_study_or_empty(study: StudyFolder) -> None:
    is_occupied = study.folder.is_file() or visible_entries(study.folder)
    if not (study.exists() and study.record) and is_occupied:
        raise InputError(f"{study.folder} holds other files. Give --out a new or empty folder.")


def _warn_of_identical_conditions(grid: Grid) -> None:
    firsts: dict[str, str] = {}
    for condition in grid.conditions:
        first = firsts.setdefault(repr(condition.stages), condition.name)
        if first != condition.name:
            say(f"Warning: {condition.name} has the same runs as {first}.")
            return


def _write_record(study: StudyFolder, design: Design, grid: Grid, about: Mapping[str, str]) -> None:
    """Write `study.json`, and the design with its overrides applied as `design.yaml`."""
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
    """Start each stage once those that it needs have finished. What failed before is retried."""
    ended = {key: "finished" for key in grid.stages if study.status(key) == "finished"}
    waiting = {key: stage for key, stage in grid.stages.items() if key not in ended}
    say(f"Of the study's {len(grid.stages):,} stages, {len(waiting):,} are to run.")
    for key in waiting:
        study.set_state(key, "waiting")

    def report_end(key: str) -> None:
        if study.status(key) == "waiting":
            study.set_state(key, "failed", error="Its process was killed, perhaps out of memory.")
        state = study.state(key)
        ended[key] = state["status"]
        label = f"[{len(ended)}/{len(grid.stages)}] {grid.stages[key].name} {ended[key]}"
        if "error" in state:
            say(f"{label}: {state['error']}")
        else:
            say(f"{label} in {rough_duration(state['seconds'])}")

    while len(ended) < len(grid.stages):
        for key, stage in list(waiting.items()):
            states = {need: ended.get(need) for need in stage.needs}
            if failed := [need for need, state in states.items() if state == "failed"]:
                study.set_state(key, "failed", error=f"It needs {grid.stages[failed[0]].name}.")
                del waiting[key]
                report_end(key)
            elif all(states.values()) and launcher.has_room:
                say(f"Starting {stage.name}. Its log is {study.log(key)}")
                launcher.start(key, waiting.pop(key))
        if len(ended) + len(waiting) < len(grid.stages):
            report_end(launcher.wait())
