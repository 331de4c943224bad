"""The interface of whatever runs stages, and the launcher that runs them on this machine."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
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
        self._replies: queue.Queue[tuple[int, subprocess.Popen[str], str | None]] = queue.Queue()

    @property
    def has_room(self) -> bool:
        return len(self._busy) < self.jobs

    def start(self, key: str, stage: Stage) -> None:
        slot = next(slot for slot in range(self.jobs) if slot not in self._busy)
        if slot not in self._workers or self._workers[slot].poll() is not None:
            self._workers[slot] = self._new_worker(slot, self.study.log(key))
        self._busy[slot] = key
        request = [str(self.study.folder), key, vars(stage), self.device]
        with suppress(OSError):  # `wait` will report that the worker has died.
            print(json.dumps(request, default=str), file=self._workers[slot].stdin, flush=True)

    def wait(self) -> str:
        while True:
            slot, worker, reply = self._replies.get()
            if self._workers.get(slot) is not worker:
                continue
            key = self._busy.get(slot)
            if reply is None:
                worker.wait()  # first, as closing its input would interrupt its exit
                _stop([self._workers.pop(slot)])
                if key and self.study.status(key) == "waiting":
                    error = _cause_of_death(worker.returncode, self.study.log(key))
                    self.study.set_state(key, "failed", error=error)
            elif reply != key:
                continue
            elif self.study.status(reply) == "failed":
                # It may have imported code that was edited, which must not reach another stage.
                _stop([self._workers.pop(slot)])
            if key:
                return self._busy.pop(slot)

    def close(self) -> None:
        _stop(list(self._workers.values()))

    def _new_worker(self, slot: int, log: Path) -> subprocess.Popen[str]:
        imports = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(import_path())}
        # A new session or group hides Ctrl-C from the worker. With `close`, it would get two
        # interrupts, and the second would end it before it has saved.
        with log.open("a") as errors:
            worker = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env={**os.environ, **imports, **worker_environment(slot, self.jobs)},
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )

        def listen() -> None:
            for line in worker.stdout or ():
                self._replies.put((slot, worker, line.strip()))
            self._replies.put((slot, worker, None))

        threading.Thread(target=listen, daemon=True).start()
        return worker


def _stop(workers: list[subprocess.Popen[str]]) -> None:
    """Close the workers' input, which tells them to save and stop, and wait for them."""
    for worker in workers:
        with suppress(OSError):  # one that has died
            assert worker.stdin
            worker.stdin.close()
    for worker in workers:
        worker.wait()


def _cause_of_death(code: int, log: Path) -> str:
    """Describe why a worker ended in the middle of a stage, from its exit code and its log."""
    if code >= 0:
        return f"Its process ended with exit code {code}.{last_words(log)}"
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"Its process was killed by signal {-code} ({signal.strsignal(-code)}){hint}."


def last_words(log: Path) -> str:
    """Return a sentence that quotes a log's last line, or nothing if it has none."""
    lines = log.read_text("utf-8", "replace").strip().splitlines() if log.is_file() else []
    return f" Its last output was: {lines[-1][:300]}" if lines else ""


def import_path() -> list[str]:
    """Return this process's import path, so that a worker imports the same modules and no others.

    The empty entry stands for whichever folder is current. It goes last, since this process may
    have imported its libraries from another one.
    """
    return [*filter(None, sys.path), *([str(Path.cwd())] if "" in sys.path else [])]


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
