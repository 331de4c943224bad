"""Seconds from the command to the end of its first step, and the peak memory on the way."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machine import corpus_paths, hardware, print_row

from firstwords.text.corpus.sources import files_of, find_sources

COMMAND = [sys.executable, "-m", "firstwords"]
STEPS = 30


def first_step(corpus: list[Path], run: Path, cache: Path) -> list[str]:
    """The run goes on for a few steps, so that the peak includes training and the export."""
    flags = f"--recipe babyberta --steps {STEPS} --set train.log_steps=1".split()
    started, log = time.perf_counter(), run / "metrics.jsonl"
    process = subprocess.Popen(
        [*COMMAND, "train", *corpus, "--out", run, *flags],
        env={**os.environ, "FIRSTWORDS_CACHE": str(cache)},
        stdout=subprocess.DEVNULL,
    )
    while not (log.exists() and log.stat().st_size):
        if process.poll() is not None:
            sys.exit("The run failed.")
        time.sleep(0.05)
    seconds = time.perf_counter() - started
    peak = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return [f"{seconds:.1f}", f"{peak / 1e6:,.0f}"]


def tenfold(corpus: list[Path], folder: Path) -> list[Path]:
    """Each copy shifts the letters along the alphabet, so that it brings new words too."""
    letters = b"abcdefghijklmnopqrstuvwxyz"
    folder.mkdir()
    for shift in range(10):
        shifted = bytes.maketrans(letters, letters[shift:] + letters[:shift])
        for number, file in enumerate(files_of(find_sources(corpus))):
            (folder / f"{shift}-{number}.txt").write_bytes(file.read_bytes().translate(shifted))
    return [folder]


def help_seconds() -> float:
    started = time.perf_counter()
    subprocess.run([*COMMAND, "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def main() -> None:
    print(hardware(), end="\n\n")
    print_row(["Corpus", "Seconds to the first step", "Peak MB"], header=True)
    mix = corpus_paths("mix")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print_row(["mix, from raw text", *first_step(mix, folder / "a", folder / "cache")])
        print_row(["mix, cached", *first_step(mix, folder / "b", folder / "cache")])
        large = tenfold(mix, folder / "tenfold")
        print_row(["ten times the mix", *first_step(large, folder / "c", folder / "cache")])
    print(f"\n--help: {sorted(help_seconds() for _ in range(9))[4]:.2f} s, the median of 9")


if __name__ == "__main__":
    main()
