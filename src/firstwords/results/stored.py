"""Reading saved results, and grouping them over seeds."""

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
    """A saved result. `path` is its JSON summary, beside which its other files lie."""

    path: Path
    summary: dict[str, Any]

    @property
    def rows(self) -> Path:
        """The CSV file with a row per item."""
        return self.path.with_suffix(".csv")

    @property
    def seed_scores(self) -> list[float]:
        return list(self.summary["seed_scores"].values()) or [self.summary["score"]]

    def item_statistics(self) -> ItemStatistics | None:
        file = self.path.with_suffix(".npz")
        return ItemStatistics.load(file) if file.is_file() else None


def stored_results(path: Path) -> list[StoredResult]:
    """Read the results in a run, in a folder of results, or in one summary file."""
    folder = path / "results" if (path / "results").is_dir() else path
    files = sorted(folder.glob("*.json")) if folder.is_dir() else [path]
    found = (StoredResult(file, read_json(file)) for file in files if file.suffix == ".json")
    needed = {"task", "metric", "score", "seed_scores"}
    return [each for each in found if isinstance(each.summary, dict) and needed <= {*each.summary}]


@dataclass(frozen=True)
class SeedScores:
    """One system's results on one task, with the same settings, over its seeds."""

    results: Sequence[StoredResult]

    @property
    def first(self) -> dict[str, Any]:
        """The first result's summary, for the fields that all the seeds share."""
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
        """Return the mean over seeds of each of the `phenomena`, or of each of the `subsets`."""
        tables = [result.summary[level] for result in self.results]
        return {name: fmean(table.get(name, 0.0) for table in tables) for name in tables[0]}


def group_by_name(results: Iterable[StoredResult]) -> dict[str, SeedScores]:
    """Group results by file name, which has every setting that changes a score."""
    by_name: dict[str, list[StoredResult]] = {}
    for result in results:
        by_name.setdefault(result.path.stem, []).append(result)
    return {name: SeedScores(same) for name, same in by_name.items()}
