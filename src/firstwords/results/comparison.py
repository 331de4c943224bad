"""What `compare` and `study` return."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from firstwords.core.display import html_table, text_table

from .types import number

FEWEST_SEEDS = 3


@dataclass(frozen=True, kw_only=True)
class Difference:
    """`score_a` less `score_b`, with a 95% interval and a two-sided `p`.

    `p_holm` is corrected for the whole table. `unit` says what was resampled.
    """

    task: str
    metric: str
    a: str
    b: str
    score_a: float
    score_b: float
    difference: float
    interval: tuple[float, float] | None
    p: float | None
    p_holm: float | None = None
    unit: str
    seeds: tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    comparisons: list[Difference]

    @property
    def notes(self) -> list[str]:
        fewest = min((min(row.seeds) for row in self.comparisons), default=FEWEST_SEEDS)
        if fewest >= FEWEST_SEEDS:
            return []
        return [
            f"With {fewest} seed{'s' * (fewest > 1)}, a difference is one between these models: "
            f"too few seeds for a claim about a method. Train {FEWEST_SEEDS} or more of each."
        ]

    def to_dict(self) -> dict[str, Any]:
        return {"comparisons": list(map(vars, self.comparisons)), "notes": self.notes}

    def __str__(self) -> str:
        return "\n".join([text_table(self._cells()), *self.notes])

    def _repr_html_(self) -> str:
        return html_table([*self._cells(), *([note] for note in self.notes)])

    def _cells(self) -> list[list[str]]:
        cells = [["task", "A", "B", "A - B", "95% interval", "p", "p (Holm)", "resampled"]]
        for row in self.comparisons:
            interval = " to ".join(number(end, row.metric) for end in row.interval or ())
            change = number(row.difference, row.metric, signed=True)
            cells.append([row.task, row.a, row.b, change, interval, _p(row.p), _p(row.p_holm)])
            cells[-1].append(row.unit)
        return cells


def _p(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


@dataclass(frozen=True, kw_only=True)
class StudyScore:
    """One condition on one task. `score` is the mean over `seeds`, and `spread` their deviation.

    `failed` and `waiting` count the seeds that have no result.
    """

    levels: dict[str, str]
    task: str
    metric: str = ""
    score: float | None = None
    interval: tuple[float, float] | None = None
    spread: float | None = None
    seeds: int = 0
    failed: int = 0
    waiting: int = 0

    def __str__(self) -> str:
        parts = [] if self.score is None else [number(self.score, self.metric)]
        if self.interval:
            parts.append("[{}, {}]".format(*(number(end, self.metric) for end in self.interval)))
        for count, word in ((self.failed, "failed"), (self.waiting, "not run")):
            if count:
                parts.append(f"({count} {word})" if self.seeds else word)
        return " ".join(parts)


@dataclass(frozen=True, kw_only=True)
class StudyResult:
    """`runs` has each distinct stage, with its `status`; in a dry run, with estimates too."""

    folder: Path
    runs: list[dict[str, Any]] = field(repr=False)
    scores: list[StudyScore] = field(default_factory=list)
    comparison: Comparison = field(default_factory=lambda: Comparison(comparisons=[]))
    report: Path | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "folder": str(self.folder),
            "runs": self.runs,
            "scores": list(map(vars, self.scores)),
            **self.comparison.to_dict(),
            "report": self.report and str(self.report),
        }

    def __str__(self) -> str:
        if self.report is None:
            return "\n".join([text_table(self._plan()), *self._errors()])
        tables = [text_table(score_cells(self.scores), 99)] if self.scores else []
        tables += [str(self.comparison)] if self.comparison.comparisons else []
        return "\n\n".join([*tables, *self._errors(), f"Wrote {self.report}"])

    def _repr_html_(self) -> str:
        if self.report is None:
            return html_table(self._plan())
        return html_table(score_cells(self.scores)) + self.comparison._repr_html_()

    def _errors(self) -> Iterator[str]:
        firsts: dict[str, dict[str, Any]] = {}
        for run in (run for run in self.runs if run.get("error")):
            firsts.setdefault(run["error"], run)
        for error, run in firsts.items():
            yield f"{run['name']}: {error}" + (f" See {run['log']}" if "log" in run else "")

    def _plan(self) -> list[list[str]]:
        left = [run for run in self.runs if run["status"] != "finished"]
        sums = {key: sum(run.get(key) or 0 for run in left) for key in ("seconds", "bytes")}
        is_known = all(run.get("seconds") is not None for run in left)
        name = f"{len(left):,} to run, one at a time" + ", of those estimated" * (not is_known)
        cells = [["stage", "does", "status", "minutes", "MB"]]
        for run in [*self.runs, {"name": name, "verb": "", "status": "", **sums}]:
            costs = [(run.get("seconds"), 60, 1), (run.get("bytes"), 1e6, 0)]
            shown = ["" if n is None else f"{n / unit:,.{digits}f}" for n, unit, digits in costs]
            cells.append([run["name"], run["verb"], run["status"], *shown])
        return cells


def score_cells(scores: list[StudyScore]) -> list[list[str]]:
    """A row for each condition, and a column for each task."""
    tasks = list(dict.fromkeys(score.task for score in scores))
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for score in scores:
        rows.setdefault(tuple(score.levels.values()), {})[score.task] = str(score)
    header = [*(scores[0].levels if scores else ()), *tasks]
    return [header, *([*levels, *(row.get(t, "") for t in tasks)] for levels, row in rows.items())]
