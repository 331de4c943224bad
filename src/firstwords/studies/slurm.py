"""Stages as Slurm jobs, through submitit."""

import signal
import subprocess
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

from .stage import Stage

POLL_SECONDS = 2
MOST_QUEUED = 200
MOST_REQUEUES = 50
USUAL = {"time": 24 * 60, "cpus_per_task": 2, "job_name": "firstwords"}


def require_slurm() -> None:
    if not find_spec("submitit"):
        raise InputError("--slurm needs submitit. Install it, with: pip install submitit")
    if not which("sbatch"):
        raise InputError("--slurm finds no sbatch. Run this on the cluster's login node.")


@dataclass
class SlurmJob:
    """Slurm requeues a job that it pre-empts. submitit requeues one whose time is running out."""

    folder: Path
    key: str
    stage: Stage
    device: str | None

    def __call__(self) -> None:
        from .run_stage import run_stage

        requeue, warnings = signal.getsignal(signal.SIGUSR2), []

        def save_first(*arguments: Any) -> None:
            warnings.append(arguments)
            signal.raise_signal(signal.SIGTERM)

        signal.signal(signal.SIGUSR2, save_first)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with StudyFolder(self.folder).log(self.key).open("a", 1) as log, redirect_stderr(log):
                run_stage(self.folder, self.key, self.stage, self.device)
        except KeyboardInterrupt:
            if warnings and callable(requeue):
                requeue(*warnings[0])
            raise

    def checkpoint(self) -> Any:
        import submitit

        return submitit.helpers.DelayedSubmission(self)


class Slurm:
    """`options` are those of `sbatch`, with underscores."""

    def __init__(self, study: StudyFolder, options: Mapping[str, Any], device: str | None) -> None:
        import submitit

        self.study, self.device = study, device
        self._executor = submitit.SlurmExecutor(study.folder / "logs" / "slurm", MOST_REQUEUES)
        given = {**USUAL, **{key.replace("-", "_"): value for key, value in options.items()}}
        own = {
            key: given.pop(key)
            for key in ("time", "job_name", "cpus_per_task", "setup")
            if key in given
        }
        self._executor.update_parameters(**own, additional_parameters={"requeue": True, **given})
        self._jobs: dict[str, str] = {}

    @property
    def has_room(self) -> bool:
        return len(self._jobs) < MOST_QUEUED

    def start(self, key: str, stage: Stage) -> None:
        from submitit.core.utils import FailedJobError

        try:
            job = self._executor.submit(SlurmJob(self.study.folder, key, stage, self.device))
        except FailedJobError as error:
            raise FirstwordsError(
                f"Slurm refuses the job: {error} See the study's slurm."
            ) from None
        self._jobs[key] = job.job_id

    def wait(self) -> str:
        """It asks `squeue`, since submitit's own way needs Slurm's accounting."""
        while True:
            asked = subprocess.run(["squeue", "--me", "-h", "-o%i"], capture_output=True, text=True)
            for key, number in self._jobs.items():
                if not asked.returncode and number not in asked.stdout.split():
                    del self._jobs[key]
                    return key
            time.sleep(POLL_SECONDS)

    def close(self) -> None:
        if self._jobs:
            subprocess.run(["scancel", *self._jobs.values()], check=False)
