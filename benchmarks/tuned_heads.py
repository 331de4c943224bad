"""Pre-trains `laptop-encoder` in four languages, and fine-tunes it with the default settings.

Each score stands beside that of the same network without pre-training, and beside a classical
baseline where there is one. Repeat the command to go on after an interruption, or to add seeds.
It needs `make .venv/baselines/installed`, and that folder in `PYTHONPATH`.
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import task_baselines
import yaml
from machine import corpora, hardware, print_row, remembered

import firstwords
from firstwords.finetuning.data import read_task_data, task_setups
from firstwords.finetuning.tasks.qa import Qa
from firstwords.finetuning.tasks.registry import TASKS

SETS = corpora().with_name("eval")
RECIPE, FEW = "laptop-encoder", 500


class Test(NamedTuple):
    language: str
    kind: str
    train: str
    dev: str | None
    test: str
    changes: dict[str, Any] = {}  # noqa: RUF012


def entities(language: str) -> Test:
    return Test(
        language, "tag", *(f"masakhaner/{language}/{p}.txt" for p in ("train", "dev", "test"))
    )


def topics(language: str, code: str) -> Test:
    return Test(language, "classify", *(f"sib200/{code}/{p}.tsv" for p in ("train", "dev", "test")))


def glue(name: str, metric: str = "accuracy") -> Test:
    train, test = (f"glue_filtered/{name}.{part}.jsonl" for part in ("train", "valid"))
    return Test("en", "classify", train, None, test, {"task.metric": metric})


TESTS = {
    "isiXhosa": entities("xho"),
    "Yoruba": entities("yor"),
    "QAMR": Test("en", "qa", "qamr/filtered/dev.tsv", None, "qamr/filtered/test.tsv"),
    "PropBank": Test(
        "en", "srl", *(f"propbank_ewt/{p}.gold_conll" for p in ("train", "dev", "test"))
    ),
    "sib200-English": topics("en", "eng_Latn"),
    "sib200-isiXhosa": topics("xho", "xho_Latn"),
    "sib200-Thai": topics("tha", "tha_Thai"),
    "CoLA": glue("cola", "mcc"),
    "MRPC": glue("mrpc", "f1"),
    "RTE": glue("rte"),
    "WSC": glue("wsc"),
    "QQP": glue("qqp", "f1"),
    "MNLI": glue("mnli"),
}
# Thai has only the text of its training items.
CORPORA = {
    "xho": [corpora() / "isixhosa"],
    "yor": [corpora() / "yoruba"],
    "tha": [SETS / "sib200/tha_Thai/train.tsv"],
    "en": [corpora() / "wikipedia", corpora() / "babylm_2024_sample"],
}


def encoder(folder: Path, language: str, is_trained: bool) -> Path:
    """Pre-train a language's model, without any dev or test sentence. Or only initialise it."""
    run = folder / (language if is_trained else f"{language}-untrained")
    tests = [test for test in TESTS.values() if test.language == language]
    excluded = [SETS / file for test in tests for file in (test.dev, test.test) if file]
    how: dict[str, Any] = {"recipe": RECIPE, "language": language, "exclude": excluded}
    if not is_trained:
        trained = encoder(folder, language, True)
        shape = yaml.safe_load((trained / "recipe.yaml").read_text())["model"]
        how |= {"steps": 0, "size": "small", "set": {"model": shape}}

    def measure() -> dict[str, float]:
        return {"training_seconds": firstwords.train(CORPORA[language], run, **how).train_seconds}

    remembered(run.with_suffix(".json"), measure)
    return run


def few_items(test: Test, folder: Path) -> Path:
    """Write `FEW` training items, drawn at random, to a file."""
    source, draw = SETS / test.train, random.Random(0).sample
    if test.kind == "qa":
        items = draw(Qa().read(source, "utf-8", True).items, FEW)
        rows = (
            {"question": q.texts[0], "context": q.texts[1], "answer_start": q.span[0]}
            | {"answer": q.texts[1][slice(*q.span)]}
            for q in items
            if q.span
        )
        file, text = folder / "few.jsonl", "\n".join(map(json.dumps, rows))
    else:
        lines = (
            line for line in source.read_text("utf-8").splitlines() if line[:2] not in ("#b", "#e")
        )
        sentences = "\n".join(lines).strip().split("\n\n")
        file, text = folder / f"few{source.suffix}", "\n\n".join(draw(sentences, FEW))
    file.write_text(text + "\n", "utf-8")
    return file


def files_of(test: Test, folder: Path, is_few: bool) -> dict[str, Any]:
    """With few items there is no dev file either, so a tenth of them is held out."""
    if is_few:
        return {"train": few_items(test, folder), "test": SETS / test.test}
    return {
        part: file and SETS / file
        for part in ("train", "dev", "test")
        for file in [getattr(test, part)]
    }


def fine_tuned(
    root: Path, name: str, is_few: bool, is_trained: bool, seed: int
) -> dict[str, float]:
    test, folder = TESTS[name], root / name
    folder.mkdir(exist_ok=True)
    model = encoder(root, test.language, is_trained)
    run = folder / f"{'few' if is_few else 'all'}-{'trained' if is_trained else 'untrained'}-{seed}"

    def measure() -> dict[str, float]:
        files = files_of(test, folder, is_few)
        done = firstwords.finetune(model, test.kind, run, seed=seed, set=test.changes, **files)
        return {"score": done.results[0].score}

    return remembered(run.with_suffix(".json"), measure)


def baseline(root: Path, name: str, is_few: bool) -> dict[str, float] | None:
    test, folder = TESTS[name], root / name
    fit = {"tag": task_baselines.feature_crf, "classify": task_baselines.tfidf_regression}.get(
        test.kind
    )

    def measure() -> dict[str, float]:
        (setup,) = task_setups(test.kind, **files_of(test, folder, is_few))
        task = TASKS.built_in[test.kind](**{key[5:]: v for key, v in test.changes.items()})
        data = read_task_data(setup, task, 0.1, "utf-8")
        return {
            "score": task_baselines.score(data, data.tests[Path(test.test).stem].items, fit(data))
        }

    return fit and remembered(folder / f"{'few' if is_few else 'all'}-baseline.json", measure)


def summary(runs: list[dict[str, float]]) -> str:
    scores = [run["score"] for run in runs]
    digits = 2 if max(scores) <= 1 else 1
    spread = f" ± {stdev(scores):.{digits}f}" if scores[1:] else ""
    return f"{fmean(scores):.{digits}f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tests", nargs="*", default=list(TESTS), help=", ".join(TESTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--untrained-seeds", type=int, default=3)
    parser.add_argument("--few", action="store_true", help=f"learn from {FEW} items")
    given = parser.parse_args()
    root, rows = given.folder, []
    root.mkdir(exist_ok=True)
    for name in given.tests:
        trained, untrained = (
            [fine_tuned(root, name, given.few, is_trained, seed) for seed in range(seeds)]
            for is_trained, seeds in ((True, given.seeds), (False, given.untrained_seeds))
        )
        classical = baseline(root, name, given.few)
        scores = [
            summary(runs) if runs else ""
            for runs in (trained, untrained, classical and [classical])
        ]
        pretraining = json.loads((root / f"{TESTS[name].language}.json").read_text())
        times = ([pretraining], trained, classical and [classical])
        rows.append(
            [
                name,
                *scores,
                *(
                    f"{fmean(r['seconds'] for r in runs) / 60:.1f}" if runs else ""
                    for runs in times
                ),
            ]
        )
    print(hardware(), end="\n\n")
    minutes = ["Minutes of pre-training", "of fine-tuning", "of the baseline"]
    print_row(["Test", "Pre-trained", "Not pre-trained", "Baseline", *minutes], header=True)
    for row in rows:
        print_row(row)


if __name__ == "__main__":
    main()
