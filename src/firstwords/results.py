"""What the verbs return."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class SentenceScore:
    """`logprob` is in nats: a sum over tokens, or their mean under holistic scoring."""

    text: str
    logprob: float


@dataclass(frozen=True)
class WordScore:
    """The surprisal, in nats, of a whitespace-separated word. Items count from 1."""

    item: int
    word: str
    surprisal: float


@dataclass(frozen=True)
class TokenScore:
    """The surprisal, in nats, of one of the tokenizer's pieces. Items count from 1."""

    item: int
    token: str
    surprisal: float


@dataclass(frozen=True, kw_only=True)
class TaskResult:
    """One suite's result. `score` is the unweighted mean of `subsets`, in percent.

    `rows` has one mapping per item, ready for `pandas.DataFrame(result.rows)`.
    """

    task: str
    metric: str
    score: float
    items: int
    subsets: dict[str, float] = field(repr=False)
    method: str
    ties: int
    limit: int | None
    rows: list[dict[str, Any]] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The summary: everything but `rows`."""
        return {name: value for name, value in vars(self).items() if name != "rows"}

    def _repr_html_(self) -> str:
        return _html_table(_summary_cells([self]))


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    results: list[TaskResult]

    def to_dict(self) -> dict[str, Any]:
        return {"results": [result.to_dict() for result in self.results]}

    def __str__(self) -> str:
        return text_table(_summary_cells(self.results))

    def _repr_html_(self) -> str:
        return _html_table(_summary_cells(self.results))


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
        scores = _html_table(_summary_cells(self.results)) if self.results else ""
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


def _summary_cells(results: Sequence[TaskResult]) -> list[list[str]]:
    return [["task", "method", "metric", "score", "items", "ties"]] + [
        [r.task, r.method, r.metric, f"{r.score:.1f}", f"{r.items:,}", f"{r.ties:,}"]
        for r in results
    ]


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
