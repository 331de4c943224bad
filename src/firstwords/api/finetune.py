"""`firstwords.finetune`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.core.settings import PositiveCount, checked, flatten
from firstwords.core.torchrun import is_main_process
from firstwords.finetuning.data import read_task_data
from firstwords.finetuning.run import FinetuneRun, Start
from firstwords.finetuning.tasks.named import SUITES, TaskSetup, named_setups, settings_of
from firstwords.results.result_files import save_result
from firstwords.results.stats.item_statistics import ItemStatistics
from firstwords.results.types import FinetuneResult, TaskResult
from firstwords.training.device import choose_device
from firstwords.training.loggers import require_loggers

from . import pages


def finetune(
    model: StrPath,
    task: str,
    out: StrPath,
    *,
    train: StrPath | None = None,
    dev: StrPath | None = None,
    test: StrPath | None = None,
    data: StrPath | None = None,
    epochs: float | None = None,
    adapt_epochs: float | None = None,
    seed: int | None = None,
    seeds: int = 1,
    set: Mapping[str, Any] | None = None,
    limit: int | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> FinetuneResult:
    """Fine-tune a model, keep the epoch that is best on dev data, export it and test it.

    The arguments are the flags of `firstwords finetune`. The same call resumes the work.
    """
    name, folder, chosen_device = task.lower(), Path(out).expanduser(), choose_device(device)
    seeds, limit = (
        checked(PositiveCount, seeds, "--seeds"),
        checked(PositiveCount | None, limit, "--limit"),
    )
    flags = {"seed": seed, "train.epochs": epochs, "adapt.epochs": adapt_epochs}
    changes = {**flatten(set or {}), **{k: v for k, v in flags.items() if v is not None}}
    jobs = task_setups(name, data, train, dev, test)
    is_suite = name in SUITES and not train
    if is_suite or seeds > 1:
        Run(folder).require_only_runs_inside()
    start = Start.of(model, trust_remote_code)
    runs = []
    for job in jobs:
        read = read_task_data(job, start.recipe(job, changes), encoding)
        for number in range(read.recipe.seed, read.recipe.seed + seeds):
            own = folder.joinpath(*[job.name] * is_suite, *[f"seed-{number}"] * (seeds > 1))
            runs.append(FinetuneRun(Run(own), start, replace(read.recipe, seed=number), read))
    for run in runs:
        run.require_free()
        require_loggers(run.recipe.train.mirrors)

    asked: dict[str, Any] = {
        "task": task,
        "train": train,
        "dev": dev,
        "test": test,
        "data": data,
        "set": changes,
    }
    asked |= {"seeds": seeds if seeds > 1 else None, "limit": limit, "out": "NEW"}
    asked |= {"encoding": None if encoding == "utf-8" else encoding}
    command = pages.command_line(
        "finetune", [model], {**asked, "trust_remote_code": trust_remote_code}
    )
    by_seed: dict[int, list[TaskResult]] = {}
    for run in runs:
        if runs[1:]:
            say(f"\n{run.run.folder}")
        run.train(chosen_device, command)
        if is_main_process():
            by_seed.setdefault(run.recipe.seed, []).extend(run.test(limit, chosen_device))
    if len(jobs) > 1:
        whole = Path(data).resolve().name if data and name == "msgs" else name
        for results in by_seed.values():
            results += _suite_mean(whole, results)
    results = [_over_seeds(list(by_seed), same) for same in zip(*by_seed.values(), strict=True)]
    for result in results if is_suite or seeds > 1 else ():
        save_result(result, folder / "results")
    pages.refresh_page(folder)
    totals = [run.run.record()["totals"] for run in runs]
    counted = ("steps", "words_seen", "tokens_seen", "train_seconds")
    return FinetuneResult(
        run=folder,
        models=[run.run.model for run in runs],
        results=results,
        **{key: sum(each[key] for each in totals) for key in counted},
    )


def task_setups(name: str, data: StrPath | None, *files: StrPath | None) -> list[TaskSetup]:
    train, dev, test = (Path(file).expanduser() if file else None for file in files)
    if train:
        if data:
            raise InputError("--data and --train both give the training file. Leave one out.")
        return [TaskSetup(name, settings_of(name), train, dev, {test.stem: test} if test else {})]
    if name in SUITES and (dev or test):
        raise InputError(f"{name} is a suite, with files of its own. Leave out --dev and --test.")
    return [
        job._replace(dev=dev or job.dev, tests={test.stem: test} if test else job.tests)
        for job in named_setups(name, data)
    ]


def _suite_mean(name: str, results: Sequence[TaskResult]) -> list[TaskResult]:
    """MSGS's leaves out the control tasks. In GLUE's, an MCC counts in percent."""
    biases = [result for result in results if result.metric == "bias"]
    parts = biases or results
    scales = [100 if result.metric == "mcc" and not biases else 1 for result in parts]
    scores = {part.task: scale * part.score for part, scale in zip(parts, scales, strict=True)}
    mean = TaskResult(
        task=name,
        metric="mean_bias" if biases else "mean",
        score=fmean(scores.values()),
        baseline=fmean(s * (part.baseline or 0) for part, s in zip(parts, scales, strict=True)),
        items=sum(part.items for part in parts),
        limit=parts[0].limit,
        method=parts[0].method,
        reduction="",
        subsets=scores,
        rows=[{"task": task, "score": score} for task, score in scores.items()],
    )
    return [mean]


def _over_seeds(seeds: Sequence[int], same: Sequence[TaskResult]) -> TaskResult:
    if len(same) == 1:
        return same[0]

    def means(tables: Sequence[Mapping[str, float]]) -> dict[str, float]:
        names = dict.fromkeys(name for table in tables for name in table)
        return {name: fmean(table.get(name, 0.0) for table in tables) for name in names}

    pairs, scores = list(zip(seeds, same, strict=True)), [result.score for result in same]
    item_statistics = [result._item_statistics for result in same if result._item_statistics]
    return replace(
        same[0],
        _item_statistics=ItemStatistics.over_seeds(item_statistics) if item_statistics else None,
        score=fmean(scores),
        interval=None,
        spread=stdev(scores),
        seed_scores={str(seed): result.score for seed, result in pairs},
        subsets=means([result.subsets for result in same]),
        details=means([result.details for result in same]),
        warnings=list(dict.fromkeys(w for result in same for w in result.warnings)),
        rows=[{"seed": seed, **row} for seed, result in pairs for row in result.rows],
    )
