"""What regions, contrasts, entropy and milestones cost, and how memory grows, for one run.

The arguments are a run of a causal model with 20 milestones and, optionally, some of the `TABLES`.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median

from machine import corpora, hardware, print_row

import firstwords
from firstwords.core.runs import Run

TURNS = 5
STIMULI = corpora().with_name("eval") / "wilcox/basic_object.csv"
INTERACTION = (
    "wh=[(np2;%what_nogap%) - (np2;%that_nogap%)] - [(prep;%what_gap%) - (prep;%that_gap%)]"
)
# It runs the command, and then prints its own peak memory.
MEASURED = """
import atexit, sys
sys.path.insert(0, {folder!r})
from machine import peak_megabytes
from firstwords.cli import main
atexit.register(lambda: print(peak_megabytes()))
main()
"""


def in_turns(contenders: Mapping[str, Callable[[], object]]) -> None:
    """Print each contender's time, and its ratio to the first one's."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + TURNS):
        for name, call in contenders.items():
            started = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - started)
    plain = next(iter(seconds.values()))[1:]
    for name, (_, *own) in seconds.items():
        ratios = [a / b for a, b in zip(own, plain, strict=True)]
        spread = f"{median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"
        print_row([name, f"{median(own):.2f}", spread])


def whole_command(label: str, *arguments: object) -> None:
    code = MEASURED.format(folder=str(Path(__file__).parent))
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-c", code, "eval", *map(str, arguments), "--out", out]
        started = time.perf_counter()
        done = subprocess.run(command, check=True, capture_output=True, text=True)
    seconds, megabytes = time.perf_counter() - started, float(done.stdout.split()[-1])
    print_row([label, f"{seconds:.1f}", f"{megabytes:,.0f}"])


def measures(run: Run) -> None:
    model = firstwords.load(run.folder)
    regions = firstwords.score(model, STIMULI, by="region").to_frame()
    by_sentence = regions[regions["tokens"] > 0].groupby(["item", "condition"], sort=False)
    texts = by_sentence["text"].agg(" ".join).tolist()
    print_row(["Work", "Seconds", "Against the first"], header=True)
    in_turns(
        {
            "Sentences": lambda: firstwords.score(model, texts),
            "Regions": lambda: firstwords.score(model, STIMULI, by="region"),
            "A contrast": lambda: firstwords.evaluate(model, STIMULI, contrast=INTERACTION),
            "Tokens": lambda: firstwords.score(model, texts, by="token"),
            "Tokens, with entropy": lambda: firstwords.score(
                model, texts, by="token", measures="entropy"
            ),
        }
    )


def milestones(run: Run) -> None:
    count = len(firstwords.score(run.folder, "Hello.", milestones=True))
    print_row(["Work", "Seconds", "Against the first"], header=True)
    in_turns(
        {
            "One model, loaded and scored": lambda: firstwords.score(
                run.folder, STIMULI, by="region"
            ),
            f"{count} models": lambda: firstwords.score(
                run.folder, STIMULI, by="region", milestones=True
            ),
        }
    )


def memory(run: Run) -> None:
    print_row(["The whole `eval` command", "Seconds", "Peak MB"], header=True)
    whole_command("BLiMP, 20 pairs a paradigm", run.folder, "blimp_filtered", "--limit", 20)
    whole_command(
        "The same, every milestone", run.folder, "blimp_filtered", "--limit", 20, "--milestones"
    )
    for limit in (100, 300, 1000):
        whole_command(
            f"BLiMP, up to {limit:,} pairs a paradigm",
            run.folder,
            "blimp_filtered",
            "--limit",
            limit,
        )


TABLES = {"measures": measures, "milestones": milestones, "memory": memory}

if __name__ == "__main__":
    print(hardware(), end="\n\n")
    for table in sys.argv[2:] or TABLES:
        TABLES[table](Run(Path(sys.argv[1])))
