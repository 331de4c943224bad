"""The sections of a psycholinguistic experiment: surprisal by region, and scores over training."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.results.summary import format_score
from firstwords.results.trajectories import (
    Point,
    Trajectory,
    mean_over_seeds,
    mean_trajectory,
    stored_trajectories,
)

from .figures import MAX_SERIES, Figure, Mean, means
from .page import Contents, ReportTable, Section
from .sections import Tasks, file_name

MAX_FIGURES, MAX_REGIONS = 12, 40
Breakdown = Sequence[Mapping[str, Any]]
_AXES = {"effect": "effect (nats)", "margin": "margin (nats)", "accuracy": "accuracy (%)"}


class SeedFolder(NamedTuple):
    """A folder of one run's results, with the levels of its condition and its seed."""

    levels: Mapping[str, str]
    seed: int | None
    folder: Path


def region_figure(name: str, title: str, by_seed: Sequence[Breakdown]) -> Figure | None:
    """Plot the mean surprisal of each region in each condition, if the results have regions."""
    cells: dict[tuple[int, str, str], list[Point]] = {}
    for part in (part for each in by_seed for part in each if part["level"] == "region"):
        key = part["position"], part["region"], part["condition"]
        cells.setdefault(key, []).append(Point("", 0, part["score"], part["interval"]))
    regions = sorted({(position, region) for position, region, _ in cells})
    if not 0 < len(regions) <= MAX_REGIONS:
        return None
    series: dict[str, list[Mean]] = {}
    for (position, region, condition), points in cells.items():
        mean = mean_over_seeds(points, "surprisal")
        x = regions.index((position, region))
        series.setdefault(condition, []).append(Mean(x, mean.score, mean.interval))
    over = "items and seeds" if by_seed[1:] else "items"
    caption = f"{title}: mean surprisal by region and condition, with 95% intervals over {over}."
    drawn = dict(islice(series.items(), MAX_SERIES))
    return means(name, caption, drawn, "region", "surprisal (nats)", [name for _, name in regions])


def regions(tasks: Tasks) -> Contents:
    """Plot each distinct set of regions. The contrasts of one suite share theirs."""
    figures: dict[str, Figure] = {}
    for task, systems in tasks.items():
        for system, scores in systems.items():
            by_seed = [result.summary["breakdown"] for result in scores.results]
            title = ", ".join(filter(None, [task, system]))
            if figure := region_figure(file_name(f"{title} regions"), title, by_seed):
                key = repr([[p for p in each if p["level"] == "region"] for each in by_seed])
                figures.setdefault(key, figure)
    if figures:
        yield Section("Surprisal by region", figures=list(figures.values())[:MAX_FIGURES])


def trajectory_figure(name: str, by_condition: Mapping[str, Sequence[Trajectory]]) -> Figure:
    """Plot each condition's score against words seen, as the mean over its seeds."""
    first = next(iter(by_condition.values()))[0]
    series = {
        condition: [Mean(p.words_seen, p.score, p.interval) for p in mean_trajectory(seeds)]
        for condition, seeds in islice(by_condition.items(), MAX_SERIES)
    }
    over = "items and seeds" if any(seeds[1:] for seeds in by_condition.values()) else "items"
    caption = f"{first.task} over training, with 95% intervals over {over}."
    label = _AXES.get(first.metric, first.metric.replace("_", " "))
    has_zero = first.metric in ("effect", "margin")
    return means(
        file_name(f"{name} trajectory"), caption, series, "words seen", label, zero=has_zero
    )


def trajectories(folders: Iterable[SeedFolder]) -> Contents:
    """Plot and tabulate each test that `eval --milestones` has saved in these folders."""
    tests: dict[tuple[str, str], dict[str, dict[int | None, Trajectory]]] = {}
    records: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for levels, seed, folder in folders:
        for name, trajectory in stored_trajectories(folder).items():
            key = name, trajectory.items_fingerprint
            seeds = tests.setdefault(key, {}).setdefault(", ".join(levels.values()), {})
            # A study's stage and a later `eval` may both have tested one run.
            if seeds.setdefault(seed, trajectory) is trajectory:
                labels = {**levels, **({} if seed is None else {"seed": seed})}
                records.setdefault(key, []).extend(labels | _record(p) for p in trajectory.points)
    figures, tables = [], []
    for key, conditions in tests.items():
        by_condition = {name: list(seeds.values()) for name, seeds in conditions.items()}
        figures.append(trajectory_figure(key[0], by_condition))
        task = next(iter(by_condition.values()))[0].task
        tables.append(ReportTable(figures[-1].name, _cells(by_condition), 0, records[key], task))
    if figures:
        yield Section("Trajectories", figures=figures, tables=tables)


def _record(point: Point) -> dict[str, Any]:
    low, high = point.interval or (None, None)
    return {"words_seen": point.words_seen, "score": point.score, "low": low, "high": high}


def _cells(by_condition: Mapping[str, Sequence[Trajectory]]) -> list[list[str]]:
    """Return a table with a row for each checkpoint, and a column for each condition."""
    first = next(iter(by_condition.values()))[0]
    rows: dict[str, dict[str, Point]] = {}
    for condition, seeds in by_condition.items():
        for point in mean_trajectory(seeds):
            rows.setdefault(point.checkpoint, {})[condition] = point

    def shown(point: Point | None) -> str:
        numbers = [point.score, *(point.interval or ())] if point else []
        score, *ends = [format_score(number, first.metric) for number in numbers] or [""]
        return f"{score} [{', '.join(ends)}]" if ends else score

    cells = [["words seen", *(name or first.task for name in by_condition)]]
    for points in sorted(rows.values(), key=lambda row: next(iter(row.values())).words_seen):
        words = {point.words_seen for point in points.values()}
        label = "at the end" if len(words) > 1 else f"{words.pop():,}"
        cells.append([label, *(shown(points.get(name)) for name in by_condition)])
    return cells
