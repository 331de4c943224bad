"""The interface of whatever runs stages, and the launcher that runs them on this machine."""

import json
import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Protocol

import loky
import torch

from firstwords.results.study_folder import StudyFolder

from .stage import Stage


class Launcher(Protocol):
    """Runs stages in the background. `start` may be called only while `has_room` is true."""

    @property
    def has_room(self) -> bool: ...

    def start(self, key: str, stage: Stage) -> None: ...

    def wait(self) -> str:
        """Block until a stage finishes, fails or is killed, and return its id."""

    def close(self) -> None:
        """Tell the running stages to save a checkpoint and stop."""


class Processes:
    """Runs stages in a pool of `jobs` worker processes, and replaces any worker that dies."""

    def __init__(self, study: StudyFolder, jobs: int, device: str | None) -> None:
        self.study, self.jobs, self.device = study, jobs, device
        self._workers: dict[int, subprocess.Popen[str]] = {}
        self._busy: dict[int, str] = {}
        self._replies: queue.Queue[tuple[int, subprocess.Popen[str], bool]] = queue.Queue()

    @property
    def has_room(self) -> bool:
        return len(self._busy) < self.jobs

    def start(self, key: str, stage: Stage) -> None:
        slot = next(slot for slot in range(self.jobs) if slot not in self._busy)
        if slot not in self._workers or self._workers[slot].poll() is not None:
            self._workers[slot] = self._new_worker(slot)
        self._busy[slot] = key
        request = [str(self.study.folder), key, vars(stage), self.device]
        with suppress(BrokenPipeError):  # `wait` will report that the worker has died.
            print(json.dumps(request, default=str), file=self._workers[slot].stdin, flush=True)

    def wait(self) -> str:
        while True:
            slot, worker, is_alive = self._replies.get()
            if self._workers.get(slot) is worker:
                if not is_alive:
                    self._workers.pop(slot).wait()
                if slot in self._busy:
                    return self._busy.pop(slot)

    def close(self) -> None:
        for worker in self._workers.values():
            with suppress(BrokenPipeError):
                assert worker.stdin
                worker.stdin.close()
        for worker in self._workers.values():
            worker.wait()

    def _new_worker(self, slot: int) -> subprocess.Popen[str]:
        # A new session hides Ctrl-C from the worker. With `close`, it would get two interrupts,
        # and the second would end it before it has saved.
        worker = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **worker_environment(slot, self.jobs)},
            start_new_session=True,
        )

        def listen() -> None:
            for _ in worker.stdout or ():
                self._replies.put((slot, worker, True))
            self._replies.put((slot, worker, False))

        threading.Thread(target=listen, daemon=True).start()
        return worker


def worker_environment(slot: int, jobs: int) -> dict[str, str]:
    """Return the variables that give a worker its part of the cores, and a GPU by round robin."""
    if jobs == 1:
        return {}
    threads = str(max(loky.cpu_count(only_physical_cores=True) // jobs, 1))
    variables = dict.fromkeys(
        ("OMP_NUM_THREADS", "RAYON_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), threads
    )
    if count := torch.cuda.device_count():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[slot % count]
    return variables
