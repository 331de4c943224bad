"""The result classes of `compare` and `study`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from firstwords.core.display import html_table, text_table

from .result_table import ResultTable, as_tables
from .summary import format_score

MIN_SEEDS = 3


@dataclass(frozen=True, kw_only=True)
class Difference:
    """The difference between two systems on one task.

    Attributes:
        task: The name of the suite or test set.
        metric: What the scores measure.
        a: The name of the first system.
        b: The name of the system that is subtracted.
        score_a: A's mean score over its seeds.
        score_b: B's mean score over its seeds.
        difference: `score_a` minus `score_b`.
        interval: The difference's 95% confidence interval, or None if nothing could be resampled.
        p: The two-sided p value, or None if nothing could be resampled.
        p_holm: `p` after Holm's correction for all the rows of the comparison.
        unit: What was resampled, such as `paradigm` or `seed and item`.
        seeds: The number of seeds of A, and of B.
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
    """What `compare` returns.

    Attributes:
        comparisons: A difference for each task and pair of systems.
        cautions: What was left out, counted once or scored differently. `notes` has these too.
    """

    comparisons: list[Difference]
    cautions: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        as_tables(self, "comparisons")

    def to_frame(self) -> Any:
        """Return a `pandas.DataFrame` with a row for each difference."""
        return ResultTable(self.comparisons).to_frame()

    @property
    def notes(self) -> list[str]:
        """Cautions about the comparison, such as that it has too few seeds."""
        fewest = min((min(row.seeds) for row in self.comparisons), default=MIN_SEEDS)
        note = (
            f"With too few seeds ({fewest}), a difference holds only for these particular models. "
            f"For a claim about a method, train {MIN_SEEDS} or more seeds of each."
        )
        return [*self.cautions, note] if fewest < MIN_SEEDS else list(self.cautions)

    def to_dict(self) -> dict[str, Any]:
        """Return the differences and the notes, ready for JSON."""
        return {"comparisons": list(map(vars, self.comparisons)), "notes": self.notes}

    def __str__(self) -> str:
        return "\n".join([text_table(self._cells()), *self.notes])

    def _repr_html_(self) -> str:
        return html_table([*self._cells(), *([note] for note in self.notes)])

    def _cells(self) -> list[list[str]]:
        cells = [["task", "A", "B", "A - B", "95% interval", "p", "p (Holm)", "resampled"]]
        for row in self.comparisons:
            interval = " to ".join(format_score(end, row.metric) for end in row.interval or ())
            change = format_score(row.difference, row.metric, signed=True)
            p_values = map(_format_p, (row.p, row.p_holm))
            cells.append([row.task, row.a, row.b, change, interval, *p_values, row.unit])
        return cells


def _format_p(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


@dataclass(frozen=True, kw_only=True)
class Effect:
    """A main effect of one of a study's factors, or an interaction of several, on one task.

    Attributes:
        task: The name of the suite or test set.
        metric: What the scores measure.
        term: The factor or, for an interaction, the factors with ` x ` between them.
        contrast: The levels that are subtracted, such as `(large - small) x (yes - no)`.
        estimate: That difference, averaged over the levels of the other factors.
        interval: Its 95% confidence interval over seeds and items, if there is one.
        p: The two-sided p value, or None if nothing could be resampled.
        p_holm: `p` after Holm's correction for all the study's effects.
        conditions: The number of conditions that it rests on.
    """

    task: str
    metric: str
    term: str
    contrast: str
    estimate: float
    interval: tuple[float, float] | None
    p: float | None
    p_holm: float | None = None
    conditions: int


def effect_cells(effects: list[Effect]) -> list[list[str]]:
    cells = [["task", "effect", "contrast", "estimate", "95% interval", "p", "p (Holm)"]]
    for row in effects:
        interval = " to ".join(format_score(end, row.metric) for end in row.interval or ())
        estimate = format_score(row.estimate, row.metric, signed=True)
        p_values = map(_format_p, (row.p, row.p_holm))
        cells.append([row.task, row.term, row.contrast, estimate, interval, *p_values])
    return cells


@dataclass(frozen=True, kw_only=True)
class StudyScore:
    """The score of one of a study's conditions on one task.

    Attributes:
        levels: The condition, as the level of each factor.
        task: The name of the suite or test set.
        metric: What the score measures. Empty if no seed has a result.
        score: The mean over seeds, or None if no seed has a result.
        interval: The mean's 95% confidence interval, over seeds and items.
        spread: The standard deviation over seeds, if there are several.
        seeds: The number of seeds that have a result.
        failed: The number of seeds whose stage failed.
        waiting: The number of seeds whose stage has not run yet, or has lost its result.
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
        parts = [] if self.score is None else [format_score(self.score, self.metric)]
        if self.interval:
            parts.append(
                "[{}, {}]".format(*(format_score(end, self.metric) for end in self.interval))
            )
        for count, word in ((self.failed, "failed"), (self.waiting, "not run")):
            if count:
                parts.append(f"({count} {word})" if self.seeds else word)
        return " ".join(parts)


@dataclass(frozen=True, kw_only=True)
class StudyResult:
    """What `study` returns.

    Attributes:
        folder: The study's folder.
        runs: Each distinct stage, with its `id`, `name`, `verb` and `status`, and its `error` if it
            failed. A dry run adds estimates of `seconds` and `bytes`.
        scores: A score for each condition and task.
        comparison: Each level of a compared factor, minus the factor's first level.
        report: The path of the HTML report, or None after a dry run or if it could not be written.
        effects: With several factors, each main effect and interaction.
    """

    folder: Path
    runs: list[dict[str, Any]] = field(repr=False)
    scores: list[StudyScore] = field(default_factory=list)
    comparison: Comparison = field(default_factory=lambda: Comparison(comparisons=[]))
    report: Path | None = None
    effects: list[Effect] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        as_tables(self, "runs", "scores", "effects")

    def to_frame(self) -> Any:
        """Return a `pandas.DataFrame` with a row for each condition and task."""
        return ResultTable(self.scores).to_frame()

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, ready for JSON."""
        return {
            "folder": str(self.folder),
            "runs": self.runs,
            "scores": list(map(vars, self.scores)),
            **self.comparison.to_dict(),
            "effects": list(map(vars, self.effects)),
            "report": self.report and str(self.report),
        }

    def __str__(self) -> str:
        if self._is_a_plan:
            return "\n".join([text_table(self._plan()), *self._errors()])
        tables = [text_table(score_cells(self.scores), 99)] if self.scores else []
        tables += [text_table(effect_cells(self.effects))] if self.effects else []
        tables += [str(self.comparison)] if self.comparison.comparisons else self.comparison.notes
        written = [f"Wrote {self.report}"] if self.report else []
        return "\n\n".join([*tables, *self._errors(), *written])

    def _repr_html_(self) -> str:
        if self._is_a_plan:
            return html_table(self._plan())
        effects = html_table(effect_cells(self.effects)) if self.effects else ""
        return html_table(score_cells(self.scores)) + effects + self.comparison._repr_html_()

    @property
    def _is_a_plan(self) -> bool:
        return self.report is None and not self.scores

    def _errors(self) -> Iterator[str]:
        """Yield each distinct error once, with the first stage that had it."""
        first_runs: dict[str, dict[str, Any]] = {}
        for run in (run for run in self.runs if run.get("error")):
            first_runs.setdefault(run["error"], run)
        for error, run in first_runs.items():
            yield f"{run['name']}: {error}" + (f" See {run['log']}" if "log" in run else "")

    def _plan(self) -> list[list[str]]:
        """Return a dry run's table: each stage with its estimated cost, and then the total."""
        pending = [run for run in self.runs if run["status"] != "finished"]
        sums = {key: sum(run.get(key) or 0 for run in pending) for key in ("seconds", "bytes")}
        is_known = all(run.get("seconds") is not None for run in pending)
        name = f"{len(pending):,} to run, one at a time{'' if is_known else ', of those estimated'}"
        cells = [["stage", "does", "status", "minutes", "MB"]]
        for run in [*self.runs, {"name": name, "verb": "", "status": "", **sums}]:
            costs = [(run.get("seconds"), 60, 1), (run.get("bytes"), 1e6, 0)]
            shown = ["" if n is None else f"{n / unit:,.{digits}f}" for n, unit, digits in costs]
            cells.append([run["name"], run["verb"], run["status"], *shown])
        return cells


def score_cells(scores: list[StudyScore]) -> list[list[str]]:
    """Return a table with a row for each condition and a column for each task."""
    tasks = list(dict.fromkeys(score.task for score in scores))
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for score in scores:
        rows.setdefault(tuple(score.levels.values()), {})[score.task] = str(score)
    header = [*(scores[0].levels if scores else ()), *tasks]
    return [header, *([*levels, *(row.get(t, "") for t in tasks)] for levels, row in rows.items())]
