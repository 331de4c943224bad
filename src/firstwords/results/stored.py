"""Stored results, gathered over seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from firstwords.core.files import read_json

from .stats.item_statistics import ItemStatistics


@dataclass(frozen=True)
class StoredResult:
    """One result's files. `path` is that of its summary."""

    path: Path
    summary: dict[str, Any]

    @property
    def rows(self) -> Path:
        return self.path.with_suffix(".csv")

    @property
    def seed_scores(self) -> list[float]:
        return list(self.summary["seed_scores"].values()) or [self.summary["score"]]

    def item_statistics(self) -> ItemStatistics | None:
        file = self.path.with_suffix(".npz")
        return ItemStatistics.load(file) if file.is_file() else None


def stored_results(place: Path) -> list[StoredResult]:
    """In a run, in a folder of results, or in one summary."""
    folder = place / "results" if (place / "results").is_dir() else place
    files = sorted(folder.glob("*.json")) if folder.is_dir() else [place]
    found = (StoredResult(file, read_json(file)) for file in files if file.suffix == ".json")
    needed = {"task", "metric", "score", "seed_scores"}
    return [each for each in found if isinstance(each.summary, dict) and needed <= {*each.summary}]


@dataclass(frozen=True)
class SeedScores:
    """The results of one system on one task, by one method."""

    results: Sequence[StoredResult]

    @property
    def first(self) -> dict[str, Any]:
        return self.results[0].summary

    @cached_property
    def by_seed(self) -> list[float]:
        return [score for result in self.results for score in result.seed_scores]

    @property
    def mean(self) -> float:
        return fmean(self.by_seed)

    @property
    def spread(self) -> float | None:
        return stdev(self.by_seed) if self.by_seed[1:] else None

    def parts(self, level: str) -> dict[str, float]:
        """The means of its `phenomena` or `subsets`."""
        tables = [result.summary[level] for result in self.results]
        return {name: fmean(table.get(name, 0.0) for table in tables) for name in tables[0]}


def gathered(results: Iterable[StoredResult]) -> dict[str, SeedScores]:
    """By the files' name, which has all that changes a score."""
    by_name: dict[str, list[StoredResult]] = {}
    for result in results:
        by_name.setdefault(result.path.stem, []).append(result)
    return {name: SeedScores(same) for name, same in by_name.items()}
