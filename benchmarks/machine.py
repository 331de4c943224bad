"""What the benchmarks share: the corpora, facts about the machine, and stored measurements."""

import json
import os
import platform
import resource
import sys
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

CORPORA = {
    "sample": ["babylm_2024_sample"],
    "childes": ["childes"],
    "wikipedia": ["wikipedia"],
    "mix": ["childes/childes_na.txt", "wikipedia", "gutenberg_children"],
}


def corpora() -> Path:
    if "FIRSTWORDS_DATA" not in os.environ:
        sys.exit("Set FIRSTWORDS_DATA to the folder that holds corpora/. See docs/benchmarks.md.")
    return Path(os.environ["FIRSTWORDS_DATA"], "corpora")


def corpus_paths(name: str) -> list[Path]:
    return [corpora() / part for part in CORPORA[name]]


def environment(release: Path | None) -> dict[str, str]:
    """The variables for a command that runs this version, or else the release in that folder."""
    return os.environ | ({"PYTHONPATH": str(release.resolve())} if release else {})


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    return f"{next(models, platform.processor())}, {os.cpu_count()} cores; {packages}"


def peak_megabytes() -> float:
    """This process's highest resident memory."""
    status = Path("/proc/self/status")
    if status.exists():
        # Linux's getrusage would also count the parent, as it stood when it forked.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def remembered(file: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return a stored measurement, or else make it, and store it with the seconds that it took."""
    if not file.exists():
        started = time.monotonic()
        file.write_text(json.dumps(measure() | {"seconds": time.monotonic() - started}))
    return json.loads(file.read_text())


def print_row(cells: Sequence[object], *, header: bool = False) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("|" + "---|" * len(cells), flush=True)
