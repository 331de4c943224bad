"""A fine-tuned model's result on labelled items."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from firstwords.core.console import say
from firstwords.results.stats.item_statistics import ItemStatistics
from firstwords.results.types import TaskResult, merge_columns

from .readers.items import Data
from .task_model import TaskModel
from .tasks.metrics import resampled_interval


def score_on(model: TaskModel, name: str, data: Data[Any], limit: int | None) -> TaskResult:
    """`data` has passed the task's `checked`."""
    items, counts = data.items[:limit], Counter(data.counts)
    judgement = model.task.judge(items, model.predict(items, counts, f"Testing on {name}"))
    groups: dict[str, int] = {}
    numbers = [groups.setdefault(item.group, len(groups) + 1) for item in items]
    numbered = enumerate(zip(items, numbers, judgement.rows, strict=True), 1)
    warnings = [
        f"{w}; a trivial answer scores {judgement.baseline:.3g}" for w in judgement.warnings
    ]
    report_counts(name, counts)
    for warning in warnings:
        say(f"Warning: on {name}, {warning}.")
    return TaskResult(
        task=name,
        metric=judgement.metric,
        score=judgement.score(np.ones(len(items))),
        interval=resampled_interval(judgement.score, numbers),
        baseline=judgement.baseline,
        items=len(items),
        left_out=sum(n for reason, n in counts.items() if reason.startswith("left_out")),
        counts=dict(+counts),
        warnings=warnings,
        limit=limit,
        method="fine-tuned",
        reduction="",
        variant="gold-predicates" * (getattr(model.task, "predicates", "") == "gold"),
        subsets=judgement.subsets,
        details=judgement.details,
        _item_statistics=ItemStatistics.of(
            judgement.score, numbers, "text", (item.texts for item in items)
        ),
        rows=[
            merge_columns({"item": n, "group": g, **row}, item.columns)
            for n, (item, g, row) in numbered
        ],
    )


def report_counts(name: str, counts: Mapping[str, int]) -> None:
    if parts := [f"{reason.replace('_', ' ')}: {n:,}" for reason, n in counts.items() if n]:
        say(f"In {name}, {'; '.join(parts)}.")
