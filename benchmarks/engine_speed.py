"""Times the first release's default recipe, then and now, idle and beside a busy program.

    git worktree add ../release 8c34b52
    python benchmarks/engine_speed.py ../release/src

Each contender is the whole `firstwords train` command, and they take turns. The first steps of a
run are not timed, since workers start during them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from machine import corpus_paths, environment, hardware, print_row

from firstwords.pretraining.data import prepare_training_data
from firstwords.pretraining.learner import new_learner, new_train_step
from firstwords.pretraining.recipe import read_recipe, resolve, with_size
from firstwords.text.corpus.sources import find_sources
from firstwords.training.device import choose_device
from firstwords.training.parallel_step import ParallelTrainStep

UNTIMED_STEPS, TIMED_STEPS = 20, 40
# The release's text, so that both get the same batches.
SAME_TEXT = ["--reading-version", "1"]


def train(
    corpus: str, recipe: str, flags: Sequence[str], source: Path | None
) -> tuple[float, float]:
    """Return the tokens per second, and the peak MB of all the command's processes together."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "firstwords", "train", *map(str, corpus_paths(corpus))]
        command += [
            "--recipe",
            recipe if source else f"{recipe}-v1",
            "--size",
            "small",
            "--out",
            out,
            *flags,
        ]
        command += ["--steps", str(UNTIMED_STEPS + TIMED_STEPS), "--set", "train.log_steps=10"]
        command += ["--set", "train.held_out_checks=0"]
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process, peak = psutil.Popen(command, env=environment(source), **quiet), 0
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                # The proportional size counts a shared page once.
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(1)
        rows = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
        first, *_, last = (row for row in rows if row["step"] >= UNTIMED_STEPS)
    tokens, seconds = (last[key] - first[key] for key in ("tokens_seen", "train_seconds"))
    return tokens / seconds, peak / 1e6


@contextmanager
def busy_program() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def computed_scaling(corpus: str, name: str, cores: Sequence[int]) -> None:
    """Time each task of a step on one core, and compute how long several cores would take."""
    print_row(["Cores", "Serial share of a step", "Computed speed, against one core"], header=True)
    alone = 0.0
    for count in (1, *cores):
        changes = {"train.steps": 1000, "train.threads": count, "corpus.reading_version": 1}
        recipe = resolve(with_size(read_recipe(f"{name}-v1"), "small"), changes)
        data = prepare_training_data(find_sources(corpus_paths(corpus)), recipe)
        learner = new_learner(recipe, data.tokenizer, frequencies=data.sampler.inputs.store.shares)
        train_step = new_train_step(learner, recipe, choose_device("cpu"))
        phases: list[list[float]] = []
        if isinstance(train_step, ParallelTrainStep):
            time_tasks(train_step, phases)
        shares, seconds = [], []
        with train_step.running():
            for step in range(25):
                phases.clear()
                started = time.perf_counter()
                train_step.step(data.sampler.batch(step), step, 1000)
                whole = time.perf_counter() - started
                serial = whole - sum(map(sum, phases))
                shares.append(serial / whole)
                seconds.append(serial + sum(makespan(tasks, count) for tasks in phases))
        alone = alone or median(seconds)
        if count > 1:
            print_row([count, f"{median(shares):.1%}", f"{alone / median(seconds):.1f}x"])


def time_tasks(train_step: Any, phases: list[list[float]]) -> None:
    """Have this process run all the step's tasks, and list each one's seconds by phase."""

    def timed(method: str, calls: Sequence[Any]) -> list[Any]:
        phases.append([])
        results = []
        for arguments in calls:
            started = time.perf_counter()
            results.append(getattr(train_step, method)(*arguments))
            phases[-1].append(time.perf_counter() - started)
        return results

    train_step._map, train_step._may_start_workers = timed, False


def makespan(tasks: Sequence[float], cores: int) -> float:
    """Return when the last task ends, if each goes to the first core that is free."""
    ends = [0.0] * cores
    for seconds in tasks:
        ends[ends.index(min(ends))] += seconds
    return max(ends)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="the src/ folder of the release to compare with")
    parser.add_argument("--corpus", default="sample")
    parser.add_argument("--recipe", default="laptop")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--idle", action="store_true", help="only compare the two idle speeds")
    given = parser.parse_args()
    contenders = {
        "The release": ([], given.release, False),
        "Now": (SAME_TEXT, None, False),
        "Now, in fp32": ([*SAME_TEXT, "--set", "train.precision=fp32"], None, False),
        "Now, on one core": ([*SAME_TEXT, "--threads", "1"], None, False),
        "The release, beside a busy program": ([], given.release, True),
        "Now, beside a busy program": (SAME_TEXT, None, True),
    }
    if given.idle:
        contenders = {name: contenders[name] for name in ("The release", "Now")}
    print(hardware())
    measured = defaultdict(list)
    for _ in range(given.turns):
        for name, (flags, source, is_busy) in contenders.items():
            with busy_program() if is_busy else nullcontext():
                measured[name].append(train(given.corpus, given.recipe, flags, source))
    print_row(["", "Tokens a second (range)", "Against the idle release", "Peak MB"], header=True)
    baseline = median(speed for speed, _ in measured["The release"])
    for name, turns in measured.items():
        speeds, megabytes = zip(*turns, strict=True)
        speed = f"{median(speeds):,.0f} ({min(speeds):,.0f} to {max(speeds):,.0f})"
        print_row([name, speed, f"{median(speeds) / baseline:.2f}x", f"{max(megabytes):,.0f}"])
    if not given.idle:
        computed_scaling(given.corpus, given.recipe, (2, 4, 8))


if __name__ == "__main__":
    main()
