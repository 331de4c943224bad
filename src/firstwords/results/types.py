"""What the verbs return."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firstwords.core.display import html_table, text_table

if TYPE_CHECKING:  # numpy would slow down `firstwords --help`
    from .stats.item_statistics import ItemStatistics

_DIGITS = {"accuracy": 1, "f1": 1, "mean": 1, "log_likelihood_gain": 1, "r2_gain": 2}


def merge_columns(own: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """Our row with a user's columns. Their `item` replaces ours; other clashes get `input_`."""
    row = dict(own)
    for name, value in columns.items():
        while name != "item" and name in row:
            name = f"input_{name}"
        row[name] = value
    return row


@dataclass(frozen=True)
class _Score:
    columns: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False, hash=False)

    def to_dict(self) -> dict[str, Any]:
        """With the other columns of the stimulus's row."""
        return merge_columns({k: v for k, v in vars(self).items() if k != "columns"}, self.columns)


@dataclass(frozen=True)
class SentenceScore(_Score):
    """`logprob` is the sum over the text's `tokens`, or their mean."""

    text: str
    logprob: float
    tokens: int


@dataclass(frozen=True)
class WordScore(_Score):
    """The surprisal of a whitespace-separated word. Items and positions count from 1."""

    item: int
    position: int
    word: str
    surprisal: float


@dataclass(frozen=True)
class TokenScore(_Score):
    """The surprisal of one of the tokenizer's pieces. Items and positions count from 1."""

    item: int
    position: int
    token: str
    surprisal: float


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """One suite's result. Accuracies are in percent, and intervals cover 95%.

    `breakdown` has each phenomenon's and each subset's accuracy, with its interval and ties.
    For a fine-tuned model, `baseline` is a trivial answer's score, and `counts` says what was cut
    or left out. Over several seeds, `score` is their mean and `spread` their standard deviation.
    `rows` has one mapping per item, ready for `pandas.DataFrame(result.rows)`.
    """

    task: str
    metric: str
    score: float
    interval: tuple[float, float] | None = None
    baseline: float | None = None
    spread: float | None = None
    seed_scores: dict[str, float] = field(default_factory=dict, repr=False)
    counts: dict[str, int] = field(default_factory=dict, repr=False)
    warnings: list[str] = field(default_factory=list, repr=False)
    items: int
    ties: int = 0
    left_out: int = 0
    limit: int | None
    method: str
    reduction: str
    temperature: float = 1.0
    tuned_on_test: bool = False
    word_boundary: bool = field(default=False, repr=False)
    start_token: bool = field(default=True, repr=False)
    # Any choice of the suite's own that changes the score.
    variant: str = field(default="", repr=False)
    subsets: dict[str, float] = field(repr=False)
    phenomena: dict[str, float] = field(default_factory=dict, repr=False)
    breakdown: list[dict[str, Any]] = field(default_factory=list, repr=False)
    details: dict[str, float] = field(default_factory=dict, repr=False)
    sweep: dict[str, float] = field(default_factory=dict, repr=False)
    rows: list[dict[str, Any]] = field(repr=False)
    _item_statistics: "ItemStatistics | None" = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The summary: everything but `rows`."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("rows", "_item_statistics")
        }

    def _repr_html_(self) -> str:
        return summary_html([self])


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    results: list[TaskResult]

    def to_dict(self) -> dict[str, Any]:
        return {"results": [result.to_dict() for result in self.results]}

    def __str__(self) -> str:
        return summary_text(self.results)

    def _repr_html_(self) -> str:
        return summary_html(self.results)


@dataclass(frozen=True, kw_only=True)
class Submission:
    """`file` is the one to hand in. `missing` says why each absent part is absent."""

    file: Path
    missing: dict[str, str]
    results: list[TaskResult]

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "file": str(self.file), **Evaluation(results=self.results).to_dict()}

    def __str__(self) -> str:
        kinds = (
            [r for r in self.results if (r.baseline is None) == kind] for kind in (True, False)
        )
        parts = [summary_text(results) for results in kinds if results]
        if self.missing:
            parts.append(text_table([["missing", "why"], *map(list, self.missing.items())]))
        return "\n\n".join([*parts, f"Wrote {self.file}"])


@dataclass(frozen=True, kw_only=True)
class TrainResult:
    """Tokens exclude padding; seconds cover the training steps only."""

    run: Path
    steps: int
    words_seen: int
    tokens_seen: int
    train_seconds: float
    parameters: int
    held_out_loss: float | None
    results: list[TaskResult]

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "run": str(self.run), **Evaluation(results=self.results).to_dict()}

    def __str__(self) -> str:
        tables = [text_table(self._facts(), numbers_from=2)]
        if self.results:
            tables.append(str(Evaluation(results=self.results)))
        return "\n\n".join(tables)

    def _repr_html_(self) -> str:
        scores = summary_html(self.results) if self.results else ""
        return html_table(self._facts()) + scores

    def _facts(self) -> list[list[str]]:
        facts = [
            ["model", str(self.run / "model")],
            ["parameters", f"{self.parameters:,}"],
            ["steps", f"{self.steps:,}"],
            ["words seen", f"{self.words_seen:,}"],
        ]
        if self.train_seconds:
            speed = self.tokens_seen / self.train_seconds
            facts.append(["training", f"{self.train_seconds:,.0f} s, {speed:,.0f} tokens/s"])
        if self.held_out_loss is not None:
            facts.append(["held-out loss", f"{self.held_out_loss:.3f}"])
        return facts


@dataclass(frozen=True, kw_only=True)
class FinetuneResult:
    """`models` has a folder for each task and seed. The totals are summed over those."""

    run: Path
    models: list[Path]
    steps: int
    words_seen: int
    tokens_seen: int
    train_seconds: float
    results: list[TaskResult]

    def to_dict(self) -> dict[str, Any]:
        paths = {"run": str(self.run), "models": list(map(str, self.models))}
        return {**vars(self), **paths, **Evaluation(results=self.results).to_dict()}

    def __str__(self) -> str:
        where = (
            f"The models are in {self.run}" if self.models[1:] else f"The model is {self.models[0]}"
        )
        return f"{summary_text(self.results)}\n\n{where}"

    def _repr_html_(self) -> str:
        return summary_html(self.results)


class Predictions(list[dict[str, Any]]):
    """A row for each item or, with tags and roles, each word or argument. Items count from 1."""

    def _repr_html_(self) -> str:
        names = list(self[0]) if self else []
        rows = [[str(row.get(name)) for name in names] for row in self[:100]]
        return html_table([names, *rows, *[["..."]] * (len(self) > 100)])


def number(value: float, metric: str, signed: bool = False) -> str:
    return f"{value:{'+' * signed}z.{_DIGITS.get(metric, 3)}f}"


def summary_cells(results: Sequence[TaskResult], level: str = "") -> list[list[str]]:
    """A row for each result and, below it, for each part of its breakdown at this level."""
    has_seeds = any(result.spread is not None for result in results)
    last = "baseline" if any(result.baseline is not None for result in results) else "ties"
    spread = "SD over seeds" if has_seeds else "95% interval"
    cells = [["task", "scoring", "metric", "score", spread, "items", last]]
    for result in results:
        figures = _figures(result, vars(result), last)
        cells.append([result.task, _scoring(result), result.metric, *figures])
        parts = [part for part in result.breakdown if part["level"] == level]
        if level == "subset" and not result.breakdown:
            parts = [{"name": name, "score": score} for name, score in result.subsets.items()]
        cells += [[f"  {part['name']}", "", "", *_figures(result, part, last)] for part in parts]
    return cells


def summary_text(results: Sequence[TaskResult], level: str = "") -> str:
    return "\n".join([text_table(summary_cells(results, level)), *warnings_of(results)])


def summary_html(results: Sequence[TaskResult]) -> str:
    notes = "".join(f"<p>{html.escape(warning)}</p>" for warning in warnings_of(results))
    return html_table(summary_cells(results)) + notes


def warnings_of(results: Sequence[TaskResult]) -> list[str]:
    return [f"{result.task}: {warning}." for result in results for warning in result.warnings]


def _figures(result: TaskResult, part: Mapping[str, Any], last: str) -> list[str]:
    def shown(value: float | None) -> str:
        return "" if value is None else number(value, result.metric)

    spread = shown(part.get("spread")) or " to ".join(map(shown, part.get("interval") or ()))
    items, ties = (f"{part[name]:,}" if name in part else "" for name in ("items", "ties"))
    return [shown(part["score"]), spread, items, ties if last == "ties" else shown(part.get(last))]


def _scoring(result: TaskResult) -> str:
    if result.baseline is not None:
        return ", ".join(filter(None, [result.method, result.variant.replace("-", " ")]))
    temperature = f"T={result.temperature:g}" + " tuned on the test items" * result.tuned_on_test
    parts = [
        result.method,
        result.reduction,
        temperature if result.tuned_on_test or result.temperature != 1 else "",
        "word boundary" * result.word_boundary,
        "no start token" * (not result.start_token),
    ]
    return ", ".join(filter(None, parts))
