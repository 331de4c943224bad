"""Per-item results in a report: the lowest-scoring items, and all the items in one CSV file."""

import heapq
import re
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from firstwords.core.errors import InputError
from firstwords.core.files import atomic_replace, format_csv
from firstwords.results.sameness import difference_of_tests
from firstwords.results.stats.item_statistics import Floats, ItemStatistics
from firstwords.results.stored import SeedScores, StoredResult

from .page import ReportTable

WORST_SHOWN, MAX_CHARACTERS = 10, 300
_ITEM_COLUMNS = ("subset", "good", "bad", "text", "text1", "text2", "question", "context", "gold")
_ANSWER_COLUMNS = ("label", "answer", "tags", "roles")
_BAD_LOGPROB = re.compile(r"bad\d*_logprob")
LabelledResult = tuple[Mapping[str, str], StoredResult]


def worst_items(name: str, task: str, systems: Sequence[SeedScores]) -> ReportTable | None:
    """Return a table of the items with the lowest mean score over all systems and seeds.

    Ties between minimal pairs are broken by the first system's log-probability margin.
    """
    first, *others = (result for scores in systems for result in scores.results)
    statistics = first.item_statistics()
    if not statistics or (own := statistics.metrics[0].item_scores()) is None:
        return None
    total, count = np.zeros(len(own)), 0
    for result in (first, *(each for each in others if not difference_of_tests(first, each))):
        found = result.item_statistics()
        for metric in found.metrics if found else ():
            if (scores := metric.item_scores()) is not None and scores.shape == own.shape:
                total, count = total + scores, count + 1

    header, *cells = first.read_rows()
    records = [dict(zip(header, row, strict=True)) for row in cells[: len(own)]]
    if not (first.is_as_saved(".csv") or _are_in_order(records, own, statistics)):
        raise InputError(f"The rows of {first.rows} were changed or sorted.")

    wrong = (pair for pair in zip(total / count, records, strict=False) if pair[0] < 1 - 1e-9)
    worst = heapq.nsmallest(WORST_SHOWN, wrong, lambda pair: (round(pair[0], 9), _margin(pair[1])))
    wanted = _ITEM_COLUMNS + _ANSWER_COLUMNS if count == 1 else _ITEM_COLUMNS
    shown = [column for column in wanted if column in header]
    score_column, margin_column = f"score on {task}", f"margin on {task}"
    has_margin = "good_logprob" in header
    rows = [
        {column: _truncated(row[column]) for column in shown}
        | {score_column: f"{100 * score:.0f}"}
        | ({margin_column: f"{_margin(row):.1f}"} if has_margin else {})
        for score, row in worst
    ]
    if not rows:
        return None
    # One model's wrong choices all score 0, so only the CSV file has that column.
    columns = [c for c in rows[0] if not (c == score_column and has_margin and count == 1)]
    cells = [[row[column] for column in columns] for row in rows]
    return ReportTable(name, [columns, *cells], len(shown), rows)


def _margin(row: Mapping[str, str]) -> float:
    """Return the right candidate's log-probability minus the best wrong one's."""
    wrong = [_number(cell) for key, cell in row.items() if cell and _BAD_LOGPROB.fullmatch(key)]
    return _number(row.get("good_logprob")) - max(wrong, default=0)


def _are_in_order(rows: list[dict[str, str]], scores: Floats, statistics: ItemStatistics) -> bool:
    """Say whether rows that a spreadsheet may have sorted still match the per-item statistics."""
    column, expected = (
        ("group", statistics.groups + 1) if "gold" in rows[0] else ("correct", scores)
    )
    found = [_number(row.get(column)) for row in rows]
    return len(found) == len(expected) and np.allclose(found, expected, rtol=0, atol=0.01)


def _number(cell: str | None) -> float:
    try:
        return float(cell or 0)
    except ValueError:
        return 0.0


def write_items(path: Path, results: Sequence[LabelledResult]) -> list[str]:
    """Write all results' rows to one CSV file: first their labels, then their own columns.

    Returns a sentence about each result whose rows cannot be read, and so are left out.
    """
    labels = list(dict.fromkeys(name for each, _ in results for name in each))
    headers, unchanged, problems = dict[StoredResult, list[str]](), set(), []
    for result in dict.fromkeys(result for _, result in results):
        try:
            header = next(rows := result.read_rows())
            if result.is_as_saved(".csv"):
                unchanged.add(result)
            else:
                deque(rows, maxlen=0)  # any fault must show before the first row is written
        except InputError as error:
            problems.append(str(error))
        else:
            headers[result] = [f"item_{name}" if name in labels else name for name in header]
    largest_first = sorted(headers, key=lambda result: -result.rows.stat().st_size)
    own = list(dict.fromkeys(name for result in largest_first for name in headers[result]))
    with atomic_replace(path) as partial, partial.open("wb") as out:
        out.write(format_csv([[*labels, *own]]).encode(errors="replace"))
        for values, result in (each for each in results if each[1] in headers):
            start = [values.get(name, "") for name in labels]
            indices = [own.index(name) for name in headers[result]]
            copied = result in unchanged and _copied_rows(result, start, indices, len(own))
            out.write(copied or _parsed_rows(result, start, indices, len(own)))
    return problems


def _copied_rows(result: StoredResult, start: list[str], indices: list[int], width: int) -> bytes:
    """Do as `_parsed_rows` by copying lines, which is faster. Return nothing if that cannot be."""
    lines = result.rows.read_bytes().split(b"\n")[1:-1]
    is_in_order = indices == list(range(indices[0], indices[0] + len(indices)))
    # An odd number of quotation marks means that a cell continues on the next line.
    if not (lines and is_in_order) or any(line.count(b'"') % 2 for line in lines if b'"' in line):
        return b""
    before = format_csv([[*start, "."]])[:-2].encode(errors="replace") + b"," * indices[0]
    after = b"," * (width - 1 - indices[-1]) + b"\n"
    return before + (after + before).join(lines) + after


def _parsed_rows(result: StoredResult, start: list[str], indices: list[int], width: int) -> bytes:
    """Return a result's rows, each after `start`, with its cells at `indices` out of `width`."""
    sources = {place: n for n, place in enumerate(indices)}
    order = [sources.get(index, -1) for index in range(width)]
    padded = ([*row, ""] for row in islice(result.read_rows(), 1, None))
    return format_csv([*start, *(row[n] for n in order)] for row in padded).encode(errors="replace")


def _truncated(text: str) -> str:
    return text if len(text) <= MAX_CHARACTERS else f"{text[:MAX_CHARACTERS]}..."
