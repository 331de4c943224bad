"""The launcher that runs stages as Slurm jobs, through submitit."""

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
MAX_QUEUED = 200
MAX_REQUEUES = 50
DEFAULT_OPTIONS = {"time": 24 * 60, "cpus_per_task": 2, "job_name": "firstwords"}
SUBMITIT_OPTIONS = ("time", "job_name", "cpus_per_task", "setup")


def require_slurm() -> None:
    if not find_spec("submitit"):
        raise InputError("--slurm needs submitit. Install it, with: pip install submitit")
    if not which("sbatch"):
        raise InputError("--slurm finds no sbatch. Run this on the cluster's login node.")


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

    def __call__(self) -> None:
        from .run_stage import run_stage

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
        self._executor = submitit.SlurmExecutor(study.folder / "logs" / "slurm", MAX_REQUEUES)
        given = {
            **DEFAULT_OPTIONS,
            **{key.replace("-", "_"): value for key, value in options.items()},
        }
        own = {key: given.pop(key) for key in SUBMITIT_OPTIONS if key in given}
        self._executor.update_parameters(**own, additional_parameters={"requeue": True, **given})
        self._jobs: dict[str, str] = {}

    @property
    def has_room(self) -> bool:
        return len(self._jobs) < MAX_QUEUED

    def start(self, key: str, stage: Stage) -> None:
        from submitit.core.utils import FailedJobError

        try:
            job = self._executor.submit(SlurmJob(self.study.folder, key, stage, self.device))
        except FailedJobError as error:
            raise FirstwordsError(
                f"Slurm refused the job: {error} Check the `slurm` section of the study's file."
            ) from None
        self._jobs[key] = job.job_id

    def wait(self) -> str:
        """Poll `squeue` until a job has gone. submitit's own polling needs Slurm's accounting."""
        while True:
            queue = subprocess.run(["squeue", "--me", "-h", "-o%i"], capture_output=True, text=True)
            for key, job_id in self._jobs.items():
                if not queue.returncode and job_id not in queue.stdout.split():
                    del self._jobs[key]
                    return key
            time.sleep(POLL_SECONDS)

    def close(self) -> None:
        if self._jobs:
            subprocess.run(["scancel", *self._jobs.values()], check=False)
