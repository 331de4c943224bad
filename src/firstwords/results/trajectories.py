"""Results of a run's milestones, or of a study's runs: their files, and their means over seeds."""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field, FiniteFloat

from firstwords.core.errors import InputError
from firstwords.core.files import read_json_as, write_json
from firstwords.core.tables.write import write_table

from .result_files import result_name
from .result_table import flat_row
from .scores import with_labels
from .stats import bootstrap
from .stats.contrasts import metric_bounds
from .stats.item_statistics import Bounds
from .types import TaskResult, labelled_rows, with_fields

FOLDER = "trajectories"
FINAL = "final"


@dataclass(frozen=True)
class Point:
    """A checkpoint's score, with its interval over the items."""

    checkpoint: str
    words_seen: Annotated[int, Field(ge=0)]
    score: FiniteFloat
    interval: tuple[FiniteFloat, FiniteFloat] | None

    @classmethod
    def of(cls, result: TaskResult) -> "Point":
        labels = result.labels
        return cls(labels["checkpoint"], labels["words_seen"], result.score, result.interval)


@dataclass(frozen=True)
class Trajectory:
    """One run's scores on one test, from its first milestone to its final model."""

    task: str
    metric: str
    items_fingerprint: str
    points: Annotated[list[Point], Field(min_length=1)]

    @classmethod
    def of(cls, results: Sequence[TaskResult]) -> "Trajectory":
        last = results[-1]
        points = list(map(Point.of, results))
        return cls(last.task, last.metric, last.items_fingerprint, points)

    def save(self, results_folder: Path, name: str) -> None:
        content = {**vars(self), "points": list(map(vars, self.points))}
        write_json(results_folder / FOLDER / f"{name}.json", content)


def trajectory_name(results_folder: Path, result: TaskResult) -> str:
    """Return the name of a result's trajectory, with a number if another test has that name."""
    name = result_name(vars(result))
    for number in count(1):
        file = (
            results_folder / FOLDER / (f"{name}.json" if number == 1 else f"{name}-{number}.json")
        )
        with suppress(InputError):
            if read_json_as(file, Trajectory).items_fingerprint != result.items_fingerprint:
                continue
        break
    return file.stem


def compacted(result: TaskResult) -> TaskResult:
    """Return the result with its rows compressed until they are needed, as there may be many."""
    if callable(rows := vars(result)["rows"]):
        return result
    return with_fields(result, rows=partial(_expanded, zlib.compress(pickle.dumps(list(rows)), 1)))


def _expanded(rows: bytes) -> Any:
    return pickle.loads(zlib.decompress(rows))


def stored_trajectories(results_folder: Path) -> dict[str, Trajectory]:
    """Read the trajectories in a folder of results, by the names of their files."""
    files = sorted((results_folder / FOLDER).glob("[!.]*.json"))
    return {file.stem: read_json_as(file, Trajectory) for file in files}


def mean_over_seeds(points: Sequence[Point], metric: str) -> Point:
    """Average one checkpoint of several seeds. The interval covers both items and seeds."""
    seeds = bootstrap.Resampled([point.score for point in points], bounds=metric_bounds(metric))
    own: list[Bounds] = [point.interval for point in points if point.interval]
    interval = points[0].interval
    if points[1:]:
        interval = bootstrap.mean_of_intervals(seeds, own) if len(own) == len(points) else None
    words = round(fmean(point.words_seen for point in points))
    return Point(points[0].checkpoint, words, seeds.mean, interval)


def mean_trajectory(seeds: Sequence[Trajectory]) -> list[Point]:
    """Average each checkpoint over the seeds that have it."""
    by_checkpoint: dict[str, list[Point]] = {}
    for point in (point for seed in seeds for point in seed.points):
        by_checkpoint.setdefault(point.checkpoint, []).append(point)
    means = (mean_over_seeds(points, seeds[0].metric) for points in by_checkpoint.values())
    return sorted(means, key=lambda point: point.words_seen)


def trajectories_by_condition(results: Iterable[TaskResult]) -> dict[str, list[Trajectory]]:
    """Group one test's results into a trajectory for each seed of each condition."""
    runs: dict[str, dict[object, list[TaskResult]]] = {}
    for result in results:
        levels = (
            v for k, v in result.labels.items() if k not in ("seed", "checkpoint", "words_seen")
        )
        seeds = runs.setdefault(", ".join(levels), {})
        seeds.setdefault(result.labels.get("seed"), []).append(result)
    return {name: list(map(Trajectory.of, seeds.values())) for name, seeds in runs.items()}


def means_by_condition(results: Iterable[TaskResult]) -> list[dict[str, Any]]:
    """Return a row for each condition, checkpoint and test, as in `Evaluation.means`."""
    groups: dict[object, list[TaskResult]] = {}
    for result in results:
        labels = [item for item in result.labels.items() if item[0] not in ("seed", "words_seen")]
        groups.setdefault((*labels, result_name(vars(result))), []).append(result)
    rows = []
    for first, *others in groups.values():
        mean = mean_over_seeds(list(map(Point.of, (first, *others))), first.metric)
        low, high = mean.interval or (None, None)
        labels_of_mean = {k: v for k, v in first.labels.items() if k != "seed"}
        task = first.task + (", tuned on the test" if first.tuned_on_test else "")
        row = {"task": task, "metric": first.metric, "score": mean.score, "low": low, "high": high}
        labels_of_mean["words_seen"] = mean.words_seen
        rows.append(with_labels(labels_of_mean, row | {"seeds": 1 + len(others)}))
    return rows


def write_long_tables(folder: Path, name: str, results: Sequence[TaskResult]) -> None:
    """Write one test's scores, and all its items' rows, with each model's labels before them."""

    def item_rows() -> Iterator[dict[str, Any]]:
        return (row for result in results for row in labelled_rows(result))

    write_table(folder / FOLDER / f"{name}.csv", list(map(flat_row, results)))
    write_table(folder / FOLDER / f"{name}-items.csv", item_rows)
