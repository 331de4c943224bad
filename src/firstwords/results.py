"""What the verbs return."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def beside(own: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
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
        return beside({k: v for k, v in vars(self).items() if k != "columns"}, self.columns)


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
    `rows` has one mapping per item, ready for `pandas.DataFrame(result.rows)`.
    """

    task: str
    metric: str
    score: float
    interval: tuple[float, float] | None = None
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

    def to_dict(self) -> dict[str, Any]:
        """The summary: everything but `rows`."""
        return {name: value for name, value in vars(self).items() if name != "rows"}

    def _repr_html_(self) -> str:
        return _html_table(summary_cells([self]))


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    results: list[TaskResult]

    def to_dict(self) -> dict[str, Any]:
        return {"results": [result.to_dict() for result in self.results]}

    def __str__(self) -> str:
        return text_table(summary_cells(self.results))

    def _repr_html_(self) -> str:
        return _html_table(summary_cells(self.results))


@dataclass(frozen=True, kw_only=True)
class Submission:
    """`file` is the one to hand in. `missing` says why each absent part is absent."""

    file: Path
    missing: dict[str, str]
    results: list[TaskResult]

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "file": str(self.file), **Evaluation(results=self.results).to_dict()}

    def __str__(self) -> str:
        parts = [str(Evaluation(results=self.results))] if self.results else []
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
        scores = _html_table(summary_cells(self.results)) if self.results else ""
        return _html_table(self._facts()) + scores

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


def summary_cells(results: Sequence[TaskResult], level: str = "") -> list[list[str]]:
    """A row for each result and, below it, for each part of its breakdown at this level."""
    cells = [["task", "scoring", "metric", "score", "95% interval", "items", "ties"]]
    for result in results:
        cells.append(
            [result.task, _scoring(result), result.metric, *_figures(result, vars(result))]
        )
        parts = [part for part in result.breakdown if part["level"] == level]
        if level == "subset" and not result.breakdown:
            parts = [{"name": name, "score": score} for name, score in result.subsets.items()]
        cells += [[f"  {part['name']}", "", "", *_figures(result, part)] for part in parts]
    return cells


def _figures(result: TaskResult, part: Mapping[str, Any]) -> list[str]:
    digits = {"accuracy": 1, "log_likelihood_gain": 1, "r2_gain": 2}.get(result.metric, 3)
    interval = " to ".join(f"{end:.{digits}f}" for end in part.get("interval") or ())
    counts = (f"{part[name]:,}" if name in part else "" for name in ("items", "ties"))
    return [f"{part['score']:.{digits}f}", interval, *counts]


def _scoring(result: TaskResult) -> str:
    temperature = f"T={result.temperature:g}" + " tuned on the test items" * result.tuned_on_test
    parts = [
        result.method,
        result.reduction,
        temperature if result.tuned_on_test or result.temperature != 1 else "",
        "word boundary" * result.word_boundary,
        "no start token" * (not result.start_token),
    ]
    return ", ".join(filter(None, parts))


def text_table(cells: Sequence[Sequence[str]], numbers_from: int = 3) -> str:
    """Aligned columns; those from `numbers_from` on are set to the right."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(widths[i]) if i >= numbers_from else cell.ljust(widths[i])
            for i, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )


def _html_table(cells: Sequence[Sequence[str]]) -> str:
    rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in cells)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
