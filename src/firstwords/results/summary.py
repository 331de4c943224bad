"""Results as tables of text, for terminals, notebooks, model cards and reports."""

import html
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from firstwords.core.display import html_table, text_table

if TYPE_CHECKING:  # the result classes display themselves through this module
    from .types import SourceFit, TaskResult

_SECOND_FIGURES = {
    "bits_per_byte": "{bits_per_word:.2f} bits per word, or a perplexity of {word_perplexity:,.6g}",
    "margin": "the accuracy is {accuracy:.1f}",
}
# The parts of a result's `variant` that the summary shows.
_OPTION = re.compile("(rewrite|unigrams)-")
_DIGITS = {"accuracy": 1, "f1": 1, "mean": 1, "log_likelihood_gain": 1, "r2_gain": 2}


def format_score(value: float, metric: str, signed: bool = False) -> str:
    """Format a score with the number of decimals that is usual for its metric."""
    return f"{value:{'+' if signed else ''}z.{_DIGITS.get(metric, 3)}f}"


def summary_cells(results: Sequence["TaskResult"], level: str = "") -> list[list[str]]:
    """Return a table with a header and a row for each result.

    With a `level` (`phenomenon`, `subset` or `region`), each row is followed by its breakdown.
    """
    has_seeds = any(result.spread is not None for result in results)
    last = "baseline" if any(result.baseline is not None for result in results) else "ties"
    spread = "SD over seeds" if has_seeds else "95% interval"
    labels = _shown_labels([result.labels for result in results])
    cells = [[*labels, "task", "scoring", "metric", "score", spread, "items", last]]
    for result in results:
        columns = _score_columns(result.metric, vars(result), last)
        model = [_label(result.labels.get(name, "")) for name in labels]
        cells.append([*model, result.task, _describe_scoring(result), result.metric, *columns])
        parts = [part for part in result.breakdown if part["level"] == level]
        if level == "subset" and not result.breakdown:
            parts = [{"name": name, "score": score} for name, score in result.subsets.items()]
        for part in parts:
            # A region's score is a surprisal, whatever the result's own metric is.
            metric = "surprisal" if level == "region" else result.metric
            name = [f"  {part['name']}", "", "" if metric == result.metric else metric]
            cells.append([*[""] * len(labels), *name, *_score_columns(metric, part, last)])
    return cells


def mean_cells(means: Sequence[Mapping[str, Any]]) -> list[list[str]]:
    numbers = ("score", "low", "high", "seeds")
    names = [name for name in _shown_labels(means) if name not in numbers]
    cells = [[*names, "score", "95% interval", "seeds"]]
    for mean in means:
        score, *ends = (mean[name] for name in numbers[:3] if mean[name] is not None)
        interval = " to ".join(format_score(end, mean["metric"]) for end in ends)
        shown = [format_score(score, mean["metric"]), interval, str(mean["seeds"])]
        cells.append([*(_label(mean.get(name, "")) for name in names), *shown])
    return cells


def source_cells(fits: Sequence["SourceFit"]) -> list[list[str]]:
    by = "" if fits[0].method == "causal" else f", by {fits[0].method}"
    cells = [["source", "words", "pieces/word", "pieces/character", f"held-out bits/byte{by}"]]
    for fit in fits:
        rates = (fit.pieces_per_word, fit.pieces_per_character, fit.bits_per_byte)
        cells.append(
            [fit.name, f"{fit.words:,}", *("" if r is None else f"{r:.2f}" for r in rates)]
        )
    return cells


def _shown_labels(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return [name for name in dict.fromkeys(n for row in rows for n in row) if name != "checkpoint"]


def _label(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)


def summary_text(results: Sequence["TaskResult"], level: str = "") -> str:
    cells = summary_cells(results, level)
    return "\n".join([text_table(cells, len(cells[0]) - 4), *note_lines(results)])


def summary_html(results: Sequence["TaskResult"]) -> str:
    notes = "".join(f"<p>{html.escape(note)}</p>" for note in note_lines(results))
    return html_table(summary_cells(results)) + notes


def note_lines(results: Sequence["TaskResult"]) -> list[str]:
    """Return the second figure of each single result that has one, and then the warnings."""
    shown = (result for result in results if result.metric in _SECOND_FIGURES and not result.labels)
    figures = [f"{r.task}: {_SECOND_FIGURES[r.metric].format_map(r.details)}." for r in shown]
    return figures + warning_lines(results)


def warning_lines(results: Sequence["TaskResult"]) -> list[str]:
    lines = (f"{result.task}: {warning}." for result in results for warning in result.warnings)
    return list(dict.fromkeys(lines))


def _score_columns(metric: str, part: Mapping[str, Any], last: str) -> list[str]:
    """Format the score, spread, items and `last` column of a result or of a part of it."""

    def shown(value: float | None) -> str:
        return "" if value is None else format_score(value, metric)

    spread = shown(part.get("spread")) or " to ".join(map(shown, part.get("interval") or ()))
    items, ties = (f"{part[name]:,}" if name in part else "" for name in ("items", "ties"))
    return [shown(part["score"]), spread, items, ties if last == "ties" else shown(part.get(last))]


def _describe_scoring(result: "TaskResult") -> str:
    if result.baseline is not None:
        return ", ".join(filter(None, [result.method, result.variant.replace("-", " ")]))
    parts = [result.method, result.reduction]
    if result.tuned_on_test:
        parts.append(f"T={result.temperature:g} tuned on the test items")
    elif result.temperature != 1:
        parts.append(f"T={result.temperature:g}")
    parts += [
        part.replace("-", " ", 1) for part in result.variant.split("+") if _OPTION.match(part)
    ]
    flags = {"word boundary": result.word_boundary, "no start token": not result.start_token}
    return ", ".join([*filter(None, parts), *(name for name, is_set in flags.items() if is_set)])
