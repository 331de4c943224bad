"""Time and memory of the report of a study with 100 runs, each tested on the whole of Zorro.

One run is trained and scored, and the others are copies of it.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml
from machine import corpus_paths, hardware, peak_megabytes, print_row

import firstwords
from firstwords.results.study_folder import StudyFolder

CONDITIONS, SEEDS = 20, 5
RUN = {"size": "tiny", "steps": 500, "max_words": "200k"}
CHANGES = {"train.log_steps": 1, "train.batch_tokens": 200}


def make_study(folder: Path) -> Path:
    corpus, out = str(corpus_paths("childes")[0]), folder / "study"
    design = {
        "seeds": SEEDS,
        "factors": {"decay": [n / 100 for n in range(CONDITIONS)]},
        "stages": {
            "first": {"train": corpus, **RUN, "set": {**CHANGES, "train.weight_decay": "$decay"}},
            "grammar": {"evaluate": "zorro"},
        },
    }
    (file := folder / "design.yaml").write_text(yaml.safe_dump(design, sort_keys=False))
    real = firstwords.study(file, out, set={"seeds": 1, "decay": [0.0]}).runs
    study, originals = StudyFolder(out), {run["verb"]: run["folder"] for run in real}
    for run in firstwords.study(file, out, dry_run=True).runs:
        if run["status"] != "finished":
            weights = shutil.ignore_patterns("checkpoints", "model")
            shutil.copytree(originals[run["verb"]], study.output(run["id"]), ignore=weights)
            study.set_state(run["id"], "finished", seconds=0)
    firstwords.study(file, out)
    return out


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        out = make_study(Path(scratch))
        started = time.perf_counter()
        done = subprocess.run([sys.executable, __file__, out], capture_output=True, check=True)
        seconds = time.perf_counter() - started
        with (out / "report" / "items.csv").open() as items:
            rows = sum(1 for _ in items) - 1
    print(hardware(), end="\n\n")
    print_row(["Runs", "Items", "Seconds", "Peak MB"], header=True)
    print_row([CONDITIONS * SEEDS, f"{rows:,}", f"{seconds:.1f}", done.stdout.decode()])


if __name__ == "__main__":
    if sys.argv[1:]:
        firstwords.report(sys.argv[1])
        print(end=f"{peak_megabytes():,.0f}")
    else:
        main()
