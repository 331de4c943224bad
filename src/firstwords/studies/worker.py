"""A worker process, which reads stages from standard input and prints each id when it is done.

When its standard input closes, it saves a checkpoint and stops.
"""

import _thread
import json
import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from firstwords.results.study_folder import StudyFolder

from .stage import Stage


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    lines: queue.Queue[str] = queue.Queue()
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)

    def listen() -> None:
        # Read a duplicate, because a thread blocked on `sys.stdin` would hold its lock at exit.
        for line in os.fdopen(os.dup(sys.stdin.fileno())):
            lines.put(line)
        _thread.interrupt_main()
        lines.put("")

    threading.Thread(target=listen, daemon=True).start()
    from .run_stage import run_stage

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
