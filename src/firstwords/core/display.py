"""Results as tables, for a terminal or a notebook."""

import html
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from firstwords.results.types import TaskResult

_DIGITS = {"accuracy": 1, "f1": 1, "mean": 1, "log_likelihood_gain": 1, "r2_gain": 2}


def number(value: float, metric: str, signed: bool = False) -> str:
    return f"{value:{'+' * signed}z.{_DIGITS.get(metric, 3)}f}"


def summary_cells(results: Sequence["TaskResult"], level: str = "") -> list[list[str]]:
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


def summary_text(results: Sequence["TaskResult"], level: str = "") -> str:
    return "\n".join([text_table(summary_cells(results, level)), *warnings_of(results)])


def summary_html(results: Sequence["TaskResult"]) -> str:
    notes = "".join(f"<p>{html.escape(warning)}</p>" for warning in warnings_of(results))
    return html_table(summary_cells(results)) + notes


def warnings_of(results: Sequence["TaskResult"]) -> list[str]:
    return [f"{result.task}: {warning}." for result in results for warning in result.warnings]


def _figures(result: "TaskResult", part: Mapping[str, Any], last: str) -> list[str]:
    def shown(value: float | None) -> str:
        return "" if value is None else number(value, result.metric)

    spread = shown(part.get("spread")) or " to ".join(map(shown, part.get("interval") or ()))
    items, ties = (f"{part[name]:,}" if name in part else "" for name in ("items", "ties"))
    return [shown(part["score"]), spread, items, ties if last == "ties" else shown(part.get(last))]


def _scoring(result: "TaskResult") -> str:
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


def html_table(cells: Sequence[Sequence[str]]) -> str:
    rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in cells)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def rough_duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"about {seconds / length:,.0f} {unit}"
    return f"about {seconds:.0f} seconds" if seconds >= 2 else "a second or two"
