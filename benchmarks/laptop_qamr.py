"""QAMR's F1 after fine-tuning the 15-minute runs of laptop_quality.py, in the same folder."""

import sys
from pathlib import Path

from machine import hardware, print_row

import firstwords

# The rates are our defaults for their widths.
RATES = {"encoder-15": 6e-4, "laptop-15-2": 6e-4, "babyberta-15": 2e-4}
EPOCHS = 2


def main(folder: Path) -> None:
    print(hardware(), end="\n\n")
    print_row(["Run", "Seconds", "F1", "Trivial answer"], header=True)
    for name, rate in RATES.items():
        out, changes = folder / f"{name}-qamr", {"train.lr": rate}
        done = firstwords.finetune(folder / name, "qamr", out, epochs=EPOCHS, set=changes)
        (result,) = done.results
        interval = "{:.1f}-{:.1f}".format(*result.interval or ())
        score = f"{result.score:.1f} ({interval})"
        print_row([name, f"{done.train_seconds:.0f}", score, f"{result.baseline:.1f}"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
