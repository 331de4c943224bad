"""Seconds and memory of `firstwords prepare`, with cleaning on, for 10M and 100M words."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from machine import corpora, corpus_paths, hardware, print_row

from firstwords.core.files import read_json
from firstwords.text.corpus.sources import files_of, find_sources

# The mix stands in for BabyLM's files, under names that bring their rules. About half of
# its words get the full cleaning.
NAMES = {"childes_na.txt": "aochildes", "wikipedia_en.txt": "wikipedia"}


def babylm_like(folder: Path, copies: int) -> Path:
    """Each copy shifts the letters along the alphabet, so that it is new text."""
    letters, files = b"abcdefghijklmnopqrstuvwxyz", files_of(find_sources(corpus_paths("mix")))
    named = [(NAMES.get(file.name, "gutenberg"), file) for file in files]
    named.append(("cbt", corpora() / "babylm_2023/babylm_10M/cbt.train"))
    folder.mkdir()
    for shift in range(copies):
        shifted = bytes.maketrans(letters, letters[shift:] + letters[:shift])
        for name, file in named:
            with (folder / f"{name}.train").open("ab") as out:
                out.write(file.read_bytes().translate(shifted))
    return folder


def transcripts(folder: Path, copies: int) -> Path:
    folder.mkdir()
    for number in range(copies):
        for file in (corpora() / "chat_samples").glob("*.cha"):
            shutil.copyfile(file, folder / f"{number}-{file.name}")
    return folder


def megabytes(process: psutil.Process) -> float:
    """With its workers."""
    try:
        return sum(p.memory_info().rss for p in [process, *process.children(True)]) / 1e6
    except psutil.NoSuchProcess:
        return 0


def measure(make: Callable[[Path, int], Path], copies: int, *flags: str) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus, started, peak = make(folder / "raw", copies), time.perf_counter(), 0.0
        process = psutil.Popen(
            [
                sys.executable,
                "-m",
                "firstwords",
                "prepare",
                corpus,
                *flags,
                "--out",
                folder / "out",
            ],
            env={**os.environ, "FIRSTWORDS_CACHE": str(folder / "cache")},
            stdout=subprocess.DEVNULL,
        )
        while process.poll() is None:
            peak = max(peak, megabytes(process))
            time.sleep(0.1)
        seconds, summary = time.perf_counter() - started, read_json(folder / "out/corpus.json")
    return [f"{summary['words']:,}", f"{seconds:.0f}", f"{peak:,.0f}"]


if __name__ == "__main__":
    print(hardware(), end="\n\n")
    print_row(["Corpus", "Words written", "Seconds", "Peak MB, with the workers"], header=True)
    print_row(["10.3M words", *measure(babylm_like, 1)])
    print_row(["103M words", *measure(babylm_like, 10)])
    print_row(["3,000 transcripts", *measure(transcripts, 1000, "--speakers", "all")])
