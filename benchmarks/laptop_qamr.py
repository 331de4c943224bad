"""QAMR's F1 after fine-tuning the 15-minute runs of laptop_quality.py, in the same folder.

All take the published settings, but for the epochs.
"""

import sys
from pathlib import Path

from machine import hardware, print_row

import firstwords

RUNS = ("encoder-15", "laptop-15-2", "babyberta-15")
EPOCHS = 2


def main(folder: Path, names: list[str]) -> None:
    print(hardware(), end="\n\n")
    print_row(["Run", "F1", "Trivial answer"], header=True)
    for name in names or RUNS:
        done = firstwords.finetune(folder / name, "qamr", folder / f"{name}-qamr", epochs=EPOCHS)
        (result,) = done.results
        interval = "{:.1f}-{:.1f}".format(*result.interval or ())
        score = f"{result.score:.1f} ({interval})"
        print_row([name, score, f"{result.baseline:.1f}"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
