"""Runs BabyLM's unmodified evaluator and `submit` on the same exports, and compares their files.

    babylm_evaluator.py agreement EVALUATOR DATA FOLDER    a causal, a masked and a hybrid model
    babylm_evaluator.py collation EVALUATOR DATA FOLDER    then its collation, and its fine-tuning
    babylm_evaluator.py speed EVALUATOR DATA FOLDER RUN    the zero-shot pass on a causal run

EVALUATOR is the folder `strict` of babylm-org/babylm-eval, and DATA its `evaluation_data`. Its
packages must be on the path that `$EVALUATOR_PATH` gives. FOLDER takes the runs and the results.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from machine import corpus_paths, hardware, print_row

import firstwords
from firstwords.api.submit import OFFICIAL_TASKS
from firstwords.core.runs import Run
from firstwords.pretraining.tracks import entry_milestones

MODELS = {
    "causal": {"recipe": "laptop", "size": "tiny", "set": {"tokenizer.vocab_size": 8192}},
    "mlm": {"recipe": "ltg-bert", "size": "laptop"},
    "mntp": {"recipe": "gpt-bert", "size": "laptop"},
}
# The runs see a two-hundredth of an entry's words, and their milestones are named as an entry's.
SHRINK = 200
# A masked model takes the evaluator hours on the whole sets, so it gets every n-th line of each.
EVERY = {"blimp_filtered": 50, "supplement_filtered": 20, "entity_tracking": 200}
EVERY_WORD, CONTEXTS = 8, 2


def entry(backend: str, folder: Path) -> Path:
    run, needed = Run(folder / backend), entry_milestones("strict-small", 0)
    if not run.milestone(needed[-1]).exists():
        small = [words // SHRINK for words in needed]
        how: dict[str, Any] = {"words": small[-1], "milestones": small, **MODELS[backend]}
        firstwords.train(corpus_paths("sample"), run.folder, max_words="1M", **how)
        for words in reversed(needed):
            run.milestone(words // SHRINK).rename(run.milestone(words))
    return run.folder


def thinned(data: Path, folder: Path, every: dict[str, int], with_aoa: bool) -> Path:
    """Copy the sets for the final model, with only some of their items."""
    source, target = data / "full_eval", folder / "full_eval"
    for name in (task.full for task in OFFICIAL_TASKS.values()):
        for file in (source / name).glob("*"):
            (target / name).mkdir(parents=True, exist_ok=True)
            lines = file.read_bytes().splitlines(keepends=True)[:: every.get(name, 1)]
            (target / name / file.name).write_bytes(b"".join(lines))
    if with_aoa:
        shutil.copytree(source / "aoa", target / "aoa", dirs_exist_ok=True)
        words = list(read(target / "aoa/cdi_childes.json").items())[::EVERY_WORD]
        kept = {word: contexts[:CONTEXTS] for word, contexts in words}
        (target / "aoa/cdi_childes.json").write_text(json.dumps(kept))
    return folder


def read(file: Path) -> Any:
    return json.loads(file.read_text())


class Evaluator:
    """Runs the evaluator's commands. They find the models, by revision, in a Hub cache."""

    def __init__(self, code: Path, folder: Path) -> None:
        self.code, self.home, self.results = code, folder / "hub", folder / "official"

    def publish(self, run: Path) -> str:
        """Put a run's exports where transformers keeps a Hub repository, and return its id."""
        repository = self.home / "hub" / f"models--entrant--{run.name}"
        revisions = {"main": run / "model", **{m.name: m for m in run.glob("milestones/*")}}
        for revision, export in revisions.items():
            commit = hashlib.sha1(revision.encode()).hexdigest()
            shutil.copytree(export, repository / "snapshots" / commit, dirs_exist_ok=True)
            (repository / "refs").mkdir(exist_ok=True)
            (repository / "refs" / revision).write_text(commit)
        return f"entrant/{run.name}"

    def run(self, module: str, *switches: str, **flags: object) -> str:
        offline = {"HF_HUB_CACHE": str(self.home / "hub"), "HF_HUB_OFFLINE": "1"}
        paths = {"HF_HOME": str(self.home), "PYTHONPATH": os.environ["EVALUATOR_PATH"]}
        command = [sys.executable, "-m", f"evaluation_pipeline.{module}", *switches]
        command += [f"--{name}={value}" for name, value in flags.items()]
        environment = {**os.environ, **offline, **paths}
        done = subprocess.run(
            command, cwd=self.code, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr[-3000:])
        return done.stdout

    def zero_shot(self, model: str, backend: str, data: Path) -> None:
        common = {"model_path_or_name": model, "backend": backend, "output_dir": self.results}
        for task in OFFICIAL_TASKS.values():
            if not (folder := data / "full_eval" / task.full).exists():
                continue
            if task.task == "reading":
                self.run("reading.run", data_path=folder / "reading_data.csv", **common)
            else:
                where = {"task": task.task, "data_path": folder}
                self.run("sentence_zero_shot.run", "--save_predictions", **where, **common)


def comparison(theirs: Path, done: firstwords.Submission, backend: str) -> Iterator[list[object]]:
    """Yield a row for each set: its name, its items, and how the two folders differ."""
    part, results = Path("main", "zero_shot", backend), {r.task: r for r in done.results}
    ours, theirs = done.file.parent / part, theirs / part
    for file in sorted(theirs.glob("*/*/predictions.json")):
        a, b = read(file), read(ours / file.relative_to(theirs))
        rows = results[file.parent.name].rows
        by_subset: dict[str, list[Any]] = {}
        for row in rows:
            by_subset.setdefault(row.get("example_id") or row["subset"], []).append(row)
        assert a.keys() == b.keys() == by_subset.keys()
        margins = [
            -np.diff(sorted((v for k, v in row.items() if k.endswith("_logprob")), reverse=True))[0]
            for name, own in by_subset.items()
            for row, x, y in zip(own, a[name]["predictions"], b[name]["predictions"], strict=True)
            if x != y
        ]
        ties = sum(margin < 1e-4 for margin in margins)
        yield [file.parent.name, len(rows), f"{len(margins) - ties} differ, and {ties} ties"]

    a, b = (
        read(each / "reading/predictions.json")["reading"]["predictions"] for each in (theirs, ours)
    )
    x, y = (np.array([[row["pred"], row["prev_pred"]] for row in each]) for each in (a, b))
    assert (np.isnan(x) == np.isnan(y)).all()
    report = (theirs / "reading/report.txt").read_text().splitlines()
    scores = zip(report, results["reading"].subsets.values(), strict=True)
    both = ", ".join(f"{line.split()[-1]} and {own:.2f}" for line, own in scores)
    yield ["reading", len(a), f"within {np.nanmax(abs(x - y)):.0e} nats; scores {both}"]

    if (theirs / "AoA_word").exists():
        a, b = (read(each / "AoA_word/surprisal.json")["results"] for each in (theirs, ours))
        gaps = [abs(x.pop("surprisal") - y.pop("surprisal")) for x, y in zip(a, b, strict=True)]
        assert a == b
        both = " and ".join(
            f"{read(f / 'AoA_word/aoa_score.json')['aoa']:.4f}" for f in (theirs, ours)
        )
        yield ["aoa", len(a), f"within {max(gaps):.0e} nats; scores {both}"]


def agreement(evaluator: Evaluator, data: Path, folder: Path) -> None:
    data = thinned(data, folder / "some_items", EVERY, with_aoa=True)
    print_row(["Backend", "Set", "Items", "The evaluator and `submit`"], header=True)
    for backend in MODELS:
        run = entry(backend, folder)
        if not (
            evaluator.results / backend / f"main/zero_shot/{backend}/AoA_word/aoa_score.json"
        ).exists():
            evaluator.zero_shot(model := evaluator.publish(run), backend, data)
            words = {"word_path": data / "full_eval/aoa/cdi_childes.json", "backend": backend}
            where = {"model_name": model, "output_dir": evaluator.results}
            evaluator.run("AoA_word.run", track_name="strict-small", **words, **where)
        done = firstwords.submit(run, data=data, finetune=False)
        for row in comparison(evaluator.results / backend, done, backend):
            print_row([backend, *row])


def collation(evaluator: Evaluator, data: Path, folder: Path) -> None:
    """Have the evaluator collate our predictions on the whole sets, and fine-tune on an export."""
    run = entry("causal", folder)
    file = firstwords.submit(run, data=data).file
    ours = read(file)
    where = {"results_dir": file.parents[1], "fast_eval_dir": data / "fast_eval"}
    about = {"model_path_or_name": run.name, "backend": "causal", "track": "strict-small"}
    evaluator.run("collate_preds", "--fast", **where, **about)
    theirs = read(file)
    curves = [each.pop("fast_eval_results") for each in (ours, theirs)]
    assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True)
    print("Collated alike:", ", ".join(key for key, value in theirs.items() if value))
    for key, official in curves[1].items():
        pairs = [(a, b) for a, b in zip(curves[0][key], official, strict=True) if a or b]
        gaps = [abs(a[name] - b[name]) for a, b in pairs for name in a.keys() | b.keys()]
        print(f"Fast {key}: {len(pairs)} milestones, within {max(gaps, default=0):.0e}")

    files = {
        f"{use}_data": data / f"full_eval/glue_filtered/wsc.{part}.jsonl"
        for use, part in (("train", "train"), ("valid", "valid"), ("predict", "valid"))
    }
    settings = {"task": "wsc", "num_labels": 2, "num_epochs": 1, "metric_for_valid": "accuracy"}
    for backend in MODELS:
        model = evaluator.publish(entry(backend, folder))
        where = {"model_name_or_path": model, "results_dir": evaluator.results}
        evaluator.run(
            "finetune.run", "--take_final", padding_side="left", **files, **settings, **where
        )
        print(
            f"Its fine-tuning, {backend}:",
            (evaluator.results / backend / "main/finetune/wsc/results.txt").read_text(),
        )


def speed(evaluator: Evaluator, data: Path, folder: Path, run: str) -> None:
    """Time both as commands, on a quarter of BLiMP and its Supplement, and all of `reading`."""
    every = {"blimp_filtered": 4, "supplement_filtered": 4, "entity_tracking": 40}
    data, model = thinned(data, folder / "timed_items", every, False), evaluator.publish(Path(run))
    command = [sys.executable, "-m", "firstwords", "submit", run, "--data", data, "--no-finetune"]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    ours = time.perf_counter() - started
    evaluator.zero_shot(model, "causal", data)
    theirs = time.perf_counter() - started - ours
    print(f"The evaluator {theirs:.0f} s, submit {ours:.0f} s: {theirs / ours:.1f}x")


if __name__ == "__main__":
    print(hardware(), end="\n\n")
    code, data, folder = (Path(each).resolve() for each in sys.argv[2:5])
    measure = {"agreement": agreement, "collation": collation, "speed": speed}[sys.argv[1]]
    measure(Evaluator(code, folder), data, folder, *sys.argv[5:])
