"""The launcher that runs stages as Slurm jobs, through submitit."""

import math
import re
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import redirect_stderr
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from typing import Any

from firstwords.core.errors import FirstwordsError, InputError
from firstwords.results.study_folder import StudyFolder

from .launchers import import_path, last_words
from .stage import Stage

POLL_SECONDS = 2
MAX_QUEUED = 200
MAX_REQUEUES = 50
DEFAULT_OPTIONS: dict[str, Any] = {"time": 24 * 60, "cpus_per_task": 2, "job_name": "firstwords"}
# These options are submitit's own, and each takes a list of strings.
LIST_OPTIONS = ("setup", "teardown", "srun_args")
SUBMITIT_OPTIONS = ("time", "job_name", "cpus_per_task", *LIST_OPTIONS)
_TIME = re.compile(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,4}){0,2})")


def require_slurm() -> None:
    if not find_spec("submitit"):
        raise InputError("--slurm needs submitit. Install it, with: pip install submitit")
    if not which("sbatch"):
        raise InputError("--slurm finds no sbatch. Run this on the cluster's login node.")


def job_options(written: Mapping[str, Any]) -> dict[str, Any]:
    """Validate a study's `slurm` section, and return it with the defaults, as submitit takes it."""
    options = dict(DEFAULT_OPTIONS)
    for key, value in written.items():
        name = key.lstrip("-").replace("-", "_")
        parts = value if isinstance(value, list) else [value]
        if value is None or value is False:
            continue
        if not all(isinstance(part, str | int | float) for part in parts):
            raise InputError(f"slurm.{key} is {value!r}. Give it a word, a number or a list.")
        if name == "time":
            value = _minutes(value)
        elif name == "srun_args" and isinstance(value, str):
            value = value.split()
        elif name in LIST_OPTIONS:
            value = list(map(str, parts))
        elif isinstance(value, list):
            value = ",".join(map(str, parts))
        options[name] = value
    return options


def _minutes(limit: Any) -> int:
    """Convert any of Slurm's time limits to minutes, with which submitit calculates. 0 is none."""
    text = str(limit).strip()
    if text.lower() in ("unlimited", "infinite"):
        return 0
    if not (match := _TIME.fullmatch(text)):
        raise InputError(
            f"slurm.time is {limit!r}. Give minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS."
        )
    days, clock = match[1], list(map(int, match[2].split(":")))
    units = (3600, 60, 1) if days or len(clock) == 3 else (60, 1)
    seconds = sum(count * unit for count, unit in zip(clock, units, strict=False))
    return 24 * 60 * int(days or 0) + math.ceil(seconds / 60)


@dataclass
class SlurmJob:
    """A stage as a job for submitit, which saves a checkpoint before it is requeued.

    Slurm requeues a job that it pre-empts. submitit requeues a job when SIGUSR2 warns that its time
    is running out.
    """

    folder: Path
    key: str
    stage: Stage
    device: str | None
    import_path: list[str]

    def __call__(self) -> None:
        from .run_stage import run_stage

        sys.path += [folder for folder in self.import_path if folder not in sys.path]
        requeue, timeouts = signal.getsignal(signal.SIGUSR2), []

        def save_first(*arguments: Any) -> None:
            timeouts.append(arguments)
            signal.raise_signal(signal.SIGTERM)

        signal.signal(signal.SIGUSR2, save_first)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with StudyFolder(self.folder).log(self.key).open("a", 1) as log, redirect_stderr(log):
                run_stage(self.folder, self.key, self.stage, self.device)
        except KeyboardInterrupt:
            if timeouts and callable(requeue):
                requeue(*timeouts[0])
            raise

    def checkpoint(self) -> Any:
        """Tell submitit what to run after a requeue: the same job, which resumes by itself."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)


class Slurm:
    """Submits each stage as a Slurm job. `options` are those of `sbatch`, with `-` or `_`."""

    def __init__(self, study: StudyFolder, options: Mapping[str, Any], device: str | None) -> None:
        import submitit

        self.study, self.device = study, device
        # Without -P, the user's files in the current folder would shadow Python's own modules.
        logs, python = study.folder / "logs" / "slurm", f"{shlex.quote(sys.executable)} -P"
        self._executor = submitit.SlurmExecutor(logs, MAX_REQUEUES, python=python)
        given = job_options(options)
        own = {key: given.pop(key) for key in SUBMITIT_OPTIONS if key in given}
        self._executor.update_parameters(**own, additional_parameters={"requeue": True, **given})
        self._jobs: dict[str, submitit.Job[None]] = {}

    @property
    def has_room(self) -> bool:
        return len(self._jobs) < MAX_QUEUED

    def start(self, key: str, stage: Stage) -> None:
        from submitit.core.utils import FailedJobError

        job = SlurmJob(self.study.folder, key, stage, self.device, import_path())
        try:
            self._jobs[key] = self._executor.submit(job)
        except FailedJobError as error:
            raise FirstwordsError(
                f"Slurm refused the job: {error} Check the `slurm` section of the study's file."
            ) from None

    def wait(self) -> str:
        """Poll `squeue` until a job has gone. submitit's own polling needs Slurm's accounting."""
        while True:
            queue = subprocess.run(["squeue", "--me", "-h", "-o%i"], capture_output=True, text=True)
            for key, job in self._jobs.items():
                if not queue.returncode and job.job_id not in queue.stdout.split():
                    del self._jobs[key]
                    if self.study.status(key) == "waiting":
                        error = f"Slurm's job {job.job_id} ended before the stage did."
                        error += last_words(job.paths.stderr)
                        self.study.set_state(key, "failed", error=error)
                    return key
            time.sleep(POLL_SECONDS)

    def close(self) -> None:
        if self._jobs:
            subprocess.run(["scancel", *(job.job_id for job in self._jobs.values())], check=False)
