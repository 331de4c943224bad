"""A worker process, which reads stages from standard input and prints each id when it is done.

When its standard input closes, it saves a checkpoint and stops.
"""

import _thread
import faulthandler
import json
import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from firstwords.results.study_folder import StudyFolder

from .run_stage import run_stage
from .stage import Stage


def main() -> None:
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Both pipes are taken off the standard streams, so that no other code reads or writes them.
    # On Windows, a library that loads while a thread waits on standard input would hang.
    requests = os.fdopen(os.dup(sys.stdin.fileno()))
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    lines: queue.Queue[str] = queue.Queue()

    def listen() -> None:
        for line in requests:
            lines.put(line)
        _thread.interrupt_main()
        lines.put("")

    threading.Thread(target=listen, daemon=True).start()
    while line := lines.get():
        folder, key, stage, device = json.loads(line)
        with StudyFolder(Path(folder)).log(key).open("a") as log:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(log.fileno(), stream.fileno())
        run_stage(Path(folder), key, Stage(**stage), device)
        print(key, file=replies)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
