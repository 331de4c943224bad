"""`firstwords.study`: checks every stage, runs those that are missing, and reports."""

import signal
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from firstwords.api.pages import command_line
from firstwords.api.spec import Cost, Spec, Workspace
from firstwords.core.console import say
from firstwords.core.display import rough_duration
from firstwords.core.downloads.fetch import no_downloads
from firstwords.core.errors import InputError, Stopped
from firstwords.core.files import read_yaml, visible_entries, write_bytes, write_json
from firstwords.core.locations import StrPath
from firstwords.core.runs import locked
from firstwords.core.settings import PositiveCount, build, dump, validate
from firstwords.core.user_code import import_stored_code, is_stored
from firstwords.core.version import __version__
from firstwords.reports.files import write_report
from firstwords.reports.study_page import study_page
from firstwords.results.comparison import StudyResult
from firstwords.results.study_folder import FORMAT_VERSION, StudyFolder
from firstwords.results.study_table import StudyTable
from firstwords.training.device import choose_device
from firstwords.training.signals import deferred_signals

from .defaults import Defaults, recipe_values, settle_defaults, uneven_choices
from .design import DEFAULT_SCALE, PACKAGED_FOLDER, Design, Published, read_design, study_path
from .first_release import contradicts_its_record
from .grid import Grid, build_grid
from .identity import Versions
from .launchers import Launcher, Processes
from .planner import Planner, estimated_seconds
from .slurm import LIST_OPTIONS, Slurm, job_options, require_slurm
from .stage import Stage
from .unused import idle_parts, require_effect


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
    trust_remote_code: bool = False,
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
        device: `cpu`, `cuda` or `mps`. Default: `cuda` if present, or else `cpu`.
        trust_remote_code: Allow code that came with a model that a stage uses, or with a design
            that lies in a study's folder.

    Returns:
        The stages, each condition's scores, the differences, and the path of the report.

    Examples:
        >>> result = firstwords.study("mine.yaml", "studies/mine", set={"seeds": 1}, dry_run=True)
        >>> [run["verb"] for run in result.runs]
        ['train', 'evaluate', 'train', 'evaluate']
    """
    jobs, folder = validate(PositiveCount, jobs, "--jobs"), StudyFolder(Path(out).expanduser())
    parsed = read_design(design, scale, set or {})
    flags = {"scale": scale, "set": set, "out": out, "trust_remote_code": trust_remote_code}
    command = command_line("study", [design], flags)
    name, scale = study_path(design).stem, (scale or DEFAULT_SCALE).lower()
    about = {"name": name, "scale": scale, "command": command}
    _require_study_or_empty(folder)
    file, workspace = study_path(design), Workspace()
    with no_downloads(dry_run):
        grid = build_grid(parsed, workspace, Versions.of(folder))
    require_effect(parsed, grid, set or {})
    if is_stored(file):
        _import_received_code(file, parsed, grid, trust_remote_code)
    # A packaged study's spare values are there for overrides to refer to.
    offered = [f"${name}" for name in parsed.values] if file.parent == PACKAGED_FOLDER else []
    for warning in idle_parts(parsed, grid, [read_yaml(file), offered]):
        say(f"Warning: {warning}")
    # A cluster's login node may lack the device that its jobs will have.
    here = choose_device(None if slurm else device)
    with no_downloads(dry_run):
        defaults = settle_defaults(Planner(folder, workspace), grid.stages, trust_remote_code, here)
        grid, planner = replace(grid, stages=defaults.stages), Planner(folder, workspace)
        how = jobs, slurm, dry_run, device
        return StudySpec(folder, parsed, grid, defaults, planner, about, *how).check_and_run()


@dataclass(frozen=True)
class StudySpec(Spec[StudyResult]):
    """A call of `study`.

    Attributes:
        about: The entries of `study.json` that describe the call.
        outdated: The first release's stages whose inputs have changed. `plan` finds them.
    """

    out: StudyFolder
    design: Design
    grid: Grid
    defaults: Defaults
    planner: Planner
    about: Mapping[str, str]
    jobs: int
    slurm: bool
    dry_run: bool
    device: str | None
    outdated: set[str] = field(default_factory=set)

    def check(self) -> None:
        if self.slurm and self.jobs > 1:
            raise InputError("Give --jobs or --slurm, and not both.")
        if self.slurm and not self.dry_run:
            require_slurm()
        job_options(self.design.slurm)
        errors = {run["error"]: run["name"] for run in reversed(self.plan) if run["error"]}
        for size in self.defaults.sizes_in_use():
            say(f"The study's model size is {size}. To choose another, give --set size=NAME.")
        if errors and not self.dry_run:
            listed = [f"{name}: {error}" for error, name in reversed(errors.items())]
            raise InputError("\n".join(listed[:10]))

    def run(self) -> StudyResult:
        out, device = self.out, self.device
        if self.dry_run:
            return StudyResult(folder=out.folder, runs=self.plan)
        with locked(out.folder, "report"):
            for key in self.grid.stages:
                if key in self.outdated:
                    out.set_aside(key)
                out.use_fingerprint(key, self.planner.fingerprint(key))
            _write_record(out, self.design, self.grid, self.defaults, self.about)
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
            for warning in uneven_choices(self.defaults, self.planner.specs):
                say(f"Warning: {warning}")
            table = StudyTable(StudyFolder(out.folder))
            return StudyResult(
                folder=out.folder,
                runs=table.study.runs(),
                scores=table.scores,
                comparison=table.comparison,
                effects=table.effects,
                report=write_report(out.folder, *study_page(table)),
            )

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
                    status = self._status(key, stage)
            except InputError as error:
                message = _with_source_of_data(str(error), self.design)
            seconds, size = estimated_seconds(cost, device), cost.bytes and round(cost.bytes)
            facts = {"id": key, "name": stage.name, "verb": stage.verb, "status": status}
            runs.append({**facts, "seconds": seconds, "bytes": size, "error": message})
        return runs

    def _status(self, key: str, stage: Stage) -> str:
        """Return the status that a planned stage has, given what its inputs are now."""
        state = self.out.state(key)
        if "fingerprint" in state:
            status = self.out.status(key, self.planner.fingerprint(key))
        else:
            status = state["status"]
            can_check = all(self.out.status(each) == "finished" for each in (key, *stage.needs))
            if self.outdated.intersection(stage.needs) or (
                can_check and contradicts_its_record(self.planner.specs[key])
            ):
                self.outdated.add(key)
                return "waiting"
        is_behind = status == "finished" and not self.out.is_up_to_date(key, stage.needs)
        return "waiting" if is_behind else status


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


def _import_received_code(file: Path, design: Design, grid: Grid, trusted: bool) -> None:
    """Hold a design from a study's folder, which may be someone else's, to the rule for runs."""
    stages = grid.stages.values()
    runs_commands = job_options(design.slurm).keys() & {*LIST_OPTIONS}
    trusts_models = any(stage.arguments.get("trust_remote_code") for stage in stages)
    if (runs_commands or trusts_models) and not trusted:
        what = "shell commands under slurm" if runs_commands else "a stage with trust_remote_code"
        raise InputError(f"{file} has {what}. Read it. If you trust it, give --trust-remote-code.")
    for stage in stages:
        import_stored_code({**stage.arguments, "recipe": recipe_values(stage)}, file, trusted)


def _stored(stage: Stage) -> dict[str, Any]:
    """Return a stage for `study.json`. Trust is given to one call, and is never stored."""
    defaults = {key: value for key, value in stage.defaults.items() if key != "trust_remote_code"}
    return {**vars(stage), "defaults": defaults}


def _write_record(
    study: StudyFolder, design: Design, grid: Grid, defaults: Defaults, about: Mapping[str, str]
) -> None:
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
        "stages": {key: _stored(stage) for key, stage in grid.stages.items()},
        "reading_version": defaults.versions.reading,
        "recipe_version": defaults.versions.recipe,
        "sizes": defaults.sizes,
        "own_sizes": defaults.own_sizes,
        "published": design.published and dump(build(Published, design.published)),
    }
    write_json(study.file, record)
    text = yaml.safe_dump(dump(design), sort_keys=False, allow_unicode=True)
    write_bytes(study.folder / "design.yaml", text.encode())


def _run(study: StudyFolder, grid: Grid, launcher: Launcher) -> None:
    """Start each stage once those that it needs have finished. What failed before is retried.

    A finished stage that needs one which is redone runs again only if that gives another result.
    """
    done = {key for key, stage in grid.stages.items() if study.is_up_to_date(key, stage.needs)}
    say(f"Of the study's {len(grid.stages):,} stages, {len(grid.stages) - len(done):,} are to run.")
    for key in grid.stages:
        if study.status(key) == "failed":
            study.set_state(key, "waiting")
    waiting, ended = dict(grid.stages), dict[str, str]()

    def report_end(key: str) -> None:
        state = study.state(key)
        if state["status"] == "waiting":
            study.set_state(key, "failed", error="Its output was deleted as it finished.")
            state = study.state(key)
        ended[key] = state["status"]
        label = f"[{len(done | {*ended})}/{len(grid.stages)}] {grid.stages[key].name} {ended[key]}"
        if "error" in state:
            say(f"{label}: {state['error']}")
        else:
            say(f"{label} in {rough_duration(state['seconds'])}")

    while len(ended) < len(grid.stages):
        for key, stage in list(waiting.items()):
            states = {need: ended.get(need) for need in stage.needs}
            if not all(states.values()):
                continue
            if key in done and study.is_up_to_date(key, stage.needs):
                ended[key] = "finished"
                del waiting[key]
                continue
            done.discard(key)
            if failed := [need for need, state in states.items() if state == "failed"]:
                study.reopen(key, stage.needs)
                study.set_state(key, "failed", error=f"It needs {grid.stages[failed[0]].name}.")
                del waiting[key]
                report_end(key)
            elif launcher.has_room:
                study.reopen(key, stage.needs)
                say(f"Starting {stage.name}. Its log is {study.log(key)}")
                launcher.start(key, waiting.pop(key))
        if len(ended) + len(waiting) < len(grid.stages):
            report_end(launcher.wait())
