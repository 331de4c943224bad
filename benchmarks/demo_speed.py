"""Times `firstwords demo` as a new user meets it, with empty caches, beside the first release's.

git worktree add ../release 8c34b52
python benchmarks/demo_speed.py ../release/src [TURNS]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machine import environment, hardware, print_row


def demo(source: Path | None) -> tuple[float, float]:
    """Return the whole command's seconds, and its model's accuracy."""
    with tempfile.TemporaryDirectory() as scratch:
        caches = dict.fromkeys(("FIRSTWORDS_CACHE", "NUMBA_CACHE_DIR"), scratch)
        variables = environment(source) | caches
        command = [sys.executable, "-m", "firstwords", "demo", "--json", "--out", f"{scratch}/run"]
        started = time.perf_counter()
        done = subprocess.run(command, env=variables, check=True, capture_output=True)
        return time.perf_counter() - started, json.loads(done.stdout)["results"][0]["score"]


def main(release: str, turns: str = "3") -> None:
    print(hardware(), end="\n\n")
    print_row(["Seconds", "0.1.0's", "Share", "Accuracy", "0.1.0's"], header=True)
    for _ in range(int(turns)):
        (then, old_score), (now, score) = demo(Path(release)), demo(None)
        seconds, scores = (f"{now:.1f}", f"{then:.1f}"), (f"{score:.1f}", f"{old_score:.1f}")
        print_row([*seconds, f"{now / then:.0%}", *scores])


if __name__ == "__main__":
    main(*sys.argv[1:])
