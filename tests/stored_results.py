"""Saved results of simulated classifiers, which need no model."""

import json
from dataclasses import replace

import numpy as np

from firstwords import TaskResult
from firstwords.core.fingerprints import value_fingerprint
from firstwords.finetuning.evaluation import mean_over_seeds
from firstwords.finetuning.tasks.metrics import class_score
from firstwords.results.result_files import save_result
from firstwords.results.stats.bootstrap import score_interval
from firstwords.results.stats.item_statistics import ItemStatistics


def classified(
    model=1,
    gold=(0, 1) * 30,
    *,
    task="test",
    metric="accuracy",
    texts="café",
    subsets=None,
    groups=None,
    copies=1,
    flipped=False,
):
    """The result of the model with this number. `flipped` reverses its order of the classes."""
    classes, rng = max(gold) + 1, np.random.default_rng(model)
    predicted = np.where(rng.random(len(gold)) < 0.7, gold, (np.array(gold) + 1) % classes)
    items, gold, predicted, odds = (
        np.repeat(each, copies).tolist()
        for each in (range(len(gold)), gold, predicted, rng.random(len(gold)))
    )
    subsets = subsets or [item % 2 for item in items]
    groups = items if groups is None else groups.tolist()
    rows = [
        {"item": item, "group": group + 1, "subset": "+-abcd"[subset] + "gap"}
        | {"text": f"{texts} {item}", "label": said, "probability": odd, "gold": right}
        for item, group, subset, said, odd, right in zip(
            items, groups, subsets, predicted, odds, gold, strict=True
        )
    ]
    numbers = [np.subtract(classes - 1, each) if flipped else each for each in (gold, predicted)]
    terms = class_score(metric, *numbers, classes)
    statistics = ItemStatistics.of(terms, groups, "text", [row["text"] for row in rows])
    score = terms(np.ones(len(rows)))
    return TaskResult(
        task=task,
        metric=metric,
        score=score,
        interval=score_interval(score, statistics) if classes == 2 else None,
        items=len(rows),
        limit=None,
        method="fine-tuned",
        reduction="",
        subsets={},
        rows=rows,
        model_fingerprint=value_fingerprint([model, flipped]),
        items_fingerprint=value_fingerprint([texts, gold, subsets]),
        _item_statistics=statistics,
    )


def saved(folder, model=1, released=False, **design):
    """Save one model's result, or the mean over a list of them, and return the summary's path."""
    seeds = model if isinstance(model, list) else [model]
    result = mean_over_seeds(seeds, [classified(seed, **design) for seed in seeds])
    path = save_result(result, folder)
    return as_released(path) if released else path


def as_released(path):
    """Take out of a result's files what the first release did not store, and escape as it did."""
    summary, statistics = (
        json.loads(path.read_text()),
        ItemStatistics.load(path.with_suffix(".npz")),
    )
    for key in ("files", "model_fingerprint", "items_fingerprint"):
        del summary[key]
    path.write_text(json.dumps(summary))
    replace(statistics, items=None).save(path.with_suffix(".npz"))
    rows = path.with_suffix(".csv")
    rows.write_bytes(rows.read_bytes().replace(b",+gap", b",'+gap").replace(b",-gap", b",'-gap"))
    return path
