"""Where stages run: in processes on this machine."""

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
    @property
    def has_room(self) -> bool: ...

    def start(self, key: str, stage: Stage) -> None: ...

    def wait(self) -> str:
        """Until some stage ends, in whatever way. Returns its id."""

    def close(self) -> None:
        """Have those that are running save and stop."""


class Processes:
    """Each job keeps its process, with a share of the cores and a GPU in turn."""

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
        self._busy[slot], pipe = key, self._workers[slot].stdin
        order = [str(self.study.folder), key, vars(stage), self.device]
        with suppress(BrokenPipeError):  # `wait` then finds it dead
            print(json.dumps(order, default=str), file=pipe, flush=True)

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
        # In its own session: Ctrl-C and then our word would be two signals, and end it at once.
        worker = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **share_of_the_machine(slot, self.jobs)},
            start_new_session=True,
        )

        def listen() -> None:
            for _ in worker.stdout or ():
                self._replies.put((slot, worker, True))
            self._replies.put((slot, worker, False))

        threading.Thread(target=listen, daemon=True).start()
        return worker


def share_of_the_machine(slot: int, jobs: int) -> dict[str, str]:
    if jobs == 1:
        return {}
    threads = str(max(loky.cpu_count(only_physical_cores=True) // jobs, 1))
    share = dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS", "LOKY_MAX_CPU_COUNT"), threads)
    if count := torch.cuda.device_count():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        share["CUDA_VISIBLE_DEVICES"] = visible.split(",")[slot % count]
    return share
