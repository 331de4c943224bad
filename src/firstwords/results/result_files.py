"""Saving a result: a JSON summary, a CSV row per item, and the statistics that `compare` needs."""

from pathlib import Path

from firstwords.core.files import write_json
from firstwords.core.tables.write import write_table

from .types import TaskResult


def save_result(result: TaskResult, folder: Path) -> None:
    """Save a result under a name that has every setting that changes the score.

    A result therefore never replaces one that was measured differently.
    """
    parts = [
        result.task,
        result.method,
        result.reduction != ("mean" if result.method == "holistic" else "sum") and result.reduction,
        "tuned" if result.tuned_on_test else result.temperature != 1 and f"T{result.temperature:g}",
        result.word_boundary and "boundary",
        not result.start_token and "nostart",
        result.variant,
        result.limit and f"first{result.limit}",
    ]
    name = "-".join(str(part) for part in parts if part)
    write_table(folder / f"{name}.csv", result.rows)
    if result._item_statistics:
        result._item_statistics.save(folder / f"{name}.npz")
    write_json(folder / f"{name}.json", result.to_dict())
