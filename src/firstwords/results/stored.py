"""Reading saved results, which may be damaged or lie among other programs' files."""

import csv
import math
from collections.abc import Iterator, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache, cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from firstwords.core.errors import InputError
from firstwords.core.files import MAX_LINE_CHARACTERS, read_json, read_json_as, unguarded
from firstwords.core.fingerprints import fingerprint

from .stats.item_statistics import ItemStatistics
from .types import TaskResult

# The first release saved no per-item statistics for these metrics, and did not list its files.
_WITHOUT_STATISTICS = ("mean", "mean_bias", "pearson")


@dataclass(frozen=True)
class StoredResult:
    """A saved result. `path` is its JSON summary, beside which its other files lie.

    The summary has the fields of `TaskResult`, and under `files` a hash of each of the other files.
    """

    path: Path
    summary: dict[str, Any] = field(compare=False)

    @classmethod
    def read(cls, path: Path) -> "StoredResult":
        summary = read_json_as(path, _summary_type()).model_dump()
        scores = [summary["score"], *summary["seed_scores"].values(), *(summary["interval"] or ())]
        if not all(map(math.isfinite, [*scores, summary["temperature"]])):
            raise InputError(f"{path} has a score or a temperature that is not a number.")
        return cls(path, summary)

    @property
    def rows(self) -> Path:
        """The CSV file with a row per item."""
        return self.path.with_suffix(".csv")

    @property
    def seed_scores(self) -> list[float]:
        return list(self.summary["seed_scores"].values()) or [self.summary["score"]]

    def as_task_result(self, title: str) -> TaskResult:
        """Return the result under a title, without its rows and its breakdown."""
        kept = {key: value for key, value in self.summary.items() if key != "files"}
        return replace(TaskResult(**kept, rows=[]), task=title, breakdown=[])

    def is_as_saved(self, suffix: str) -> bool:
        """Say whether one of the result's files is known to be unchanged."""
        file, saved = self.path.with_suffix(suffix), self.summary["files"].get(suffix)
        return bool(saved) and file.is_file() and fingerprint([file]) == saved

    def item_statistics(self) -> ItemStatistics | None:
        """Return None if the result never had any, and raise `InputError` if they are lost."""
        file, listed = self.path.with_suffix(".npz"), self.summary["files"]
        is_expected = (
            ".npz" in listed if listed else self.summary["metric"] not in _WITHOUT_STATISTICS
        )
        if not is_expected and (listed or not file.exists()):
            return None
        if listed and file.is_file() and not self.is_as_saved(".npz"):
            raise InputError(f"{file} is damaged.")
        return ItemStatistics.load(file)

    def read_rows(self) -> Iterator[list[str]]:
        """Yield the CSV's header and rows, without the `'` that keeps a cell from being a formula.

        A file that is no longer a whole, comma-separated UTF-8 table raises `InputError`.
        """
        csv.field_size_limit(MAX_LINE_CHARACTERS)
        width, count = 0, 0
        try:
            with self.rows.open(encoding="utf-8-sig", newline="") as file:
                for row in filter(any, csv.reader(file, strict=True)):
                    width, count = width or len(row), count + 1
                    if not 1 < width == len(row):
                        raise csv.Error
                    yield list(map(unguarded, row))
        except OSError as error:
            raise InputError(f"Cannot read {self.rows}: {error.strerror}.") from None
        except (UnicodeError, csv.Error):
            raise InputError(f"{self.rows} is not comma-separated UTF-8 any more.") from None
        is_mean = self.summary["metric"].startswith("mean")  # which has a row for each task
        if count <= (1 if is_mean else max(self.summary["items"], 1)) * len(self.seed_scores):
            raise InputError(f"{self.rows} has lost rows.")


@cache
def _summary_type() -> Any:
    from pydantic import create_model

    declared: dict[str, Any] = {"files": (dict[str, str], {})}
    for each in fields(TaskResult):
        default = each.default if each.default_factory is MISSING else each.default_factory()
        if each.name not in ("rows", "_item_statistics"):
            declared[each.name] = (each.type, ... if default is MISSING else default)
    return create_model("Summary", __config__={"protected_namespaces": ()}, **declared)


class FoundResults(NamedTuple):
    """The results in a place, and a sentence about each one there that cannot be read."""

    results: list[StoredResult]
    problems: list[str]


def find_results(path: Path) -> FoundResults:
    """Read the results in a run, a folder of results or one summary, and pass over other files."""
    folder, found = path / "results" if (path / "results").is_dir() else path, FoundResults([], [])
    files = sorted(folder.glob("[!.]*.json"), key=lambda f: f.stem) if folder.is_dir() else [path]
    for file in (file for file in files if file.suffix == ".json" and file.is_file()):
        try:
            found.results.append(StoredResult.read(file))
        except InputError:
            if _was_a_result(file):
                found.problems.append(f"{file} is damaged, and so is left out. Test again.")
    return found


def _was_a_result(file: Path) -> bool:
    try:
        content = read_json(file)
    except InputError:
        return any(file.with_suffix(suffix).exists() for suffix in (".csv", ".npz"))
    has_our_keys = isinstance(content, dict) and "seed_scores" in content
    return has_our_keys or file.with_suffix(".npz").exists()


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
